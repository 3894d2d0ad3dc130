#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <limits>

#include "lib/support/function_ref.h"
#include "lib/support/integers.h"
#include "lib/threads/item_queue.h"
#include "lib/threads/pool.h"

namespace qfuse::detail {

/// Runs tasks on a pool, or on the team that this thread leads for it. Tasks must not throw, nest
/// or wait for each other. It is a light handle, which the pool must outlive.
class Executor {
 public:
  /// The least work that repays a thread: one of a team, and one that the pool must start.
  static constexpr std::int64_t kLeastNanosecondsInTeam = 1'500;
  static constexpr std::int64_t kLeastNanoseconds = 5'000;

  explicit Executor(const Pool& of_pool) : pool_(&of_pool) {}

  /// Runs everything on the calling thread, for work within a task.
  static Executor serial();

  [[nodiscard]] const Pool& pool() const { return *pool_; }

  /// How many threads work is cut for, in a call from this thread.
  [[nodiscard]] int concurrency() const;

  /// The same executor with no more threads than work of this length repays.
  [[nodiscard]] Executor for_work(std::int64_t nanoseconds) const;
  /// How many of these tasks it runs at once.
  [[nodiscard]] int width_for(int tasks) const { return std::min(tasks, width_); }

  /// How many tasks to cut `work` into. `least_per_task` of it takes about 15 microseconds, which
  /// is what a pass over memory needs to repay starting a thread. A team's threads need less.
  [[nodiscard]] int tasks_for(std::int64_t work, std::int64_t least_per_task) const;

  /// Calls `task(i)` for each i below `tasks`. From call to call, a thread gets the same i.
  /// What a task captures by value reaches the other cores sooner than what it refers to.
  void run(int tasks, Task task) const;

  /// Calls `work` on this thread, with the pool's other threads as its team.
  void hold(FunctionRef<void()> work) const;

  /// Calls `work(task, item)` for each item below `items`. Each task takes the next item when it
  /// is free, so a slow core holds nobody up; `task` is there to index scratch memory.
  template <typename Work>
  void for_each(int tasks, std::int64_t items, const Work& work) const {
    tasks = static_cast<int>(std::min<std::int64_t>(width_for(tasks), items));
    if (tasks <= 1) {
      for (std::int64_t item = 0; item < items; ++item) work(0, item);
      return;
    }
    ItemQueue::Room room;
    const ItemQueue queue(room, items, tasks);
    run(tasks, [queue, work](int task) {
      queue.drain(task, [&](std::int64_t item) { work(task, item); });
    });
  }

  /// As for_each, for work that can throw. The first exception ends it, and is returned.
  [[nodiscard]] std::exception_ptr try_for_each(int tasks, std::int64_t items,
                                                FunctionRef<void(int, std::int64_t)> work) const;

  /// The same, but throws it.
  void for_each_that_may_throw(int tasks, std::int64_t items,
                               FunctionRef<void(int, std::int64_t)> work) const {
    if (const auto failure = try_for_each(tasks, items, work)) std::rethrow_exception(failure);
  }

  /// Cuts `[0, count)` into one range for each of tasks_for() tasks, and calls `work(begin, end)`
  /// on them.
  template <typename Work>
  void for_ranges(std::int64_t count, std::int64_t least_per_task, const Work& work) const {
    const int tasks = tasks_for(count, std::max<std::int64_t>(least_per_task, 1));
    run(tasks, [=](int task) { work(count * task / tasks, count * (task + 1) / tasks); });
  }

 private:
  const Pool* pool_;
  int width_ = std::numeric_limits<int>::max();
};

}  // namespace qfuse::detail
