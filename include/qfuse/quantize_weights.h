#pragma once

#include <optional>
#include <span>

#include "qfuse/block_weights.h"
#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

// These turn a matmul's float32, bfloat16 or float16 weights into what MatMul takes. The weights
// are `[N, K]`, with a row for each output channel, and their rows may have gaps. A NaN or an
// infinity is refused. The results have the same bits on every CPU.

/// To int8 `[N, K]` with a scale for each row: `scale = max(abs(row)) / 127`, and
/// `code = round(weight * (1 / scale))`.
///
/// It fills the N `scales`, and returns a quantization that borrows them. MatMul takes the codes
/// with that and `transpose_weights`.
[[nodiscard]] QFUSE_API Quantization quantize_weights(const Context& context,
                                                      const ConstTensorView& weights,
                                                      const TensorView& codes,
                                                      std::span<float> scales);

struct WeightBlockOptions {
  /// A power of two from 16 to 256.
  int block_size = 32;
  /// If given, each block gets a zero point of its own, which is more accurate. It is uint8
  /// `[N, ceil(blocks / 2)]`. Otherwise all zero points are 8, and a scale may be negative.
  std::optional<TensorView> zero_points{};
};

/// To 4 bits in the format kMatMulNBits, with `blocks = ceil(K / block_size)` in each row.
///
/// For each block it tries several ranges, fits a scale to the codes of each by least squares, and
/// keeps the one with the least squared error. Each weight then gets the nearest code.
///
/// `codes` is uint8 `[N, blocks * block_size / 2]`, and `scales` is `[N, blocks]` in any float
/// type. The result borrows them and the zero points.
[[nodiscard]] QFUSE_API BlockWeights quantize_weight_blocks(const Context& context,
                                                            const ConstTensorView& weights,
                                                            const TensorView& codes,
                                                            const TensorView& scales,
                                                            const WeightBlockOptions& options = {});

}  // namespace qfuse
