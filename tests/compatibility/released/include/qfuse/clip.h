#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Bounds on the codes. They may lie beyond the tensor's type, where they are saturated.
struct ClipOptions {
  std::int32_t min = std::numeric_limits<std::int32_t>::min();
  std::int32_t max = std::numeric_limits<std::int32_t>::max();
  /// One bound per index along `axis`, borrowed. Each replaces its scalar when it is not empty.
  std::span<const std::int32_t> mins{};
  std::span<const std::int32_t> maxes{};
  /// Negative values count from the end.
  int axis = -1;
};

/// `output = min(max(input, min), max)` on uint8, int8 or int32 codes, so `max` wins where the
/// bounds cross. Quantization is ignored. The output may be the input's own buffer.
QFUSE_API void clip(const Context& context, const ConstTensorView& input, const TensorView& output,
                    const ClipOptions& options);

/// Clips the codes to those that stand for 0 and for `max_value`, which may be infinite. The output
/// has the input's quantization, whatever its view says, and may be the input's own buffer.
QFUSE_API void relu_x(const Context& context, const ConstTensorView& input,
                      const TensorView& output, float max_value);

}  // namespace qfuse
