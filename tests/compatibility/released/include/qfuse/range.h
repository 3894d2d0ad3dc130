#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// The least and the greatest real value in a tensor of any type, found in one pass.
/// NaNs are skipped. A tensor with no other element is refused.
[[nodiscard]] QFUSE_API Range value_range(const Context& context, const ConstTensorView& input);

}  // namespace qfuse
