#include "primitives/adapters/tf/inputs.h"

#include <cmath>

namespace qfuse::tf::detail {

std::span<const float> float_values(std::string_view name, const Floats& input) {
  if (!input.given()) fail(name, "is missing, expected a float32 value");
  const ConstTensorView tensor = input.tensor();
  const std::int64_t count = check_dense({name, tensor}, {DataType::kFloat32});
  return {static_cast<const float*>(tensor.data), static_cast<std::size_t>(count)};
}

std::span<const float> finite_values(std::string_view name, const Floats& input) {
  const std::span<const float> values = float_values(name, input);
  // A loop without an early exit is vectorized, which counts when there are many channels.
  int faults = 0;
  for (const float value : values) faults |= std::isfinite(value) ? 0 : 1;
  if (faults == 0) return values;
  for (const float value : values) {
    if (!std::isfinite(value)) fail(name, "has the value {}, expected a finite one", value);
  }
  return values;
}

std::span<const float> finite_values(std::string_view name, const Floats& input,
                                     const Shape& shape) {
  if (input.given()) check_shape_is(name, input.tensor().shape, shape);
  return finite_values(name, input);
}

float finite_scalar(std::string_view name, const Floats& input) {
  return finite_values(name, input, Shape()).front();
}

void check_ordered(std::string_view min_name, float min, std::string_view max_name, float max) {
  if (max < min) fail(max_name, "is {}, expected at least {} ({})", max, min, min_name);
}

Range ordered_range(std::string_view min_name, const Floats& min, std::string_view max_name,
                    const Floats& max) {
  const Range range{finite_scalar(min_name, min), finite_scalar(max_name, max)};
  check_ordered(min_name, range.min, max_name, range.max);
  return range;
}

Shape shape_along(std::string_view name, std::int64_t axis, const Shape& tensor) {
  if (axis < -1 || axis >= tensor.rank()) {
    fail(name, "is {}, expected -1 (per tensor) or an axis of the shape {}", axis,
         to_string(tensor));
  }
  return axis == -1 ? Shape() : Shape{tensor[static_cast<int>(axis)]};
}

Size2D spatial_pair(std::string_view name, std::span<const std::int64_t> nhwc) {
  if (nhwc.size() != 4) fail(name, "has {} values, expected 4", nhwc.size());
  if (nhwc[0] != 1 || nhwc[3] != 1) {
    fail(name, "is {}, expected 1 for the batch and the channels", to_string(Shape(nhwc)));
  }
  return {nhwc[1], nhwc[2]};
}

}  // namespace qfuse::tf::detail
