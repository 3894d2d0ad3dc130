#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

// `input` is qint32 and `output` is quint8 or qint8. Each op returns (`output_min`, `output_max`).

/// RequantizationRangePerChannel. An infinite `clip_value_max` turns clipping off.
[[nodiscard]] QFUSE_API Range requantization_range_per_channel(const Context& context,
                                                               const ConstTensorView& input,
                                                               const Floats& input_min,
                                                               const Floats& input_max,
                                                               float clip_value_max);

/// RequantizationRange.
[[nodiscard]] QFUSE_API Range requantization_range(const Context& context,
                                                   const ConstTensorView& input,
                                                   const Floats& input_min,
                                                   const Floats& input_max);

/// RequantizePerChannel.
QFUSE_API Range requantize_per_channel(const Context& context, const ConstTensorView& input,
                                       const Floats& input_min, const Floats& input_max,
                                       const Floats& requested_output_min,
                                       const Floats& requested_output_max,
                                       const TensorView& output);

/// Requantize.
QFUSE_API Range requantize(const Context& context, const ConstTensorView& input,
                           const Floats& input_min, const Floats& input_max,
                           const Floats& requested_output_min, const Floats& requested_output_max,
                           const TensorView& output);

}  // namespace qfuse::tf
