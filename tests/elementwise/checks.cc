#include "tests/elementwise/checks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <limits>

#include "qfuse/qfuse.h"

namespace qfuse::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// A few roundings in float32.
constexpr double kFloatError = 0x1p-22;

// The scale at which a type's codes span a few real units.
double unit_scale(DataType type) { return type == kS32 ? 1e-9 : 0.02; }

// The index in a tensor of shape `own` of element `index` of the shape it is broadcast to.
std::int64_t source_index(std::int64_t index, const Shape& shape, const Shape& own) {
  std::int64_t source = 0;
  std::int64_t stride = 1;
  for (int back = 1; back <= own.rank(); ++back) {
    const std::int64_t size = own[own.rank() - back];
    source += index % shape[shape.rank() - back] % size * stride;
    index /= shape[shape.rank() - back];
    stride *= size;
  }
  return source;
}

}  // namespace

void check_clip(const Layout& layout, Random& random, DataType type) {
  const GuardedTensor input = random_tensor(random, type, layout.shape);
  const GuardedTensor output(type, layout.shape);
  // Some bounds cross, and some lie beyond an 8-bit type.
  const double margin = type == kS32 ? 0 : 40;
  std::vector<std::int32_t> mins(layout.channels());
  std::vector<std::int32_t> maxes(layout.channels());
  for (std::int64_t c = 0; c < layout.channels(); ++c) {
    mins[c] = static_cast<std::int32_t>(random.real(lowest(type) - margin, highest(type) / 2));
    maxes[c] = static_cast<std::int32_t>(random.real(lowest(type) / 2, highest(type) + margin));
  }
  ClipOptions options{.min = mins[0], .max = maxes[0], .axis = layout.axis};
  if (layout.axis >= 0 && !random.one_in(5)) options.mins = mins;
  if (layout.axis >= 0 && !random.one_in(5)) options.maxes = maxes;
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        const std::int64_t c = layout.channel_of(i);
        const double raised = std::max<double>(input.at(i), mins[options.mins.empty() ? 0 : c]);
        return saturated(std::min<double>(raised, maxes[options.maxes.empty() ? 0 : c]), type);
      },
      [&](const Context& context, const auto& in) { clip(context, in, output.view, options); });
}

// The extremes are moved about, so that an element that is skipped or given to the wrong channel
// shows.
void check_range(const Layout& layout, Random& random, DataType type) {
  GuardedTensor input(type, layout.shape);
  if (input.size() == 0) return;
  const double middle = std::round((lowest(type) + highest(type)) / 2);
  const double reach = (highest(type) - middle) / 8;
  input.fill(random, middle - reach, middle + reach);
  RandomQuantization q(random, input, type == kF32 ? -1 : layout.axis, 1);
  for (std::int32_t& point : q.zero_points) point = static_cast<std::int32_t>(middle + point / 32.);
  input.view.quantization.zero_point = q.zero_points[0];
  const auto real = [&](std::int64_t i) {
    const std::int64_t c = layout.channel_of(i);
    return static_cast<float>(type == kF32 ? input.at(i)
                                           : (input.at(i) - q.zero_point(c)) * q.scale(c));
  };
  Range rest{kInfinity, -kInfinity};
  for (std::int64_t i = 0; i < input.size(); ++i) {
    rest = {std::min(rest.min, real(i)), std::max(rest.max, real(i))};
  }
  everywhere([&](const Context& context) { EXPECT_EQ(value_range(context, input.view), rest); });
  if (input.size() < 100) return;
  everywhere([&](const Context& context) {
    const std::int64_t last = input.size() - 1;
    const std::int64_t i = random.pick({std::int64_t{0}, last, last / 2, random.integer(0, last)});
    const double saved = input.at(i);
    const bool up = random.one_in(2);
    input.set(i, up ? highest(type) : lowest(type));
    const Range found = value_range(context, input.view);
    EXPECT_EQ(up ? found.max : found.min, real(i)) << "element " << i;
    input.set(i, saved);
  });
}

void check_relu_x(const Layout& layout, Random& random) {
  const DataType type = random.pick({kU8, kS8, kS32});
  GuardedTensor input = random_tensor(random, type, layout.shape);
  const RandomQuantization q(random, input, layout.axis, unit_scale(type));
  const GuardedTensor output(type, layout.shape);
  const float cap = random.pick({0.F, 0.7F, 1.F, 6.F, -1.F, 1e30F, kInfinity});
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        const std::int64_t c = layout.channel_of(i);
        const double top = std::nearbyint(cap / q.scale(c)) + q.zero_point(c);
        return saturated(std::min(std::max(input.at(i), q.zero_point(c)), top), type);
      },
      [&](const Context& context, const auto& in) { relu_x(context, in, output.view, cap); });
}

