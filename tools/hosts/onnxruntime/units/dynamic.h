#pragma once

#include "qfuse/context.h"
#include "qfuse/tensor.h"

namespace qfuse::ort {

/// Quantizes float32 to uint8 as ONNX's DynamicQuantizeLinear does, and returns how. Where the
/// range is not finite the scale is NaN.
Quantization quantize_by_range(const Context& context, const ConstTensorView& input,
                               TensorView output);

}  // namespace qfuse::ort
