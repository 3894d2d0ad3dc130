#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "lib/support/buffer.h"
#include "lib/threads/stage_timer.h"

namespace qfuse::detail {

/// Asks for a cache line that this core is about to write.
inline void fetch_for_writing(const void* address) {
#if defined(__x86_64__)
  // Compilers give the plain prefetch unless told of this one, which older CPUs ignore.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Hands out the numbers below a count, each once. A task takes those of its own share first, so
/// that from call to call a core finds its data in its own cache. Then it helps its neighbours.
/// Each task has a copy of it, and the copies share one Room.
class ItemQueue {
  static constexpr int kMostShares = 128;
  // Not std::atomic, whose constructor would touch the cache lines of shares that are not used.
  struct alignas(kCacheLine) Share {
    /// Without the first item, which only the share's own task takes.
    std::int64_t left;
    std::int64_t end;
  };

 public:
  using Room = std::array<Share, kMostShares>;

  /// Each of the tasks must drain it.
  ItemQueue(Room& room, std::int64_t items, int tasks)
      : shares_(room.data()),
        items_(items),
        count_(std::min(tasks, kMostShares)),
        timer_(tasks > 1 ? StageTimer::current : nullptr) {
    for (int i = 0; i < count_; ++i) {
      const std::int64_t end = start_of(i + 1);
      shares_[i] = {.left = end - start_of(i) - 1, .end = end};
    }
  }

  template <typename Work>
  void drain(int task, const Work& work) const {
    if (task < count_ && start_of(task) < start_of(task + 1)) {
      const std::int64_t last = start_of(task + 1) - 1;
      // Each line arrives while an item runs.
      if (start_of(task) < last) fetch_for_writing(&shares_[task]);
      for (std::int64_t item = start_of(task);; ++item) {
        if (item == last) __builtin_prefetch(&shares_[(task + 1) % count_]);
        work(item);
        if (timer_ != nullptr) timer_->end_item();
        if (item == last || !take_from(shares_[task])) break;
      }
    }
    if (timer_ != nullptr) return;
    const int others = task < count_ ? count_ - 1 : count_;
    for (int i = 1, misses = 0; i <= others && misses < kMostMisses; ++i) {
      Share& share = shares_[(task + i) % count_];
      // From the far end, since neighbouring items write to the same cache lines.
      for (++misses; take_from(share); misses = 0) work(decrement(share.end));
    }
  }

 private:
  /// A task stops after so many empty shares in a row, since each look is a cache miss.
  static constexpr int kMostMisses = 8;

  static std::int64_t decrement(std::int64_t& value) {
    return std::atomic_ref(value).fetch_sub(1, std::memory_order_relaxed) - 1;
  }

  // Looking first leaves the line in the caches of all who find it empty.
  static bool take_from(Share& share) {
    return std::atomic_ref(share.left).load(std::memory_order_relaxed) > 0 &&
           decrement(share.left) >= 0;
  }

  [[nodiscard]] std::int64_t start_of(int share) const { return items_ * share / count_; }

  Share* shares_;
  std::int64_t items_;
  int count_;
  StageTimer* timer_;
};

}  // namespace qfuse::detail
