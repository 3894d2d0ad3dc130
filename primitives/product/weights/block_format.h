#pragma once

#include <cstdint>

namespace qfuse::detail {

/// The form in which a block's scales or zero points are kept, which is the one that they came in.
enum class BlockNumber : std::uint8_t { kNone, kByte, kFloat32, kBFloat16, kFloat16 };

constexpr std::int64_t bytes_of(BlockNumber number) {
  if (number == BlockNumber::kFloat32) return 4;
  return number == BlockNumber::kNone ? 0 : number == BlockNumber::kByte ? 1 : 2;
}

/// What a key knows of weights in blocks. Their codes are unsigned.
struct BlockFormat {
  explicit operator bool() const { return bits != 0; }
  [[nodiscard]] std::int64_t size() const { return std::int64_t{1} << log2_size; }
  /// The zero point where none is given.
  [[nodiscard]] std::int32_t middle_code() const { return 1 << (bits - 1); }

  friend bool operator==(const BlockFormat&, const BlockFormat&) = default;

  /// 4 or 8, and 0 for weights that are not in blocks.
  std::uint8_t bits = 0;
  std::uint8_t log2_size = 0;
  /// Without any, they are 1.
  BlockNumber scales = BlockNumber::kNone;
  BlockNumber zero_points = BlockNumber::kNone;
};

}  // namespace qfuse::detail
