#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// A matmul's weights with a scale for each block of the depth, in the layout of a model file.
///
/// A weight stands for `scale * (code - zero point)`, or for what GGUF's type defines. Each
/// column's blocks follow each other. If the depth is no multiple of the block's size, the rest of
/// the last block is ignored.
struct BlockWeights {
  enum class Format : std::uint8_t {
    /// ONNX Runtime's: `[columns, blocks, block_size * bits / 8]`, unsigned, low nibble first.
    kMatMulNBits,
    // NOLINTBEGIN(readability-identifier-naming): the rest are GGUF's types, by their own names
    kQ4_0,    ///< 32 weights in 18 bytes.
    kQ8_0,    ///< 32 weights in 34 bytes.
    kQ4_K,    ///< 256 weights in 144 bytes.
    kQ6_K,    ///< 256 weights in 210 bytes.
    kQ5_K,    ///< 256 weights in 176 bytes.
    kQ5_0,    ///< 32 weights in 22 bytes.
    kQ4_1,    ///< 32 weights in 20 bytes.
    kQ5_1,    ///< 32 weights in 24 bytes.
    kIQ4_NL,  ///< 32 weights in 18 bytes.
    kIQ4_XS,  ///< 256 weights in 136 bytes.
    kMXFP4,   ///< 32 weights in 17 bytes.
    // NOLINTEND(readability-identifier-naming)
  };

  Format format = Format::kMatMulNBits;
  /// K and N.
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  /// Of any alignment.
  std::span<const std::uint8_t> data{};

  // The rest is for kMatMulNBits alone.
  /// 4 or 8.
  int bits = 4;
  /// A power of two from 16 to 256.
  int block_size = 32;
  /// float32, float16 or bfloat16: `[columns, blocks]`, or a vector of as many.
  ConstTensorView scales{};
  /// Either real values like the scales, or uint8 with a column's packed like its codes. The
  /// default is the middle code, 8 or 128.
  std::optional<ConstTensorView> zero_points{};
};

/// The size that `weights.data` must have. It reads no data, scale or zero point.
[[nodiscard]] QFUSE_API std::int64_t data_bytes(const BlockWeights& weights);

}  // namespace qfuse
