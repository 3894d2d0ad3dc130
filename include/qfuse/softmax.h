#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// `y = exp(x) / sum(exp(x))` over each row (the last axis), in float32. Minus infinity gives 0. A
/// row that has nothing else, or has a NaN or plus infinity, gives NaN.
///
/// Each tensor is float32, bfloat16 or float16, or else uint8 or int8 quantized per tensor. Rows
/// may have gaps. The output may be the input's own buffer, if their elements are of one size.
QFUSE_API void softmax(const Context& context, const ConstTensorView& input,
                       const TensorView& output);

}  // namespace qfuse