void check_quantize(const Layout& layout, Random& random) {
  const DataType type = random.pick({kU8, kS8, kS32});
  const GuardedTensor input = random_tensor(random, kF32, layout.shape, 4);
  GuardedTensor output(type, layout.shape);
  const RandomQuantization q(random, output, layout.axis, unit_scale(type));
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        const std::int64_t c = layout.channel_of(i);
        return Allowed::code(static_cast<float>(input.at(i) / q.scale(c)), 0, q.zero_point(c),
                             type);
      },
      [&](const Context& context, const auto& in) { quantize(context, in, output.view); });
}

void check_dequantize(const Layout& layout, Random& random) {
  GuardedTensor input = random_tensor(random, random.pick({kU8, kS8, kS32}), layout.shape);
  const RandomQuantization q(random, input, layout.axis, 0.1);
  const GuardedTensor output(kF32, layout.shape);
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        const std::int64_t c = layout.channel_of(i);
        return static_cast<float>((input.at(i) - q.zero_point(c)) * q.scale(c));
      },
      [&](const Context& context, const auto& in) { dequantize(context, in, output.view); });
}

void check_requantize(const Layout& layout, Random& random) {
  const DataType from = random.pick({kU8, kS8, kS32});
  const DataType to = random.pick({kU8, kS8, kS32});
  GuardedTensor input = random_tensor(random, from, layout.shape);
  GuardedTensor output(to, layout.shape);
  const RandomQuantization p(random, input, random.one_in(3) ? -1 : layout.axis, unit_scale(from));
  const RandomQuantization q(random, output, random.one_in(3) ? -1 : layout.axis, unit_scale(to));
  const double error = from == kS32 || to == kS32 ? 0x1p-50 : kFloatError;
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        const std::int64_t c = layout.channel_of(i);
        const double steps = (input.at(i) - p.zero_point(c)) * p.scale(c) / q.scale(c);
        return Allowed::code(steps, std::abs(steps) * error, q.zero_point(c), to);
      },
      [&](const Context& context, const auto& in) { requantize(context, in, output.view); });
}

void check_quantize_dynamic(const Layout& layout, Random& random) {
  const GuardedTensor input(kF32, layout.shape);
  const double least = random.real(-4, 1);
  input.fill(random, least, least + 3);
  double low = 0;
  double high = 0;
  for (std::int64_t i = 0; i < input.size(); ++i) {
    low = std::min(low, input.at(i));
    high = std::max(high, input.at(i));
  }
  const GuardedTensor output(random.pick({kU8, kS8}), layout.shape);
  const bool symmetric = random.one_in(2);
  const double step = symmetric ? std::max(-low, high) / 127 : (high - low) / 255;
  Quantization q;
  expect_everywhere(
      output,
      [&](std::int64_t i) { return Allowed::near(input.at(i) / q.scale + q.zero_point, 0.5001); },
      [&](const Context& context) {
        q = quantize_dynamic(context, input.view, output.view, {.symmetric = symmetric});
      });
  EXPECT_FLOAT_EQ(q.scale, step == 0 ? 1 : static_cast<float>(step));
  EXPECT_NEAR(q.zero_point - lowest(output.view.type), symmetric ? 128 : -low / q.scale, 0.5001);
}

namespace {

// Two shapes that broadcast to about the layout's.
std::array<Shape, 2> shapes_of_pair(const Layout& layout, Random& random) {
  std::array<Shape, 2> shapes = {layout.shape, layout.shape};
  const int only = random.pick({0, 1, -1});
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (random.one_in(2)) shapes.at(only >= 0 ? only : random.integer(0, 1))[axis] = 1;
  }
  if (shapes[1].rank() > 0 && shapes[1][0] == 1) {
    shapes[1] = Shape(std::span(shapes[1].begin() + 1, shapes[1].end()));
  }
  EXPECT_EQ(add_output_shape(shapes[0], shapes[1]), layout.shape);
  return shapes;
}

}  // namespace

void check_add(const Layout& layout, Random& random) {
  const std::array<Shape, 2> shapes = shapes_of_pair(layout, random);
  check_add_of(shapes[0], shapes[1], random);
}

void check_multiply(const Layout& layout, Random& random) {
  const std::array<Shape, 2> shapes = shapes_of_pair(layout, random);
  const Shape shape = add_output_shape(shapes[0], shapes[1]);
  GuardedTensor a = random_tensor(random, random.pick({kU8, kS8}), shapes[0]);
  GuardedTensor b = random_tensor(random, random.pick({kU8, kS8}), shapes[1]);
  GuardedTensor output(random.pick({kU8, kS8}), shape);
  const RandomQuantization qa(random, a, -1, 0.02);
  const RandomQuantization qb(random, b, -1, 0.03);
  const RandomQuantization q(random, output, -1, 0.05);
  expect_everywhere(
      a, output,
      [&](std::int64_t i) {
        const double x = (a.at(source_index(i, shape, shapes[0])) - qa.zero_point(0)) * qa.scale(0);
        const double y = (b.at(source_index(i, shape, shapes[1])) - qb.zero_point(0)) * qb.scale(0);
        return Allowed::code(x * y / q.scale(0), 512 * kFloatError, q.zero_point(0),
                             output.view.type);
      },
      [&](const Context& context, const auto& in) { multiply(context, in, b.view, output.view); });
}

