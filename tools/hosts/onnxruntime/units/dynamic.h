#pragma once

#include "qfuse/context.h"
#include "qfuse/tensor.h"

namespace qfuse::ort {

/// Quantizes float32 to uint8 as ONNX's DynamicQuantizeLinear does, and returns how. Where the
/// range is not finite the scale is NaN.
Quantization quantize_by_range(const Context& context, const ConstTensorView& input,
                               TensorView output);

/// Whether it has elements, and an axis besides the last.
bool has_rows(const Shape& shape);
/// The same for each row, whose float32 scale and int32 zero point it writes to the last two.
Quantization quantize_rows(const Context& context, const ConstTensorView& input,
                           const TensorView& output, const TensorView& scales,
                           const TensorView& zero_points);
Quantization quantization_of_rows(const ConstTensorView& scales,
                                  const ConstTensorView& zero_points);

}  // namespace qfuse::ort
