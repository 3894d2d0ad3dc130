#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace qfuse::detail {

/// Notices that a team's threads must share their cores with others, and then asks for fewer.
///
/// A thread that the system takes off its core holds up its team for a whole time slice. Where that
/// costs more than a quarter of the time, the team is halved for a while. Any thread may use this,
/// and one that loses a race only loses one observation.
class Crowding {
 public:
  using Clock = std::chrono::steady_clock;

  /// A shorter delay is no time slice.
  static constexpr std::chrono::microseconds kLeastStall{500};

  [[nodiscard]] int seats_of(int most, Clock::time_point now) {
    int halvings = halvings_.load(std::memory_order_relaxed);
    if (halvings > 0 && now >= rested_at_.load()) {
      halvings_ = --halvings;
      rested_at_ = now + rest_.load();
    }
    return std::max(most >> halvings, 1);
  }

  /// For a team of `seats` that was held from `start` to `end`, and was `stalled` for part of that.
  void note(int seats, Clock::time_point start, Clock::time_point end, Clock::duration stalled) {
    const Clock::duration before = debt_.load(std::memory_order_relaxed);
    if (stalled < kLeastStall) stalled = {};
    const Clock::duration debt = std::max(before + stalled - (end - start) / 4, {});
    if (debt == before) return;
    const bool halves = debt > kMostDebt && seats > 1;
    debt_ = halves ? Clock::duration() : debt;
    if (!halves) return;
    halvings_ = std::min(halvings_ + 1, kMostHalvings);
    rest_ = std::min<Clock::duration>(kRestPerDebt * debt, kLongestRest);
    rested_at_ = end + rest_.load();
  }

 private:
  static constexpr std::chrono::milliseconds kMostDebt{1};
  /// So that trying the larger team again costs a small share of the time.
  static constexpr int kRestPerDebt = 32;
  static constexpr std::chrono::milliseconds kLongestRest{500};
  static constexpr int kMostHalvings = 7;

  std::atomic<int> halvings_ = 0;
  std::atomic<Clock::duration> debt_{};
  std::atomic<Clock::duration> rest_{};
  std::atomic<Clock::time_point> rested_at_{};
};

}  // namespace qfuse::detail
