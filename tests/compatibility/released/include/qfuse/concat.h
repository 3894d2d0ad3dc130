#pragma once

#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// The shape that concat() gives. Only the inputs' shapes are read.
[[nodiscard]] QFUSE_API Shape concat_output_shape(std::span<const ConstTensorView> inputs,
                                                  int axis);

/// Joins tensors along `axis`, where negative values count from the end. An input with the output's
/// type and quantization is copied, and any other is converted as by requantize(), quantize() or
/// dequantize(). Quantization is per tensor. Errors name an input as "inputs:2".
QFUSE_API void concat(const Context& context, std::span<const ConstTensorView> inputs, int axis,
                      const TensorView& output);

}  // namespace qfuse
