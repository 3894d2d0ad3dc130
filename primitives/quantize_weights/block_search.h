#pragma once

#include <cstdint>

#include "primitives/elementwise/float_rows.h"

namespace qfuse::detail {

inline constexpr int kLargestWeightBlock = 256;

/// A checked call of quantize_weight_blocks.
struct BlockSearch {
  FloatRows weights;
  std::int64_t depth = 0;
  std::int64_t block_size = 0;
  std::uint8_t* codes = nullptr;
  FloatRows scales;
  /// Null if all are 8.
  std::uint8_t* zero_points = nullptr;
};

/// Writes the results of the rows from `first` to before `end`.
void search_blocks(const BlockSearch& search, std::int64_t first, std::int64_t end);

}  // namespace qfuse::detail
