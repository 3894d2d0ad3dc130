#pragma once

#include <cstdint>

#include "qfuse/block_weights.h"

namespace qfuse::detail {

/// The form in which a block's scales or zero points are kept, which is the one that they came in.
/// kExponent is a byte e that stands for 2^(e - 128).
enum class BlockNumber : std::uint8_t { kNone, kByte, kFloat32, kBFloat16, kFloat16, kExponent };

constexpr std::int64_t bytes_of(BlockNumber number) {
  if (number == BlockNumber::kFloat32) return 4;
  if (number == BlockNumber::kByte || number == BlockNumber::kExponent) return 1;
  return number == BlockNumber::kNone ? 0 : 2;
}

/// What a key knows of weights in blocks. Their codes are unsigned.
struct BlockFormat {
  explicit operator bool() const { return bits != 0; }
  [[nodiscard]] constexpr std::int64_t size() const { return std::int64_t{1} << log2_size; }
  /// Whether a weight is just `scale * (code - zero point)`, with codes of 4 or 8 bits.
  [[nodiscard]] constexpr bool is_linear() const {
    return type == BlockWeights::Format::kMatMulNBits;
  }
  /// The zero point of a linear format where none is given.
  [[nodiscard]] std::int32_t middle_code() const { return 1 << (bits - 1); }
  [[nodiscard]] constexpr bool has_minima() const { return minima != BlockNumber::kNone; }

  friend bool operator==(const BlockFormat&, const BlockFormat&) = default;

  /// 0 for weights that are not in blocks.
  std::uint8_t bits = 0;
  std::uint8_t log2_size = 0;
  /// Without any, they are 1.
  BlockNumber scales = BlockNumber::kNone;
  BlockNumber zero_points = BlockNumber::kNone;

  // The rest is for formats that are not linear, and follows from the type's row in kGgufTypes.
  BlockWeights::Format type = BlockWeights::Format::kMatMulNBits;
  /// A minimum is added to each weight of its block.
  BlockNumber minima = BlockNumber::kNone;
  /// So many equal parts of a block each multiply its scale, and its minimum, by an int8.
  std::uint8_t sub_blocks = 0;
};

}  // namespace qfuse::detail
