#pragma once

#include <cstdint>
#include <optional>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

/// How one tensor is quantized: two inputs and three attributes. In UniformRequantize their names
/// start with "input_" or "output_".
struct UniformQuantization {
  /// Scalars, or vectors along the axis. `zero_points` is int32.
  Floats scales{};
  ConstTensorView zero_points{};
  /// -1 means per tensor, not the last axis.
  std::int64_t quantization_axis = -1;
  /// Bounds on the codes that an op quantizes to, and otherwise unused. They default to the type's.
  std::optional<std::int64_t> quantization_min_val{};
  std::optional<std::int64_t> quantization_max_val{};
};

// Quantized tensors here are quint8, qint8 or qint32.

/// UniformQuantizedClipByValue. `min`, `max` and `output` have the operand's type, and `output` may
/// be its buffer. Of `quantization`, only the axis and the shapes matter.
QFUSE_API void uniform_quantized_clip_by_value(
    const Context& context, const ConstTensorView& operand, const ConstTensorView& min,
    const ConstTensorView& max, const UniformQuantization& quantization, const TensorView& output);

/// UniformQuantize.
QFUSE_API void uniform_quantize(const Context& context, const ConstTensorView& input,
                                const UniformQuantization& quantization, const TensorView& output);

/// UniformDequantize.
QFUSE_API void uniform_dequantize(const Context& context, const ConstTensorView& input,
                                  const UniformQuantization& quantization,
                                  const TensorView& output);

/// UniformRequantize.
QFUSE_API void uniform_requantize(const Context& context, const ConstTensorView& input,
                                  const UniformQuantization& input_quantization,
                                  const UniformQuantization& output_quantization,
                                  const TensorView& output);

}  // namespace qfuse::tf
