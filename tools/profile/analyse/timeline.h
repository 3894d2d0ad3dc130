#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace qfuse::profile {

/// Counts misses along an axis of unknown length, in a bounded number of equal intervals.
class Timeline {
 public:
  struct Interval {
    std::int64_t first_use = 0;
    std::int64_t repeated = 0;
  };

  /// `width` is that of an interval until the axis outgrows them all.
  explicit Timeline(double width = 1) : width_(width) {}

  /// Extends the axis to `position` and returns the interval there.
  Interval& at(double position) {
    while (position >= width_ * kIntervals) merge_pairs();
    const auto index = static_cast<std::size_t>(std::max(position, 0.0) / width_);
    if (index >= intervals_.size()) intervals_.resize(index + 1);
    return intervals_[index];
  }

  [[nodiscard]] double width() const { return width_; }
  [[nodiscard]] const std::vector<Interval>& intervals() const { return intervals_; }

 private:
  static constexpr double kIntervals = 128;

  void merge_pairs() {
    std::vector<Interval> merged((intervals_.size() + 1) / 2);
    for (std::size_t i = 0; i < intervals_.size(); ++i) {
      merged[i / 2].first_use += intervals_[i].first_use;
      merged[i / 2].repeated += intervals_[i].repeated;
    }
    intervals_.swap(merged);
    width_ *= 2;
  }

  double width_;
  std::vector<Interval> intervals_;
};

}  // namespace qfuse::profile
