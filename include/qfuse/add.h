#pragma once

#include "qfuse/activation.h"
#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

struct AddOptions {
  /// None, ReLU, ReLU6 or any other clip.
  Activation activation{};
};

/// The shape that add() gives: `a` and `b` broadcast against each other as in NumPy.
[[nodiscard]] QFUSE_API Shape add_output_shape(const Shape& a, const Shape& b);

/// Adds real values: `output = saturate(round(activation(a + b) / scale) + zero_point)`, with ties
/// to even. Each tensor is uint8 or int8, quantized per tensor, or else all three are float32. The
/// output may be the buffer of an input that has as many elements.
QFUSE_API void add(const Context& context, const ConstTensorView& a, const ConstTensorView& b,
                   const TensorView& output, const AddOptions& options = {});

}  // namespace qfuse
