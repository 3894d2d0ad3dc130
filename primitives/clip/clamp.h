#pragma once

#include <cstdint>

#include "lib/support/function_ref.h"
#include "primitives/elementwise/call.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Writes the bounds of `count` channels from `first` on. They may lie beyond the tensor's type.
using ClampBounds = FunctionRef<void(std::int64_t first, std::int64_t count, std::int32_t* lows,
                                     std::int32_t* highs)>;

/// `output = min(max(input, low), high)` on checked integer tensors of one type.
void clamp_codes(const ElementwiseCall& call, const ConstTensorView& input,
                 const TensorView& output, ClampBounds bounds);

/// The same with one pair of bounds.
void clamp_codes(const ElementwiseCall& call, const ConstTensorView& input,
                 const TensorView& output, std::int32_t low, std::int32_t high);

}  // namespace qfuse::detail
