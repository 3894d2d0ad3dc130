#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "qfuse/tensor.h"

namespace qfuse {

/// A matmul's weights with a scale for each block of the depth, in the layout of a model file.
///
/// A weight stands for `scale * (code - zero point)`. Each column's blocks follow each other. If
/// the depth is no multiple of the block's size, the rest of the last block is ignored.
struct BlockWeights {
  enum class Format : std::uint8_t {
    /// ONNX Runtime's: `[columns, blocks, block_size * bits / 8]`, unsigned, low nibble first.
    kMatMulNBits,
    /// GGUF's blocks of 32: a float16 scale, and 16 bytes that hold the codes j and j + 16.
    kQ4_0,  // NOLINT(readability-identifier-naming): GGUF's name
    /// GGUF's blocks of 32: a float16 scale, and 32 int8 codes.
    kQ8_0,  // NOLINT(readability-identifier-naming): GGUF's name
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

}  // namespace qfuse
