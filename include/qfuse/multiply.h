#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Multiplies real values: `output = saturate(round(a * b / scale) + zero_point)`, with ties to
/// even. Types, quantization and broadcasting are those of add(), and add_output_shape() gives the
/// shape. The output may be the buffer of an input that has as many elements.
QFUSE_API void multiply(const Context& context, const ConstTensorView& a, const ConstTensorView& b,
                        const TensorView& output);

}  // namespace qfuse
