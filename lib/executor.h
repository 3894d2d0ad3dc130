#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/function_ref.h"
#include "lib/integers.h"
#include "qfuse/context.h"

namespace qfuse::detail {

/// Hands out the numbers below a count, each once, to any threads.
class ItemQueue {
 public:
  explicit ItemQueue(std::int64_t items) : items_(items) {}

  std::optional<std::int64_t> take() {
    const std::int64_t item = next_.fetch_add(1, std::memory_order_relaxed);
    return item < items_ ? std::optional(item) : std::nullopt;
  }

 private:
  std::atomic<std::int64_t> next_ = 0;
  std::int64_t items_;
};

/// Runs tasks on the threads that the host chose. Tasks must not throw, nest or wait for each
/// other.
class Executor {
 public:
  explicit Executor(const ContextOptions& options);
  ~Executor();

  [[nodiscard]] Threading threading() const { return threading_; }

  /// How many tasks may usefully run at once for a call from this thread.
  [[nodiscard]] int concurrency() const;

  /// How many tasks to cut `work` into, so that each has at least `least_per_task` of it.
  [[nodiscard]] int tasks_for(std::int64_t work, std::int64_t least_per_task) const {
    return static_cast<int>(std::clamp<std::int64_t>(work / least_per_task, 1, concurrency()));
  }

  /// Calls `task(i)` for each i below `tasks`. A single task runs inline.
  void run(int tasks, FunctionRef<void(int)> task) const;

  /// Calls `work(task, item)` for each item below `items`. Each task takes the next item when it
  /// is free, so a slow core holds nobody up; `task` is there to index scratch memory.
  template <typename Work>
  void for_each(int tasks, std::int64_t items, const Work& work) const {
    if (tasks == 1 || items <= 1) {
      for (std::int64_t item = 0; item < items; ++item) work(0, item);
      return;
    }
    ItemQueue queue(items);
    run(static_cast<int>(std::min<std::int64_t>(tasks, items)), [&](int task) {
      while (const auto item = queue.take()) work(task, *item);
    });
  }

  /// Cuts `[0, count)` into one range per task, each of about `least_per_task` or more, and calls
  /// `work(begin, end)` on them.
  template <typename Work>
  void for_ranges(std::int64_t count, std::int64_t least_per_task, const Work& work) const {
    const int tasks = tasks_for(count, std::max<std::int64_t>(least_per_task, 1));
    run(tasks, [&](int task) { work(count * task / tasks, count * (task + 1) / tasks); });
  }

  /// The size of the TBB arena that calls from this thread run in, or 1 if they use none.
  [[nodiscard]] int arena_size() const;

  /// Calls `work` in a TBB arena of exactly `size` threads, for code that starts its own TBB loops.
  void in_arena(int size, FunctionRef<void()> work) const;

 private:
  struct Arena;

  Threading threading_;
  int threads_;  // 0 follows the caller's arena.
  ParallelFor parallel_for_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace qfuse::detail
