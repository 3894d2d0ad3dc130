#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "lib/support/fail.h"
#include "lib/tensor/checks.h"
#include "lib/tensor/range_math.h"
#include "qfuse/tf/types.h"
#include "qfuse/window.h"

// Reads TensorFlow's small inputs and attributes. Each function throws an Error that blames `name`.

namespace qfuse::tf::detail {

using namespace qfuse::detail;

/// The elements of a float32 input of any shape, whatever they are. Valid while `input` is.
std::span<const float> float_values(std::string_view name, const Floats& input);
/// As float_values, and refuses NaN and infinities.
std::span<const float> finite_values(std::string_view name, const Floats& input);
/// As finite_values, and refuses any shape but `shape`.
std::span<const float> finite_values(std::string_view name, const Floats& input,
                                     const Shape& shape);
float finite_scalar(std::string_view name, const Floats& input);

/// Refuses a maximum below its minimum, and blames the maximum.
void check_ordered(std::string_view min_name, float min, std::string_view max_name, float max);
/// Two finite scalars in order.
Range ordered_range(std::string_view min_name, const Floats& min, std::string_view max_name,
                    const Floats& max);

/// The shape of an input that has one value per index along `axis` of `tensor`, or is a scalar if
/// the axis is -1.
Shape shape_along(std::string_view name, std::int64_t axis, const Shape& tensor);

/// An axis that shape_along() has accepted.
inline std::optional<int> axis_of(std::int64_t axis) {
  return axis == -1 ? std::nullopt : std::optional(static_cast<int>(axis));
}

/// The height and width of a list such as `strides`, which must be `[1, height, width, 1]`.
Size2D spatial_pair(std::string_view name, std::span<const std::int64_t> nhwc);

}  // namespace qfuse::tf::detail
