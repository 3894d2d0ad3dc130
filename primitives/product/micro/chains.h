#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "lib/support/integers.h"
#include "primitives/product/micro/micro_kernel.h"

// Without VNNI, a third of a byte kernel's instructions widen its sums to 32 bits. But real inputs
// are small, since a few outliers set their range. So this micro-kernel adds a whole chain of quads
// in 16 bits, wherever the bound of chain_limits.h shows that the sum fits. The inputs that break
// the bound are set aside, and multiplied one by one. Only the time depends on the data.
//
// The centred input is the signed operand, and the weights plus 128 are the unsigned one. So
// whether two products saturate depends on the input alone too. A lane starts at -128 times the sum
// of its inputs, wraps around on the way, and ends at the true sum.
//
// After a ReLU the input is often too large for that, but two neighbours seldom add up to more than
// 256. Then the codes can stay the unsigned operand, in "chains" of one quad, with any weights.

namespace qfuse::detail {

std::optional<MicroKernel> chain_kernel(const Problem& problem, const Cpu& cpu);

/// One input that was set aside.
struct Outlier {
  /// A quad of bytes that has a 1 at the input's place.
  std::int32_t selector;
  /// Less the centre, in both halves.
  std::int32_t value;
  /// Of its quad, in a panel.
  std::int32_t offset;
  std::int32_t row;
};

/// A block in RowBlock::staged. After this header come the rows, and then the outliers by row.
struct alignas(64) ChainedRows {
  /// A row has its values as int8, then each chain's two starts, and then the number of outliers
  /// up to its end. Its last store of starts may reach past those.
  static constexpr std::int64_t starts_offset(std::int64_t depth) { return round_up(depth, 64); }
  static constexpr std::int64_t stride(std::int64_t depth) {
    return (starts_offset(depth) * 3 / 2 + 32) | 32;
  }
  /// With more than these for each row, another kernel is faster.
  static constexpr std::int64_t most_outliers(std::int64_t depth) { return depth / 24 + 2; }
  static constexpr std::int64_t bytes_per_row(std::int64_t depth) {
    return stride(depth) + most_outliers(depth) * std::int64_t{sizeof(Outlier)} + 64;
  }

  static ChainedRows& of(const RowBlock& block) {
    return *reinterpret_cast<ChainedRows*>(block.staged);
  }
  static std::byte* row(const RowBlock& block, std::int64_t index) {
    return block.staged + sizeof(ChainedRows) + index * stride(block.depth);
  }
  static Outlier* outliers(const RowBlock& block) {
    return reinterpret_cast<Outlier*>(row(block, block.rows));
  }
  static std::int32_t& outliers_up_to(const RowBlock& block, std::int64_t end_row) {
    return reinterpret_cast<std::int32_t*>(row(block, end_row))[-1];
  }

  /// In quads.
  int chain;
  /// What was taken off the codes, unless each row has a zero point of its own.
  std::int32_t centre;
};

/// Chooses the length of the chains, and stages the rows. It needs AVX2.
bool stage_chains(RowBlock& block);

}  // namespace qfuse::detail
