#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "tools/tf_ops/call.h"
#include "tools/tf_ops/refuse.h"

// Tensors of any type as float64 values, which hold every code and every float32.

namespace qfuse::tensorflow::general {

using tf_ops::Call;
using tf_ops::refuse;

double lowest(DataType type);
double highest(DataType type);

inline double magnitude(Range range) { return std::max(std::abs(range.min), std::abs(range.max)); }

/// Rounds a step of a formula to float32, as TensorFlow does, unless that overflows or underflows.
inline double narrow(double value) {
  const auto narrowed = static_cast<float>(value);
  return std::isnormal(narrowed) ? narrowed : value;
}

class Input {
 public:
  Input(Call& call, std::string_view name) : name_(name), view_(call.input(name)) {}

  [[nodiscard]] DataType type() const { return view_.type; }
  [[nodiscard]] const Shape& shape() const { return view_.shape; }
  [[nodiscard]] std::int64_t size() const { return view_.shape.elements(); }
  double operator[](std::int64_t index) const;

  void expect_rank(int rank) const;
  void expect_shape(const Shape& expected) const;
  /// In any shape.
  void expect_size(std::int64_t expected) const;
  void expect_at_least(std::int64_t least) const;

 private:
  std::string name_;
  ConstTensorView view_;
};

/// The two inputs that hold the ends of some ranges.
struct Ranges {
  Ranges(Call& call, std::string_view min, std::string_view max)
      : mins(call, min), maxes(call, max) {}

  Range operator[](std::int64_t index) const {
    return {static_cast<float>(mins[index]), static_cast<float>(maxes[index])};
  }
  void expect_size(std::int64_t expected) const;
  /// Refuses any number of ranges but 1.
  [[nodiscard]] Range only() const;
  /// For the ops whose kernel in TensorFlow reads the first of any number.
  [[nodiscard]] Range first() const;

  Input mins;
  Input maxes;
};

/// Finds the index along one axis of each element. With a negative axis it is 0.
class Slices {
 public:
  Slices(std::string_view axis_name, std::int64_t axis, const Shape& shape);

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t of(std::int64_t element) const {
    return element / inner_.elements() % count_;
  }

 private:
  std::int64_t count_ = 1;
  Shape inner_;
};

/// A code is rounded to nearest even and saturated, and is 0 for a NaN.
void store(const TensorView& output, std::int64_t index, double value);

/// Allocates the call's next output, and stores `value_of(index)` in each element.
template <typename Function>
void fill_output(Call& call, DataType type, const Shape& shape, const Function& value_of) {
  const TensorView output = call.output("output", type, shape);
  for (std::int64_t index = 0, size = shape.elements(); index < size; ++index) {
    store(output, index, value_of(index));
  }
}

inline void range_outputs(Call& call, Range range) { call.range_outputs("min", "max", range); }

/// MIN_FIRST's code for a real value, and its real value of a code.
double min_first_code(double real, Range range, DataType type);
double min_first_value(double code, Range range, DataType type);

}  // namespace qfuse::tensorflow::general
