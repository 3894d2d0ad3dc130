#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace qfuse::profile {

/// Measures reuse distances: an item's place in the order of last use, the latest being 1. An LRU
/// cache holds an item exactly when its capacity is at least that distance.
///
/// A use takes logarithmic time, and memory follows the number of items.
class ReuseStack {
 public:
  /// Uses an item, numbered densely from 0. Returns its distance, or 0 if it is not in the stack.
  std::uint32_t use(std::uint32_t item);
  void clear();

 private:
  void compact();
  void add(std::uint32_t tick, std::int32_t change);
  [[nodiscard]] std::uint32_t used_before(std::uint32_t tick) const;

  std::vector<std::uint32_t> tick_of_;  // By item: its last use, from 1; 0 for none.
  std::vector<std::uint32_t> item_at_;  // By tick, less 1.
  std::vector<std::int32_t> tree_;      // A Fenwick tree that counts the ticks of last uses.
  std::uint32_t size_ = 0;
};

/// From this capacity up to that of the next point, an LRU cache has these misses.
struct CurvePoint {
  std::int64_t capacity = 0;
  std::int64_t misses = 0;
  double creation_ms = 0;
};

/// The misses of an LRU cache at every capacity.
class MissCurve {
 public:
  MissCurve() = default;
  explicit MissCurve(std::vector<CurvePoint> steps) : steps_(std::move(steps)) {}

  /// Starts at capacity 0, and ends where only first uses miss.
  [[nodiscard]] const std::vector<CurvePoint>& steps() const { return steps_; }
  [[nodiscard]] CurvePoint at(std::int64_t capacity) const;

  /// The smallest capacity that removes 99% of the creation time that a cache can remove, or of
  /// the misses where no time is known.
  [[nodiscard]] std::int64_t recommended_capacity() const;

 private:
  std::vector<CurvePoint> steps_{CurvePoint{}};
};

/// Counts uses by their reuse distance.
class ReuseHistogram {
 public:
  /// `cost_ms` is what the use would take if it missed.
  void add(std::uint32_t distance, double cost_ms);
  [[nodiscard]] MissCurve curve() const;

 private:
  struct Bin {
    std::int64_t uses = 0;
    double cost_ms = 0;
  };
  std::vector<Bin> bins_{Bin{}};
};

}  // namespace qfuse::profile
