#include "primitives/adapters/c_api/boundary.h"
#include "qfuse/thread_group.h"

using namespace qfuse;
using namespace qfuse::c_api;

// NOLINTNEXTLINE(readability-identifier-naming)
struct qfuse_thread_group {
  ThreadGroup value;
};

namespace {

template <typename... Arguments>
std::function<void(Arguments...)> with_user(std::string_view name,
                                            void (*function)(void*, Arguments...), void* user) {
  if (function == nullptr) refuse(name, "is null, expected a function");
  return [=](Arguments... arguments) { function(user, arguments...); };
}

}  // namespace

qfuse_status qfuse_context_hold_threads(const qfuse_context* context, void (*work)(void*),
                                        void* user, qfuse_error* error) {
  return run(__func__, error,
             [&] { context_of(context).hold_threads(with_user("work", work, user)); });
}

qfuse_status qfuse_context_parallel_for(const qfuse_context* context, int32_t count,
                                        void (*task)(void*, int), void* user, qfuse_error* error) {
  return run(__func__, error,
             [&] { context_of(context).parallel_for(count, with_user("task", task, user)); });
}

qfuse_status qfuse_thread_group_create(const qfuse_context* context, int32_t threads,
                                       qfuse_thread_group** group, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_thread_group*& result = cleared("group", group);
    result = new qfuse_thread_group{ThreadGroup(context_of(context), threads)};
  });
}

void qfuse_thread_group_destroy(qfuse_thread_group* group) { delete group; }

qfuse_status qfuse_thread_group_run(const qfuse_thread_group* group, int32_t index,
                                    void (*work)(void*), void* user, qfuse_error* error) {
  return run(__func__, error,
             [&] { required("group", group).value.run(index, with_user("work", work, user)); });
}
