#pragma once

#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// The shape that transpose() gives.
[[nodiscard]] QFUSE_API Shape transpose_output_shape(const Shape& input,
                                                     std::span<const int> permutation);

/// Axis i of the output is axis `permutation[i]` of the input, as in NumPy. The tensors have one
/// type, which may be any, and their rows may have gaps. Quantization is ignored. For wider
/// elements, add a last axis that stays in its place.
QFUSE_API void transpose(const Context& context, const ConstTensorView& input,
                         const TensorView& output, std::span<const int> permutation);

}  // namespace qfuse
