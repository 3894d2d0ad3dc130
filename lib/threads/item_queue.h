#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "lib/support/buffer.h"
#include "lib/threads/stage_timer.h"

namespace qfuse::detail {

/// Hands out the numbers below a count, each once. A task takes those of its own share first, so
/// that from call to call a core finds its data in its own cache. Then it helps its neighbours.
class ItemQueue {
 public:
  /// Each of the tasks must drain it.
  ItemQueue(std::int64_t items, int tasks)
      : items_(items),
        count_(std::min(tasks, kMostShares)),
        timer_(tasks > 1 ? StageTimer::current : nullptr) {
    for (int i = 0; i < count_; ++i) {
      const std::int64_t end = start_of(i + 1);
      shares_[i] = {.left = end - start_of(i), .end = end};
    }
  }

  template <typename Work>
  void drain(int task, const Work& work) {
    const auto decrement = [](std::int64_t& value) {
      return __atomic_sub_fetch(&value, 1, __ATOMIC_RELAXED);
    };
    if (task < count_) {
      for (std::int64_t item = start_of(task); decrement(shares_[task].left) >= 0; ++item) {
        work(item);
        if (timer_ != nullptr) timer_->end_item();
      }
    }
    if (timer_ != nullptr) return;
    for (int i = 1, misses = 0; i <= count_ && misses < kMostMisses; ++i) {
      Share& share = shares_[(task + i) % count_];
      // Looking first leaves the line in the caches of all who find it empty.
      const bool is_empty = __atomic_load_n(&share.left, __ATOMIC_RELAXED) <= 0;
      misses = is_empty ? misses + 1 : 0;
      // From the far end, since neighbouring items write to the same cache lines.
      while (!is_empty && decrement(share.left) >= 0) work(decrement(share.end));
    }
  }

 private:
  static constexpr int kMostShares = 128;
  /// A task stops after so many empty shares in a row, since each look is a cache miss.
  static constexpr int kMostMisses = 8;
  // Not std::atomic, whose constructor would touch the cache lines of shares that are not used.
  struct alignas(kCacheLine) Share {
    std::int64_t left;
    std::int64_t end;
  };

  [[nodiscard]] std::int64_t start_of(int share) const { return items_ * share / count_; }

  std::array<Share, kMostShares> shares_;
  std::int64_t items_;
  int count_;
  StageTimer* timer_;
};

}  // namespace qfuse::detail
