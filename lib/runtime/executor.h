#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "lib/support/buffer.h"
#include "lib/support/function_ref.h"
#include "lib/support/integers.h"
#include "qfuse/context.h"

namespace qfuse::detail {

/// Hands out the numbers below a count, each once. A task takes those of its own share first, so
/// that from call to call a core finds its data in its own cache. Then it helps the others.
class ItemQueue {
 public:
  ItemQueue(std::int64_t items, int tasks) : items_(items), count_(std::min(tasks, kMostShares)) {
    for (int i = 0; i < count_; ++i) {
      const std::int64_t end = start_of(i + 1);
      shares_[i] = {.left = end - start_of(i), .end = end};
    }
  }

  /// Calls `work(item)` until no item is left.
  template <typename Work>
  void drain(int task, const Work& work) {
    const auto decrement = [](std::int64_t& value) {
      return __atomic_sub_fetch(&value, 1, __ATOMIC_RELAXED);
    };
    if (task < count_) {
      for (std::int64_t item = start_of(task); decrement(shares_[task].left) >= 0; ++item)
        work(item);
    }
    // From the far end, since neighbouring items write to the same cache lines.
    for (int i = 1; i <= count_; ++i) {
      Share& share = shares_[(task + i) % count_];
      while (decrement(share.left) >= 0) work(decrement(share.end));
    }
  }

 private:
  static constexpr int kMostShares = 32;
  // Not std::atomic, whose constructor would touch the cache lines of shares that are not used.
  struct alignas(kCacheLine) Share {
    std::int64_t left;
    std::int64_t end;
  };

  [[nodiscard]] std::int64_t start_of(int share) const { return items_ * share / count_; }

  std::array<Share, kMostShares> shares_;
  std::int64_t items_;
  int count_;
};

/// Runs tasks on the threads that the host chose. Tasks must not throw, nest or wait for each
/// other.
class Executor {
 public:
  explicit Executor(const ContextOptions& options);
  ~Executor();

  /// Runs everything on the calling thread, for work within a task.
  static Executor serial() { return Executor({.threading = Threading::kCallingThread}); }

  [[nodiscard]] Threading threading() const { return threading_; }

  /// How many tasks may usefully run at once for a call from this thread.
  [[nodiscard]] int concurrency() const;

  /// Whether concurrency() is `threads`, or may be for some call.
  [[nodiscard]] bool may_have_concurrency(int threads) const;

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
    tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));
    ItemQueue queue(items, tasks);
    run(tasks, [&](int task) { queue.drain(task, [&](std::int64_t item) { work(task, item); }); });
  }

  /// As for_each, for work that can throw. The first exception ends it, and is thrown at the end.
  void for_each_that_may_throw(int tasks, std::int64_t items,
                               FunctionRef<void(int, std::int64_t)> work) const;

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
  std::function<int()> pool_size_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace qfuse::detail
