#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/tensor.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/random.h"

namespace qfuse::test {

inline constexpr DataType kU8 = DataType::kUInt8;
inline constexpr DataType kS8 = DataType::kInt8;
inline constexpr DataType kS32 = DataType::kInt32;
inline constexpr DataType kF32 = DataType::kFloat32;

double lowest(DataType type);
double highest(DataType type);
double saturated(double code, DataType type);

/// A shape and the axis along which parameters vary, or -1 if they do not.
struct Layout {
  [[nodiscard]] std::int64_t channels() const { return axis < 0 ? 1 : shape[axis]; }
  [[nodiscard]] std::int64_t channel_of(std::int64_t index) const;
  /// The shape of one of TensorFlow's parameters.
  [[nodiscard]] Shape parameter_shape() const { return axis < 0 ? Shape() : Shape{channels()}; }

  Shape shape;
  int axis = -1;
};

/// Calls `test` with random small layouts, and with one of about `large` elements for each way in
/// which the library cuts a tensor up.
void for_each_layout(std::int64_t large, const std::function<void(const Layout&, Random&)>& test);

/// Integers over their whole type, or floats within `reach` of 0, against either guard page.
GuardedTensor random_tensor(Random& random, DataType type, const Shape& shape, double reach = 1);

/// Random scales and zero points for a layout, which it sets in the tensor's view.
struct RandomQuantization {
  RandomQuantization(Random& random, GuardedTensor& tensor, int axis, double typical_scale);
  RandomQuantization(const RandomQuantization&) = delete;
  RandomQuantization& operator=(const RandomQuantization&) = delete;

  [[nodiscard]] double scale(std::int64_t channel) const;
  [[nodiscard]] double zero_point(std::int64_t channel) const;

  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
};

/// The values that an element may have.
struct Allowed {
  Allowed(double exact) : low(exact), high(exact) {}
  Allowed(double least, double greatest) : low(least), high(greatest) {}
  static Allowed near(double value, double error) { return {value - error, value + error}; }
  /// `round(steps) + zero_point` saturated, where `steps` may be off by `error`.
  static Allowed code(double steps, double error, double zero_point, DataType type);

  double low;
  double high;
};

using Reference = std::function<Allowed(std::int64_t index)>;

void expect_elements(const GuardedTensor& output, const Reference& reference);

/// Calls `test` for each Highway target, on 1, 2 and 5 threads.
void everywhere(const std::function<void(const Context&)>& test);

/// Expects `call` to write what the reference says, and the very same bytes everywhere.
void expect_everywhere(const GuardedTensor& output, const Reference& reference,
                       const std::function<void(const Context&)>& call);

/// The same for an op of one input, which also runs in place if the sizes allow it.
void expect_everywhere(
    const GuardedTensor& input, const GuardedTensor& output, const Reference& reference,
    const std::function<void(const Context&, const ConstTensorView& input)>& call);

}  // namespace qfuse::test
