#pragma once

#include <cstdint>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

struct PoolAttributes {
  std::vector<std::int64_t> ksize{1, 1, 1, 1};
  std::vector<std::int64_t> strides{1, 1, 1, 1};
  Padding padding = Padding::kValid;
};

/// The shape of either op's `output`.
[[nodiscard]] QFUSE_API Shape pool_output_shape(const Shape& input,
                                                const PoolAttributes& attributes);

// `input` and `output` are both quint8 or both qint8. Each op returns (`min_output`, `max_output`),
// which is the input's range.

/// QuantizedMaxPool.
QFUSE_API Range quantized_max_pool(const Context& context, const ConstTensorView& input,
                                   const Floats& min_input, const Floats& max_input,
                                   const PoolAttributes& attributes, const TensorView& output);

/// QuantizedAvgPool.
QFUSE_API Range quantized_avg_pool(const Context& context, const ConstTensorView& input,
                                   const Floats& min_input, const Floats& max_input,
                                   const PoolAttributes& attributes, const TensorView& output);

}  // namespace qfuse::tf
