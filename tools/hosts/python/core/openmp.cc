#include "tools/hosts/python/core/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include "qfuse/error.h"
#include "qfuse/limits.h"

namespace qfuse::python {
namespace {

// The runtimes of GCC, LLVM and Intel all have GCC's entry points.
template <typename Function>
Function* openmp_function(const char* name) {
  void* found = ::dlsym(RTLD_DEFAULT, name);
  for (const char* library : {"libgomp.so.1", "libomp.so", "libiomp5.so"}) {
    void* const loaded = found == nullptr ? ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (loaded != nullptr) found = ::dlsym(loaded, name);
  }
  if (found != nullptr) return reinterpret_cast<Function*>(found);
  throw Error(ErrorCode::kUnsupported, "threading",
              "context: threading is 'openmp', expected an OpenMP runtime in the process; import "
              "the package that brings it first");
}

struct OpenMpLoop {
  int count;
  void (*task)(void*, int);
  void* data;
  std::atomic<int> next = 0;
};

// GCC's runtime hangs in the forked child of a process that has used it.
std::atomic<bool> is_forked = false;
[[maybe_unused]] const int kWatchesForks =
    ::pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

void use_openmp(ContextOptions& options) {
  auto* const parallel =
      openmp_function<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  auto* const team_size = openmp_function<int()>("omp_get_max_threads");
  auto* const in_parallel = openmp_function<int()>("omp_in_parallel");
  options.threading = Threading::kHostCallback;
  if (options.threads == 0) options.threads = limits::kMaxThreads;
  options.pool_size = [=] { return is_forked || in_parallel() != 0 ? 1 : team_size(); };
  options.parallel_for = [=](int count, void (*task)(void*, int), void* data) {
    OpenMpLoop loop{count, task, data};
    const auto take_tasks = [](void* erased) {
      auto& own = *static_cast<OpenMpLoop*>(erased);
      for (int index = own.next++; index < own.count; index = own.next++) own.task(own.data, index);
    };
    // The whole team, since GCC's runtime ends the threads that a smaller one leaves out.
    is_forked ? take_tasks(&loop) : parallel(take_tasks, &loop, 0, 0);
  };
}

}  // namespace qfuse::python
