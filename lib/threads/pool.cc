#include "lib/threads/pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>
#include <tuple>

#include "lib/support/fail.h"
#include "lib/support/float_environment.h"
#include "lib/threads/fork.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

// TBB prints a warning when an arena asks for more workers than the process may have.
int allowed_arena_size(int wanted) {
  if (workers_are_lost()) return 1;
  const ForkDelay delay;
  const auto allowed =
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism);
  return static_cast<int>(std::min<std::size_t>(wanted, allowed));
}

void run_task(void* task, int index) { (*static_cast<const Task*>(task))(index); }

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
      return threads > 0 ? threads : tbb::info::default_concurrency();
  }
  fail("threading", "is {}, expected a value of Threading", static_cast<int>(options.threading));
}

}  // namespace

struct Pool::Arena {
  explicit Arena(int threads) : size(allowed_arena_size(threads)), arena(size), team_arena(size) {}

  int size;
  tbb::task_arena arena;
  /// A caller that finds an arena full waits, and a team would keep it full.
  tbb::task_arena team_arena;
  std::atomic<bool> is_held = false;
};

Pool::Pool(const ContextOptions& options)
    : threading_(options.threading),
      threads_(resolve_threads(options)),
      parallel_for_(options.parallel_for),
      pool_size_(options.pool_size) {
  if (threading_ == Threading::kOwnArena && threads_ > 1)
    arena_ = std::make_unique<Arena>(threads_);
  // The host runs loops of its own on them.
  if (threading_ == Threading::kCallerArena) claim_workers();
}

Pool::~Pool() {
  if (workers_are_lost()) std::ignore = arena_.release();
}

int Pool::size() const {
  if (pool_size_) return std::clamp(pool_size_(), 1, threads_);
  if (threading_ != Threading::kCallerArena) return threads_;
  return std::min(arena_size(), threads_ > 0 ? threads_ : limits::kMaxThreads);
}

bool Pool::may_have_size(int threads) const {
  const bool varies = pool_size_ || threading_ == Threading::kCallerArena;
  return varies ? threads_ == 0 || threads <= threads_ : threads == threads_;
}

int Pool::arena_size() const {
  if (threading_ == Threading::kCallerArena && !workers_are_lost())
    return tbb::this_task_arena::max_concurrency();
  return arena_ ? arena_->size : 1;
}

void Pool::launch(int tasks, Task task) const try {
  if (tasks > 1 && arena_ && !arena_->is_held && claim_workers()) {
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

void Pool::launch_team(int tasks, Task task) const try {
  if (!arena_ || !claim_workers()) return launch(tasks, task);
  if (arena_->is_held.exchange(true)) return;
  const auto release = [](Arena* held) { held->is_held = false; };
  const std::unique_ptr<Arena, decltype(release)> held(arena_.get());
  arena_->team_arena.execute([&] { run_in_current_arena(tasks, task); });
} catch (const std::bad_alloc&) {
  throw_interrupted();
}

void Pool::in_arena(int threads, FunctionRef<void()> work) const {
  const auto isolated = [&] {
    // As a loop of one task, so that the loops within it are cut off from the host's too.
    const auto only_task = [&](int /*index*/) {
      const DefaultFloatEnvironment environment;
      work();
    };
    Task task = only_task;
    run_in_current_arena(1, task);
  };
  if (arena_ && threads == arena_->size) {
    arena_->arena.execute(isolated);
  } else if (threading_ == Threading::kCallerArena && threads == arena_size()) {
    isolated();
  } else {
    tbb::task_arena(allowed_arena_size(threads)).execute(isolated);
  }
}

int usable_cpus() {
  // TBB reads the affinity and the control group's quota, once. A host that pins each thread to one
  // CPU makes that 1, which says nothing of the host's other threads.
  static const int count = [] {
    const ForkDelay delay;
    cpu_set_t allowed;
    const bool is_pinned =
        ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && CPU_COUNT(&allowed) == 1;
    return is_pinned ? static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN))
                     : tbb::info::default_concurrency();
  }();
  return count;
}

}  // namespace qfuse::detail
