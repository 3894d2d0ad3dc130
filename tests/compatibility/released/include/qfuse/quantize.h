#pragma once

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

}  // namespace qfuse
