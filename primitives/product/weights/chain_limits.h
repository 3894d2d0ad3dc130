#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/support/integers.h"
#include "lib/threads/executor.h"

// A "chain" is a run of 2, 4, 8 or 16 quads whose products are added in 16 bits. It has two lanes:
// the first two products of each quad go to one, and the last two to the other. A lane's sum is
// right if it fits int16. That holds for every column if the Euclidean norm of the lane's inputs,
// times the largest norm of a column's weights, is at most 32767.

namespace qfuse::detail {

/// A table of the most that the squares of a lane's inputs may add up to. It has a part for each
/// length of chain, and that has two uint16 for each chain.
struct ChainLimits {
  static constexpr int kLongestChain = 16;
  /// A sum that has saturated is above every limit.
  static constexpr std::int32_t kLargest = 65534;

  [[nodiscard]] std::int64_t bytes() const { return round_up(depth, 4 * kLongestChain); }
  [[nodiscard]] std::int64_t offset_of(int chain) const { return bytes() - bytes() * 2 / chain; }

  std::int64_t depth;
};

/// Fills in the table for `count` panels of quads.
void find_chain_limits(const Executor& executor, const std::int8_t* panels, std::int64_t count,
                       std::int64_t depth, std::byte* table);

}  // namespace qfuse::detail
