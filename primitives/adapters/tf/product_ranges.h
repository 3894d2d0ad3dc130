#pragma once

#include <string_view>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "lib/tensor/types.h"
#include "primitives/adapters/tf/inputs.h"
#include "qfuse/tensor.h"

// How TensorFlow's convolutions and matmuls read their ranges.

namespace qfuse::tf::detail {

/// They read a range as symmetric around 0, whatever its minimum is.
inline float symmetric_step(const Range& range, DataType type) {
  return magnitude(range.min, range.max) / static_cast<float>(highest_code(type));
}

inline Range finite_range(std::string_view min_name, const Floats& min, std::string_view max_name,
                          const Floats& max) {
  return {finite_scalar(min_name, min), finite_scalar(max_name, max)};
}

/// The range that an 8-bit output is requantized to. Its step becomes a divisor.
inline Range freezed_range(const Floats& min, const Floats& max) {
  const Range range = finite_range("min_freezed_output", min, "max_freezed_output", max);
  if (symmetric_step(range, DataType::kUInt8) == 0) {
    fail("max_freezed_output", "ends the range [{}, {}], expected a magnitude above 0", range.min,
         range.max);
  }
  return range;
}

/// The range of a qint32 output.
inline Range accumulator_range(float input_step, float weight_step) {
  const auto max = static_cast<float>(0x1p31 * input_step * weight_step);
  return {-max, max};
}

/// The same tensor with one scale in place of its own quantization.
template <typename Void>
BasicTensorView<Void> with_scale(const BasicTensorView<Void>& tensor, float scale) {
  return {tensor.data, tensor.type, tensor.shape, {.scale = scale}, tensor.row_stride};
}

}  // namespace qfuse::tf::detail
