#pragma once

#include <optional>

#include "qfuse/activation.h"
#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

struct ActivateOptions {
  Activation activation{};
  /// Multiplies the negative values before a clip, as in a leaky ReLU. Other activations need 1.
  float negative_slope = 1;
  /// `[row length]`
  std::optional<ConstTensorView> bias{};
  /// It has the input's shape. With SiLU this gives SwiGLU, and with GELU it gives GeGLU.
  std::optional<ConstTensorView> gate{};
};

/// `output = activation(input + bias) * gate`, in float32. NaN stays NaN.
///
/// Each tensor is float32, bfloat16 or float16, or else uint8 or int8 quantized per tensor. Rows
/// may have gaps. The output may be the buffer of the input or the gate, if their elements are of
/// one size.
QFUSE_API void activate(const Context& context, const ConstTensorView& input,
                        const TensorView& output, const ActivateOptions& options);

}  // namespace qfuse
