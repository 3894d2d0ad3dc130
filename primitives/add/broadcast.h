#pragma once

#include <array>
#include <cstdint>

#include "primitives/add/shuffle_plan.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Reads the bytes of a tensor as if it had been broadcast to a larger shape.
class BroadcastReader {
 public:
  /// read() may write over this many bytes on either side of what it is asked for.
  static constexpr std::int64_t kMargin = ShufflePlan::kLongestUnit;

  /// The tensor must broadcast to `shape`, which is not empty.
  BroadcastReader(const ConstTensorView& tensor, const Shape& shape);

  [[nodiscard]] const std::uint8_t* data() const { return data_; }
  /// Whether nothing is repeated, so that the tensor can be read where it lies.
  [[nodiscard]] bool is_whole() const { return count_ == 1 && !axes_[0].repeats; }
  /// The number of bytes after which what is read starts over.
  [[nodiscard]] std::int64_t period() const;

  /// Copies `count` bytes, from `begin` on.
  void read(std::int64_t begin, std::int64_t count, std::uint8_t* to) const {
    read_axis(count_ - 1, data_, begin, count, to);
  }

 private:
  /// Neighbouring axes that are all repeated, or none of them.
  struct Axis {
    bool repeats;
    std::int64_t size;
    /// Bytes per index, in the larger shape and in the tensor.
    std::int64_t span;
    std::int64_t stride;
  };

  void plan_shuffles(std::int64_t elements);
  void read_axis(int index, const std::uint8_t* from, std::int64_t begin, std::int64_t count,
                 std::uint8_t* to) const;

  const std::uint8_t* data_;
  const std::uint8_t* end_;
  /// Innermost first. Each has 2 or more indices, and a tensor has at most 2^40 elements.
  /// The bytes of an element are one more axis.
  std::array<Axis, 41> axes_;
  int count_ = 0;
  /// Where runs are short, the plan reads this axis together with those within it.
  int shuffled_axis_ = -1;
  ShufflePlan plan_;
};

}  // namespace qfuse::detail
