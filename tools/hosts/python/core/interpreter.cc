#include "tools/hosts/python/core/interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

// glibc exports these for pthread_cleanup_push(), and no longer declares them.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*);
extern "C" void _pthread_cleanup_pop(_pthread_cleanup_buffer*, int);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace qfuse::python {
namespace {

struct CallingThread {
  int depth = 0;
  // glibc runs a handler once unwinding has passed the address of its buffer. One that is not on
  // the stack counts as passed, so it runs before any destructor.
  std::unique_ptr<_pthread_cleanup_buffer> handler;
};

thread_local CallingThread calling_thread;
/// Null while the thread has the GIL.
thread_local PyThreadState* released_state = nullptr;
std::atomic<int> threads_without_gil = 0;

void sleep_for_ever(void* /*unused*/) {
  for (;;) pause();
}

void release_gil() {
  ++threads_without_gil;
  released_state = PyEval_SaveThread();
}

void restore_gil() {
  --threads_without_gil;
  PyEval_RestoreThread(std::exchange(released_state, nullptr));
}

}  // namespace

InCall::InCall() {
  CallingThread& thread = calling_thread;
  if (!thread.handler) thread.handler = std::make_unique<_pthread_cleanup_buffer>();
  if (thread.depth++ == 0) _pthread_cleanup_push(thread.handler.get(), sleep_for_ever, nullptr);
}

InCall::~InCall() {
  CallingThread& thread = calling_thread;
  if (--thread.depth == 0) _pthread_cleanup_pop(thread.handler.get(), 0);
}

WithoutGil::WithoutGil() { release_gil(); }

WithoutGil::~WithoutGil() { restore_gil(); }

WithGil::WithGil() : was_released_(released_state != nullptr) {
  if (was_released_) restore_gil();
}

WithGil::~WithGil() {
  if (was_released_) release_gil();
}

void wait_for_calls_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { threads_without_gil = 0; });
  // By then no other thread can get the GIL, so none can start another op.
  Py_AtExit([] {
    while (threads_without_gil > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
}

}  // namespace qfuse::python
