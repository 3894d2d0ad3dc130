#pragma once

#include <cstdint>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

/// The shape of QuantizedConcat's `output`. Only the values' shapes are read.
[[nodiscard]] QFUSE_API Shape concat_output_shape(std::int64_t concat_dim,
                                                  std::span<const ConstTensorView> values);

/// QuantizedConcat of quint8, qint8 or qint32 values, with one scalar range each. Returns
/// (`output_min`, `output_max`). Errors name an item of a list as "values:1".
QFUSE_API Range quantized_concat(const Context& context, std::int64_t concat_dim,
                                 std::span<const ConstTensorView> values,
                                 std::span<const Floats> input_mins,
                                 std::span<const Floats> input_maxes, const TensorView& output);

}  // namespace qfuse::tf
