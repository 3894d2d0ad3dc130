#include "tools/profile/analyse/reuse.h"

#include <algorithm>
#include <iterator>

namespace qfuse::profile {
namespace {

constexpr std::uint32_t lowest_bit(std::uint32_t value) { return value & (~value + 1); }

}  // namespace

std::uint32_t ReuseStack::use(std::uint32_t item) {
  if (item >= tick_of_.size()) tick_of_.resize(std::size_t{item} + 1);
  if (item_at_.size() + 1 >= tree_.size()) compact();

  std::uint32_t distance = 0;
  if (const std::uint32_t last = tick_of_[item]; last != 0) {
    distance = size_ - used_before(last);
    add(last, -1);
  } else {
    ++size_;
  }
  item_at_.push_back(item);
  tick_of_[item] = static_cast<std::uint32_t>(item_at_.size());
  add(tick_of_[item], 1);
  return distance;
}

void ReuseStack::clear() {
  for (const std::uint32_t item : item_at_) tick_of_[item] = 0;
  item_at_.clear();
  tree_.clear();
  size_ = 0;
}

// Renumbers the last uses from 1, so that ticks do not grow with the length of the log.
void ReuseStack::compact() {
  std::uint32_t kept = 0;
  for (std::size_t i = 0; i < item_at_.size(); ++i) {
    const std::uint32_t item = item_at_[i];
    if (tick_of_[item] == i + 1) {
      item_at_[kept] = item;
      tick_of_[item] = ++kept;
    }
  }
  item_at_.resize(kept);
  tree_.assign(std::size_t{kept} * 2 + 16, 0);
  for (std::uint32_t tick = 1; tick < tree_.size(); ++tick) {
    const std::uint32_t covered_from = tick - lowest_bit(tick);
    tree_[tick] = static_cast<std::int32_t>(std::min(tick, kept) - std::min(covered_from, kept));
  }
}

void ReuseStack::add(std::uint32_t tick, std::int32_t change) {
  for (; tick < tree_.size(); tick += lowest_bit(tick)) tree_[tick] += change;
}

std::uint32_t ReuseStack::used_before(std::uint32_t tick) const {
  std::int32_t count = 0;
  for (--tick; tick > 0; tick -= lowest_bit(tick)) count += tree_[tick];
  return static_cast<std::uint32_t>(count);
}

CurvePoint MissCurve::at(std::int64_t capacity) const {
  const auto beyond = std::partition_point(
      steps_.begin(), steps_.end(), [&](const auto& step) { return step.capacity <= capacity; });
  CurvePoint point = *std::prev(beyond);
  point.capacity = capacity;
  return point;
}

std::int64_t MissCurve::recommended_capacity() const {
  const CurvePoint& floor = steps_.back();
  const bool timed = steps_.front().creation_ms > floor.creation_ms;
  const auto avoidable = [&](const CurvePoint& step) {
    return timed ? step.creation_ms - floor.creation_ms
                 : static_cast<double>(step.misses - floor.misses);
  };
  const double allowed = avoidable(steps_.front()) / 100;
  return std::partition_point(steps_.begin(), std::prev(steps_.end()),
                              [&](const auto& step) { return avoidable(step) > allowed; })
      ->capacity;
}

void ReuseHistogram::add(std::uint32_t distance, double cost_ms) {
  if (distance >= bins_.size()) bins_.resize(std::size_t{distance} + 1);
  ++bins_[distance].uses;
  bins_[distance].cost_ms += cost_ms;
}

MissCurve ReuseHistogram::curve() const {
  std::vector<CurvePoint> steps;
  CurvePoint point{.misses = bins_[0].uses, .creation_ms = bins_[0].cost_ms};
  for (std::size_t distance = bins_.size() - 1; distance > 0; --distance) {
    if (bins_[distance].uses == 0) continue;
    point.capacity = static_cast<std::int64_t>(distance);
    steps.push_back(point);
    point.misses += bins_[distance].uses;
    point.creation_ms += bins_[distance].cost_ms;
  }
  point.capacity = 0;
  steps.push_back(point);
  std::reverse(steps.begin(), steps.end());
  return MissCurve(std::move(steps));
}

}  // namespace qfuse::profile
