#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Any function of an 8-bit code: `output = table[input - the lowest code of its type]`.
///
/// The input is uint8 or int8. The table is `[256]`, of the output's type, which is uint8 or int8
/// too. Quantization is ignored: to make a table, dequantize() all codes in ascending order, apply
/// the function, and quantize(). The output may be the input's own buffer.
QFUSE_API void lookup(const Context& context, const ConstTensorView& input,
                      const ConstTensorView& table, const TensorView& output);

}  // namespace qfuse
