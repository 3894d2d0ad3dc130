#include "lib/runtime/executor.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <atomic>
#include <exception>
#include <new>
#include <thread>
#include <tuple>

#include "lib/support/fail.h"
#include "lib/support/float_environment.h"
#include "lib/support/fork.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

using Task = FunctionRef<void(int)>;

// TBB prints a warning when an arena asks for more workers than the process may have.
int allowed_arena_size(int wanted) {
  if (workers_are_lost()) return 1;
  const ForkDelay delay;
  const auto allowed =
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  return static_cast<int>(std::min<std::size_t>(wanted, allowed));
}

void run_task(void* task, int index) {
  const DefaultFloatEnvironment environment;
  (*static_cast<const Task*>(task))(index);
}

void run_in_current_arena(int tasks, Task& task) {
  // Isolated twice: a waiting thread must not start one of the host's outer tasks in the middle of
  // this op, and the host's cancelling its own loop must not skip a part of the output.
  tbb::this_task_arena::isolate([&] {
    tbb::task_group_context group(tbb::task_group_context::isolated);
    tbb::parallel_for(
        0, tasks, [&](int index) { run_task(&task, index); }, tbb::simple_partitioner(), group);
  });
}

void run_on_host(const ParallelFor& parallel_for, int tasks, Task& task) {
  // Whatever the host throws is a backend failure, since a part of the output may be written.
  try {
    parallel_for(tasks, run_task, &task);
  } catch (const std::exception& error) {
    throw Error(ErrorCode::kBackend, "parallel_for",
                fmt::format("parallel_for threw: {}", error.what()));
  } catch (...) {
    throw Error(ErrorCode::kBackend, "parallel_for", "parallel_for threw an unknown exception");
  }
}

int resolve_threads(const ContextOptions& options) {
  const ForkDelay delay;
  const int threads = options.threads;
  if (threads < 0 || threads > limits::kMaxThreads) {
    fail("threads", "is {}, expected 0 to {}", threads, limits::kMaxThreads);
  }
  if ((options.threading == Threading::kHostCallback) != static_cast<bool>(options.parallel_for)) {
    fail("parallel_for", "is {}, expected it to be set exactly when threading is kHostCallback",
         options.parallel_for ? "set" : "empty");
  }
  if (options.pool_size && options.threading != Threading::kHostCallback) {
    fail("pool_size", "is set, expected that only when threading is kHostCallback");
  }
  switch (options.threading) {
    case Threading::kOwnArena:
      if (workers_are_lost()) return 1;
      return threads > 0 ? threads : allowed_arena_size(tbb::info::default_concurrency());
    case Threading::kCallerArena:
      return threads;
    case Threading::kCallingThread:
      if (threads > 1) fail("threads", "is {}, expected 0 or 1 with kCallingThread", threads);
      return 1;
    case Threading::kHostCallback:
      return threads > 0 ? threads
                         : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  }
  fail("threading", "is {}, expected a value of Threading", static_cast<int>(options.threading));
}

}  // namespace

struct Executor::Arena {
  explicit Arena(int threads) : size(allowed_arena_size(threads)), arena(size) {}

  int size;
  tbb::task_arena arena;
};

Executor::Executor(const ContextOptions& options)
    : threading_(options.threading),
      threads_(resolve_threads(options)),
      parallel_for_(options.parallel_for),
      pool_size_(options.pool_size) {
  if (threading_ == Threading::kOwnArena && threads_ > 1)
    arena_ = std::make_unique<Arena>(threads_);
  // The host runs loops of its own on them.
  if (threading_ == Threading::kCallerArena) claim_workers();
}

Executor::~Executor() {
  if (workers_are_lost()) std::ignore = arena_.release();
}

int Executor::concurrency() const {
  if (pool_size_) return std::clamp(pool_size_(), 1, threads_);
  if (threading_ != Threading::kCallerArena) return threads_;
  return std::min(arena_size(), threads_ > 0 ? threads_ : limits::kMaxThreads);
}

bool Executor::may_have_concurrency(int threads) const {
  const bool varies = pool_size_ || threading_ == Threading::kCallerArena;
  return varies ? threads_ == 0 || threads <= threads_ : threads == threads_;
}

int Executor::arena_size() const {
  if (threading_ == Threading::kCallerArena && !workers_are_lost())
    return tbb::this_task_arena::max_concurrency();
  return arena_ ? arena_->size : 1;
}

void Executor::run(int tasks, Task task) const try {
  if (tasks > 1 && arena_ && claim_workers()) {
    arena_->arena.execute([&] { run_in_current_arena(tasks, task); });
  } else if (tasks > 1 && threading_ == Threading::kCallerArena && claim_workers()) {
    run_in_current_arena(tasks, task);
  } else if (tasks > 1 && threading_ == Threading::kHostCallback) {
    run_on_host(parallel_for_, tasks, task);
  } else {
    for (int index = 0; index < tasks; ++index) task(index);
  }
} catch (const std::bad_alloc&) {
  throw_interrupted();
}

void Executor::for_each_that_may_throw(int tasks, std::int64_t items,
                                       FunctionRef<void(int, std::int64_t)> work) const {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  for_each(tasks, items, [&](int task, std::int64_t item) {
    try {
      if (!failed.load(std::memory_order_relaxed)) work(task, item);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Executor::in_arena(int size, FunctionRef<void()> work) const {
  const auto isolated = [&] {
    // As a loop of one task, so that the loops within it are cut off from the host's too.
    const auto only_task = [&](int /*index*/) { work(); };
    Task task = only_task;
    run_in_current_arena(1, task);
  };
  if (arena_ && size == arena_->size) {
    arena_->arena.execute(isolated);
  } else if (threading_ == Threading::kCallerArena && size == arena_size()) {
    isolated();
  } else {
    tbb::task_arena(allowed_arena_size(size)).execute(isolated);
  }
}

}  // namespace qfuse::detail
