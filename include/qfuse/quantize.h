#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

// Integer tensors here are uint8, int8 or int32, quantized per tensor or along any axis. Rounding
// is to nearest with ties to even. The output has the input's shape, and may be the input's own
// buffer if their elements are of one size.

/// From float32: `output = saturate(round(input / scale) + zero_point)`. NaN gives the zero point.
QFUSE_API void quantize(const Context& context, const ConstTensorView& input,
                        const TensorView& output);

/// To float32: `output = (input - zero_point) * scale`.
QFUSE_API void dequantize(const Context& context, const ConstTensorView& input,
                          const TensorView& output);

/// `output = saturate(round((input - input zero point) * (input scale / output scale)) + output
/// zero point)`. If both sides are quantized along an axis, it must be the same one.
QFUSE_API void requantize(const Context& context, const ConstTensorView& input,
                          const TensorView& output);

struct RangeOptions {
  /// Centre the range on 0: the zero point is then 0 for int8 and 128 for uint8, and the values
  /// lie within 127 codes of it.
  bool symmetric = false;
};

/// The scale and zero point with which uint8 or int8 covers `range`, widened to include 0.
[[nodiscard]] QFUSE_API Quantization quantization_for(Range range, DataType type,
                                                      const RangeOptions& options = {});

/// Quantizes to uint8 or int8 by the input's own range, whatever the output's view says, and
/// returns the scale and zero point that it used. An infinite element is refused.
[[nodiscard]] QFUSE_API Quantization quantize_dynamic(const Context& context,
                                                      const ConstTensorView& input,
                                                      const TensorView& output,
                                                      const RangeOptions& options = {});

/// In place of an axis, this says that a Quantization has values for each block of each row. Only a
/// matmul takes those.
inline constexpr int kAxisOfBlocks = -1000;

struct DynamicOptions {
  Granularity granularity = Granularity::kPerRow;
  /// As in RangeOptions.
  bool symmetric = false;
};

/// How many scales a tensor of this shape has.
[[nodiscard]] QFUSE_API std::size_t scale_count(const Shape& shape, Granularity granularity);

/// Quantizes float32, bfloat16 or float16 by the range of each row or block, as a matmul does with
/// such input: `output = saturate(round(input * (1 / scale)) + zero_point)`. Rows may have gaps.
///
/// It fills `scales` and `zero_points` with scale_count() values each, and returns a quantization
/// that borrows them. If the range is symmetric, `zero_points` may be empty. A row or block with a
/// NaN or an infinity gets the scale NaN. With Granularity::kPerTensor, such an input is refused.
[[nodiscard]] QFUSE_API Quantization quantize_dynamic(const Context& context,
                                                      const ConstTensorView& input,
                                                      const TensorView& output,
                                                      std::span<float> scales,
                                                      std::span<std::int32_t> zero_points,
                                                      const DynamicOptions& options = {});

}  // namespace qfuse
