#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "lib/support/function_ref.h"
#include "primitives/elementwise/call.h"
#include "primitives/quantize/convert.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Refuses an empty list. Returns the first tensor's shape, which an axis is checked against.
const Shape& first_shape(std::string_view list, std::span<const ConstTensorView> inputs);

/// Checks the inputs' shapes, and returns the output's. The axis is one of the first input's.
Shape joined_shape(std::string_view list, std::span<const ConstTensorView> inputs, int axis);

/// Joins checked tensors along `axis`. `conversion` gives nothing for an input that is to be
/// copied, and is called on several threads.
void join(ContextState& state, std::string_view op, std::span<const ConstTensorView> inputs,
          int axis, FunctionRef<std::optional<TensorConversion>(std::size_t input)> conversion,
          const TensorView& output);

}  // namespace qfuse::detail
