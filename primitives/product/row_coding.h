#pragma once

#include <cstdint>

namespace qfuse::detail {

/// The scale and zero point of each row of a kernel's input, or of each block of its rows.
/// Zero points are those of `byte ^ flip`, as KernelCall has them.
struct RowCoding {
  /// Where the values of the call's row `row` start.
  [[nodiscard]] std::int64_t index_of(std::int64_t row) const {
    std::int64_t index = first_row + row;
    if (repeats != 1) index /= repeats;
    return (index < period ? index : index % period) * blocks;
  }
  [[nodiscard]] float scale_at(std::int64_t index) const {
    return scales != nullptr ? scales[index] : scale;
  }
  [[nodiscard]] std::int32_t zero_point_at(std::int64_t index) const {
    return (zero_points != nullptr ? zero_points[index] : zero_point) + flip;
  }

  /// Each replaces its scalar unless it is null.
  const float* scales = nullptr;
  const std::int32_t* zero_points = nullptr;
  float scale = 1;
  std::int32_t zero_point = 0;
  std::int32_t flip = 0;
  /// The values of one row.
  std::int64_t blocks = 1;
  /// Which row of the whole tensor is the call's first.
  std::int64_t first_row = 0;
  /// So many rows share their values, and after `period` of those the values start over.
  std::int64_t repeats = 1;
  std::int64_t period = 1;
};

}  // namespace qfuse::detail
