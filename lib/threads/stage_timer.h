#pragma once

namespace qfuse::detail {

/// Lets the benchmark's scaling model time each item alone. While a thread has one, it runs all the
/// tasks of a stage itself, in order, and no task helps another.
class StageTimer {
 public:
  virtual void start_stage() = 0;
  virtual void end_item() = 0;
  virtual void end_task() = 0;

  static inline thread_local StageTimer* current = nullptr;

 protected:
  ~StageTimer() = default;
};

}  // namespace qfuse::detail
