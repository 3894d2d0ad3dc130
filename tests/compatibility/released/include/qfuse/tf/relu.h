#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

// `features` is quint8, qint8 or qint32. `activations` has its type and shape, and may be its
// buffer. Each op returns (`min_activations`, `max_activations`), which is the input's range.

/// QuantizedReluX. `max_value` may be infinite.
QFUSE_API Range quantized_relu_x(const Context& context, const ConstTensorView& features,
                                 const Floats& max_value, const Floats& min_features,
                                 const Floats& max_features, const TensorView& activations);

/// QuantizedRelu6.
QFUSE_API Range quantized_relu6(const Context& context, const ConstTensorView& features,
                                const Floats& min_features, const Floats& max_features,
                                const TensorView& activations);

/// QuantizedRelu.
QFUSE_API Range quantized_relu(const Context& context, const ConstTensorView& features,
                               const Floats& min_features, const Floats& max_features,
                               const TensorView& activations);

}  // namespace qfuse::tf
