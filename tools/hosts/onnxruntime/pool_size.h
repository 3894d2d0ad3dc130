#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

namespace qfuse::ort {

/// How many threads a session's pool has. ONNX Runtime does not tell, so they are counted.
class PoolSize {
 public:
  /// `expected` stands until the first run. 0 means all of the machine's threads.
  PoolSize(int expected, bool is_certain);

  [[nodiscard]] int last_known() const { return size_.load(std::memory_order_relaxed); }
  /// For a thread that is in a Call. Counts again if that is due.
  int for_this_call();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] int count_threads() const;

  const int expected_;
  std::atomic<int> size_;
  std::atomic<bool> is_settled_;
  std::mutex mutex_;  // Guards the two below.
  int counts_ = 0;
  Clock::time_point next_count_{};
};

}  // namespace qfuse::ort