void check_lookup(const Layout& layout, Random& random) {
  const GuardedTensor input = random_tensor(random, random.pick({kU8, kS8}), layout.shape);
  const GuardedTensor table = random_tensor(random, random.pick({kU8, kS8}), {256});
  const GuardedTensor output(table.view.type, layout.shape);
  expect_everywhere(
      input, output,
      [&](std::int64_t i) {
        return table.at(static_cast<std::int64_t>(input.at(i) - lowest(input.view.type)));
      },
      [&](const Context& context, const auto& in) {
        lookup(context, in, table.view, output.view);
      });
}

void check_add_of(const Shape& a_shape, const Shape& b_shape, Random& random) {
  const Shape shape = add_output_shape(a_shape, b_shape);
  GuardedTensor a = random_tensor(random, random.pick({kU8, kS8}), a_shape);
  GuardedTensor b = random_tensor(random, random.pick({kU8, kS8}), b_shape);
  GuardedTensor output(random.pick({kU8, kS8}), shape);
  const RandomQuantization qa(random, a, -1, 0.02);
  const RandomQuantization qb(random, b, -1, 0.02);
  const RandomQuantization q(random, output, -1, 0.05);
  const Activation activation =
      random.pick({Activation::none(), Activation::relu6(), Activation::clip(-1, 0.7F)});
  expect_everywhere(
      a, output,
      [&](std::int64_t i) {
        const double x = a.at(source_index(i, shape, a_shape)) - qa.zero_point(0);
        const double y = b.at(source_index(i, shape, b_shape)) - qb.zero_point(0);
        const double sum =
            std::clamp<double>(x * qa.scale(0) + y * qb.scale(0), activation.low, activation.high);
        return Allowed::code(sum / q.scale(0), 800 * kFloatError, q.zero_point(0),
                             output.view.type);
      },
      [&](const Context& context, const auto& in) {
        add(context, in, b.view, output.view, {activation});
      });
}

void check_concat(const Layout& layout, Random& random) {
  if (layout.shape.rank() == 0 || layout.shape[std::max(layout.axis, 0)] == 0) return;
  const int axis = std::max(layout.axis, 0);
  const DataType type = layout.shape.elements() > 250'000 ? kS32 : random.pick({kU8, kS8, kF32});
  std::vector<std::int64_t> sizes;
  for (std::int64_t left = layout.shape[axis]; left > 0; left -= sizes.back()) {
    sizes.push_back(random.integer(0, left));
  }
  check_concat_of({layout.shape, axis}, type, sizes, random);
}

void check_concat_of(const Layout& layout, DataType type, const std::vector<std::int64_t>& sizes,
                     Random& random) {
  const int axis = layout.axis;
  GuardedTensor output(type, layout.shape);
  const RandomQuantization q(random, output, -1, unit_scale(type));
  std::deque<GuardedTensor> inputs;
  std::vector<ConstTensorView> views;
  for (const std::int64_t size : sizes) {
    Shape shape = layout.shape;
    shape[axis] = size;
    const bool copied = random.one_in(2);
    const DataType from = copied ? type : random.pick({kU8, kS8, kS32, kF32});
    GuardedTensor& input = inputs.emplace_back(random_tensor(random, from, shape));
    const RandomQuantization own(random, input, -1, unit_scale(from));
    if (copied) input.view.quantization = output.view.quantization;
    views.push_back(input.view);
  }
  ASSERT_EQ(concat_output_shape(views, axis - layout.shape.rank()), layout.shape);

  std::int64_t rows = 1;
  for (int i = 0; i < axis; ++i) rows *= layout.shape[i];
  std::vector<Allowed> expected;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const GuardedTensor& input : inputs) {
      const Quantization p = input.view.type == kF32 ? Quantization() : input.view.quantization;
      for (std::int64_t i = row * input.size() / rows; i < (row + 1) * input.size() / rows; ++i) {
        const double real = (input.at(i) - p.zero_point) * p.scale;
        const double steps = real / q.scale(0);
        const double error = input.view.type == kF32 || type != kS32 ? kFloatError : 0x1p-50;
        expected.push_back(
            type == kF32 ? Allowed(static_cast<float>(real))
                         : Allowed::code(steps, std::abs(steps) * error, q.zero_point(0), type));
      }
    }
  }
  expect_everywhere(
      output, [&](std::int64_t i) { return expected[i]; },
      [&](const Context& context) { concat(context, views, axis, output.view); });
}

}  // namespace qfuse::test
