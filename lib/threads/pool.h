#pragma once

#include <functional>
#include <memory>

#include "lib/support/function_ref.h"
#include "lib/threads/crowding.h"
#include "qfuse/context.h"

namespace qfuse::detail {

using Task = FunctionRef<void(int)>;

/// The threads that the host chose: a TBB arena, its own callback, or only the caller.
class Pool {
 public:
  explicit Pool(const ContextOptions& options);
  ~Pool();

  [[nodiscard]] Threading threading() const { return threading_; }

  /// How many threads it has for a call from this thread.
  [[nodiscard]] int size() const;
  /// Whether size() is `threads`, or may be for some call.
  [[nodiscard]] bool may_have_size(int threads) const;

  /// Calls `task(i)` for each i below `tasks`, on any threads.
  void launch(int tasks, Task task) const;
  /// The same for tasks that keep their threads for as long as the host likes. It calls none if
  /// another caller has the threads.
  void launch_team(int tasks, Task task) const;

  [[nodiscard]] Crowding& crowding() const { return crowding_; }

  /// The size of the TBB arena that calls from this thread run in, or 1 if they use none.
  [[nodiscard]] int arena_size() const;
  /// Calls `work` in a TBB arena of exactly `threads`, for code that starts its own TBB loops.
  void in_arena(int threads, FunctionRef<void()> work) const;

 private:
  struct Arena;

  Threading threading_;
  int threads_;  // 0 follows the caller's arena.
  ParallelFor parallel_for_;
  std::function<int()> pool_size_;
  std::unique_ptr<Arena> arena_;
  mutable Crowding crowding_;
};

/// How many threads of this process can run at once, by its CPUs and by its container's quota.
int usable_cpus();

}  // namespace qfuse::detail
