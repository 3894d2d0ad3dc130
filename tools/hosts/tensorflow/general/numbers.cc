#include "tools/hosts/tensorflow/general/numbers.h"

#include <limits>
#include <span>

namespace qfuse::tensorflow::general {
namespace {

/// Calls `function` with a value of the type's elements.
template <typename Function>
auto with_element(DataType type, const Function& function) {
  if (type == DataType::kUInt8) return function(std::uint8_t{});
  if (type == DataType::kInt8) return function(std::int8_t{});
  return type == DataType::kInt32 ? function(std::int32_t{}) : function(float{});
}

}  // namespace

double lowest(DataType type) {
  return with_element(type,
                      []<typename T>(T) -> double { return std::numeric_limits<T>::lowest(); });
}

double highest(DataType type) {
  return with_element(type, []<typename T>(T) -> double { return std::numeric_limits<T>::max(); });
}

double Input::operator[](std::int64_t index) const {
  return with_element(
      type(), [&]<typename T>(T) -> double { return static_cast<const T*>(view_.data)[index]; });
}

void Input::expect_rank(int rank) const {
  if (shape().rank() != rank) {
    refuse(name_, "has shape {}, expected rank {}", to_string(shape()), rank);
  }
}

void Input::expect_shape(const Shape& expected) const {
  if (shape() != expected) {
    refuse(name_, "has shape {}, expected {}", to_string(shape()), to_string(expected));
  }
}

void Input::expect_size(std::int64_t expected) const {
  if (size() != expected) refuse(name_, "has {} elements, expected {}", size(), expected);
}

void Input::expect_at_least(std::int64_t least) const {
  if (size() < least) refuse(name_, "has {} elements, expected at least {}", size(), least);
}

void Ranges::expect_size(std::int64_t expected) const {
  mins.expect_size(expected);
  maxes.expect_size(expected);
}

Range Ranges::only() const {
  expect_size(1);
  return (*this)[0];
}

Range Ranges::first() const {
  mins.expect_at_least(1);
  maxes.expect_at_least(1);
  return (*this)[0];
}

Slices::Slices(std::string_view axis_name, std::int64_t axis, const Shape& shape) {
  if (axis >= shape.rank()) {
    refuse(axis_name, "is {}, expected -1 (per tensor) or an axis of the shape {}", axis,
           to_string(shape));
  }
  if (axis < 0) return;
  count_ = shape[static_cast<int>(axis)];
  inner_ = Shape(std::span(shape.begin() + axis + 1, shape.end()));
}

void store(const TensorView& output, std::int64_t index, double value) {
  if (output.type != DataType::kFloat32) {
    value = std::isnan(value) ? 0 : std::nearbyint(value);
    value = std::clamp(value, lowest(output.type), highest(output.type));
  }
  with_element(output.type,
               [&]<typename T>(T) { static_cast<T*>(output.data)[index] = static_cast<T>(value); });
}

double min_first_code(double real, Range range, DataType type) {
  if (range.min == range.max) return lowest(type);
  const double factor = narrow(255 / narrow(double{range.max} - range.min));
  return std::round(narrow(real * factor)) - std::round(narrow(range.min * factor)) + lowest(type);
}

double min_first_value(double code, Range range, DataType type) {
  if (range.min == range.max) return range.min;
  const double step =
      narrow(narrow(double{range.max} - range.min) / (highest(type) - lowest(type)));
  return (code - lowest(type) + std::round(narrow(range.min / step))) * step;
}

}  // namespace qfuse::tensorflow::general
