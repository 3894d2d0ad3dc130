#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Converts between float32, bfloat16 and float16. It rounds to nearest with ties to even, and what
/// is too large becomes infinite. Rows may have gaps. The output may be the input's own buffer, if
/// their elements are of one size.
QFUSE_API void cast(const Context& context, const ConstTensorView& input, const TensorView& output);

}  // namespace qfuse
