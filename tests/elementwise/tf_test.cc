#include "qfuse/tf.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "lib/tensor/range_math.h"
#include "tests/elementwise/cases.h"

// The references here are the formulas of docs/reference/tensorflow.md, step by step.

namespace qfuse::test {
namespace {

using tf::QuantizeMode;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::int64_t kLarge = 30'000;

float float_at(const GuardedTensor& tensor, std::int64_t i) {
  return static_cast<float>(tensor.at(i));
}

// A range per channel. A third are symmetric, which puts zero on a tie.
struct Ranges {
  Ranges(Random& random, const Shape& shape) : mins(kF32, shape), maxes(kF32, shape) {
    for (std::int64_t c = 0; c < mins.size(); ++c) {
      const double low = random.real(-8, 1);
      mins.set(c, low);
      maxes.set(c, low < 0 && random.one_in(3) ? -low : low + random.real(0.1, 12));
    }
  }
  [[nodiscard]] float lo(std::int64_t c = 0) const { return float_at(mins, c); }
  [[nodiscard]] float hi(std::int64_t c = 0) const { return float_at(maxes, c); }
  [[nodiscard]] double mag(std::int64_t c = 0) const { return std::max(-lo(c), hi(c)); }

  GuardedTensor mins;
  GuardedTensor maxes;
};

struct Uniform {
  Uniform(Random& random, const Layout& layout, DataType type, double scale)
      : scales(kF32, layout.parameter_shape()),
        zero_points(kS32, layout.parameter_shape()),
        given{.scales = scales.view,
              .zero_points = zero_points.view,
              .quantization_axis = layout.axis,
              .quantization_min_val = static_cast<std::int64_t>(lowest(type)) + 3,
              .quantization_max_val = static_cast<std::int64_t>(highest(type)) - 1},
        layout_(layout) {
    scales.fill(random, scale / 2, scale * 2);
    zero_points.fill(random, lowest(type), highest(type));
  }
  [[nodiscard]] float scale(std::int64_t i) const {
    return float_at(scales, layout_.channel_of(i));
  }
  [[nodiscard]] double zero(std::int64_t i) const { return zero_points.at(layout_.channel_of(i)); }
  [[nodiscard]] double clamp(double code) const {
    return std::clamp(code, static_cast<double>(given.quantization_min_val.value_or(0)),
                      static_cast<double>(given.quantization_max_val.value_or(0)));
  }

  GuardedTensor scales;
  GuardedTensor zero_points;
  tf::UniformQuantization given;

 private:
  Layout layout_;
};

TEST(RangeMath, TheLastBitDecidesTheCodeOfZero) {
  EXPECT_EQ(detail::snapped_code(0, {-10, 10}, kU8), 128);
  EXPECT_EQ(detail::snapped_code(0, {-25, 25}, kU8), 127);
  EXPECT_EQ(detail::snapped_code(0, {-10, 10}, kS32), 0);
  EXPECT_EQ(detail::snapped_code(0, {-8.3F, 8.3F}, kS32), -1);
  EXPECT_EQ(detail::snapped_code(0, {-10, 10}, kS8), 0);
}

TEST(RangeMath, DegenerateRangesGiveFiniteResults) {
  EXPECT_EQ(detail::snapped_code(kInfinity, {2, 2}, kS8), -128);
  EXPECT_EQ(detail::snapped_code(kInfinity, {-3e38F, 3e38F}, kU8), 255);
  EXPECT_EQ(detail::snapped_code(1e-44F, {0, 1e-44F}, kU8), 255);
  EXPECT_EQ(detail::snapped_value(12345, {3, 3}), 3);
  EXPECT_EQ(detail::code_of(0, 0, 7, kU8), 7);
  EXPECT_EQ(detail::code_of(1, -0.F, 7, kU8), 255);
  EXPECT_EQ(detail::code_of(-1e30F, 1e-30F, 7, kS32), lowest(kS32));
  EXPECT_EQ(detail::min_first_dequantizer({3, 3}, kU8).offset, 3);
  EXPECT_EQ(detail::min_first_quantizer({-1e-44F, 0}, kS8).offset, 127);
  EXPECT_EQ(detail::scaled_factor({0, 0}, kS8, false), std::numeric_limits<float>::max());
  EXPECT_EQ(detail::covering({0, 0}, kU8, false).scale, 1);
  EXPECT_EQ(detail::covering({0, 1e-44F}, kU8, false).scale, std::numeric_limits<float>::min());
  EXPECT_FLOAT_EQ(detail::covering({-3e38F, 3e38F}, kU8, false).scale, 3e38F / 127.5F);
}

TEST(RangeMath, WorkedValues) {
  EXPECT_EQ(detail::magnitude(-3, 2), 3);
  EXPECT_EQ(detail::code_of(2.5, 1, 1, kU8), 3);
  EXPECT_EQ(detail::code_of(-3.5, 1, 0, kS8), -4);
  EXPECT_EQ(detail::widened({2, 4}, 0.01F), (Range{0, 4}));
  EXPECT_EQ(detail::widened({0, 0}, 0.25), (Range{0, 0.25}));
  EXPECT_EQ(detail::widened({-8, -7}, 2), (Range{-8, 8}));
  EXPECT_EQ(detail::scaled_factor({-64, 1}, kS8, false), 2);
  EXPECT_EQ(detail::scaled_factor({-127, 1}, kS8, true), 1);
  EXPECT_EQ(detail::covering({-10, 500}, kS8, false).zero_point, -123);
  EXPECT_EQ(detail::fixed_point_ratio(1, 3), std::ldexp(1431655765, -32));
}

TEST(TfRelu, ClampsToSnappedCodes) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const DataType type = random.pick({kU8, kS8, kS32});
    const GuardedTensor input = random_tensor(random, type, layout.shape);
    const GuardedTensor output(type, layout.shape);
    const Ranges r(random, {});
    const float cap = random.pick({6.F, kInfinity, 0.375F, 2.5F, -1.F});
    const double n = highest(type) - lowest(type) + 1;
    const double k = n / ((r.hi() - r.lo()) * (n / (n - 1)));
    const auto code = [&](double v) {
      return saturated(std::round(v * k) - std::round(r.lo() * k) + lowest(type), type);
    };
    expect_everywhere(
        input, output, [&](auto i) { return std::min(std::max(input.at(i), code(0)), code(cap)); },
        [&](const Context& context, const auto& in) {
          const Range range =
              cap == 6 ? tf::quantized_relu6(context, in, r.lo(), r.hi(), output.view)
              : cap == kInfinity
                  ? tf::quantized_relu(context, in, r.lo(), r.hi(), output.view)
                  : tf::quantized_relu_x(context, in, cap, r.lo(), r.hi(), output.view);
          EXPECT_EQ(range, (Range{r.lo(), r.hi()}));
        });
  });
}

TEST(TfClip, TakesBoundsOfTheOperandsType) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const DataType type = random.pick({kU8, kS8, kS32});
    const GuardedTensor input = random_tensor(random, type, layout.shape);
    const GuardedTensor min = random_tensor(random, type, layout.parameter_shape());
    const GuardedTensor max = random_tensor(random, type, layout.parameter_shape());
    const GuardedTensor output(type, layout.shape);
    const Uniform q(random, layout, type, 1);
    expect_everywhere(
        input, output,
        [&](std::int64_t i) {
          const std::int64_t c = layout.channel_of(i);
          return std::min(std::max(input.at(i), min.at(c)), max.at(c));
        },
        [&](const Context& context, const auto& in) {
          tf::uniform_quantized_clip_by_value(context, in, min.view, max.view, q.given,
                                              output.view);
        });
  });
}

TEST(TfPerChannel, FindsTheRangeAndRequantizesToIt) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    if (layout.shape.elements() == 0) return;
    const std::int64_t channels = layout.channels();
    const GuardedTensor input(kS32, {1, 1, layout.shape.elements() / channels, channels});
    input.fill(random, random.pick({0., -1., -1e9, lowest(kS32)}), random.real(1, 2e9));
    const Ranges r(random, {channels});
    const auto real = [&](std::int64_t i) { return input.at(i) * r.mag(i % channels) / 0x1p31; };
    double peak = std::numeric_limits<float>::min();
    bool negative = false;
    for (std::int64_t i = 0; i < input.size(); ++i) {
      peak = std::max(peak, std::abs(real(i)));
      negative = negative || input.at(i) < 0;
    }
    const float cap = random.pick({kInfinity, 2.F});
    const float max = std::min(static_cast<float>(peak), cap);
    const Range range{negative ? -max : 0, max};
    const GuardedTensor output(negative ? kS8 : kU8, input.view.shape);
    expect_everywhere(
        output,
        [&](std::int64_t i) {
          return Allowed::code(real(i) * highest(output.view.type) / max, 1e-4, 0,
                               output.view.type);
        },
        [&](const Context& context) {
          EXPECT_EQ(tf::requantization_range_per_channel(context, input.view, r.mins.view,
                                                         r.maxes.view, cap),
                    range);
          tf::requantize_per_channel(context, input.view, r.mins.view, r.maxes.view, range.min,
                                     range.max, output.view);
        });
  });
}

TEST(TfRequantize, FollowsEachTypesFormula) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const GuardedTensor input = random_tensor(random, kS32, layout.shape);
    const GuardedTensor output(random.pick({kU8, kS8}), layout.shape);
    const Ranges from(random, {});
    const Ranges to(random, {});
    const float lo = std::min(to.lo(), 0.F);
    const float k = 255 / (to.hi() - lo);
    const double min = from.lo();
    const double max = from.hi();
    expect_everywhere(
        output,
        [&](std::int64_t i) {
          const double v = (min + max) / 2 + input.at(i) * (max - min) / 0x1p32;
          return output.view.type == kU8
                     ? Allowed::code((v - lo) * 255 / (double{to.hi()} - lo), 1e-9, 0, kU8)
                     : Allowed::code(v * k, 1e-9, -std::round(lo * k) - 128, kS8);
        },
        [&](const Context& context) {
          tf::requantize(context, input.view, from.lo(), from.hi(), lo, to.hi(), output.view);
        });
  });
}

// Returns the code, and sets the range that is reported.
double quantize_v2_code(float x, Range& range, const tf::QuantizeAttributes& attributes,
                        DataType type) {
  const float lo = std::min(range.min, 0.F);
  const float least = std::max({1.F, -range.min, range.max}) * attributes.ensure_minimum_range;
  const float hi = std::max({range.max, lo + least, 0.F});
  range = {lo, hi};
  float k = 255 / (hi - lo);
  if (attributes.mode == QuantizeMode::kMinCombined) {
    const float t = (std::clamp(x, lo, hi) - lo) * k;
    return type == kU8 ? std::floor(t + 0.5F) : std::round(t - 128);
  }
  if (attributes.mode == QuantizeMode::kMinFirst) {
    return saturated(std::round(x * k) - std::round(lo * k) + lowest(type), type);
  }
  const auto first = static_cast<float>(lowest(type) + (attributes.narrow_range ? 1 : 0));
  const auto last = static_cast<float>(highest(type));
  k = std::numeric_limits<float>::max();
  if (first * lo > 0) k = first / lo;
  if (hi > 0) k = std::min(k, last / hi);
  range = {first / k, last / k};
  const float t = std::clamp(x, range.min, range.max) * k;
  return attributes.round_mode == tf::RoundMode::kHalfToEven ? std::nearbyint(t) : std::round(t);
}

TEST(TfQuantizeV2, IsBitExactInEachMode) {
  for (const auto mode :
       {QuantizeMode::kMinCombined, QuantizeMode::kMinFirst, QuantizeMode::kScaled}) {
    for_each_layout(kLarge, [mode](Layout layout, Random& random) {
      if (mode == QuantizeMode::kMinFirst) layout.axis = -1;
      const bool even = mode == QuantizeMode::kScaled && random.one_in(2);
      const tf::QuantizeAttributes attributes{
          mode, even ? tf::RoundMode::kHalfToEven : tf::RoundMode::kHalfAwayFromZero,
          random.one_in(2), layout.axis, random.pick({0.01F, 1.5F})};
      const GuardedTensor input = random_tensor(random, kF32, layout.shape, 9);
      const GuardedTensor output(random.pick({kU8, kS8}), layout.shape);
      const Ranges r(random, layout.parameter_shape());
      if (random.one_in(2)) {
        // Steps of 1/16, and values on ties or just beside them.
        r.mins.fill(random, -8, -8);
        r.maxes.fill(random, 127. / 16, 127. / 16);
        for (std::int64_t i = 0; i < input.size(); ++i) {
          const float tie = static_cast<float>(random.integer(-9, 9)) / 32;
          input.set(i, std::nextafter(tie, random.pick({tie, -9.F, 9.F})));
        }
      }
      std::vector<float> mins(layout.channels());
      std::vector<float> maxes(layout.channels());
      expect_everywhere(
          output,
          [&](std::int64_t i) {
            const std::int64_t c = layout.channel_of(i);
            Range range{r.lo(c), r.hi(c)};
            const double code =
                quantize_v2_code(float_at(input, i), range, attributes, output.view.type);
            return range == Range{mins[c], maxes[c]} ? code : -1000;
          },
          [&](const Context& context) {
            tf::quantize_v2(context, input.view, r.mins.view, r.maxes.view, attributes,
                            {output.view, mins, maxes});
          });
    });
  }
}

TEST(TfDequantize, FollowsEachMode) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const DataType type = random.pick({kU8, kS8, kS32});
    const QuantizeMode mode =
        layout.axis < 0 && !random.one_in(3)
            ? QuantizeMode::kMinFirst
            : random.pick({QuantizeMode::kMinCombined, QuantizeMode::kScaled});
    const bool narrow = random.one_in(2);
    const GuardedTensor input = random_tensor(random, type, layout.shape);
    const GuardedTensor output(kF32, layout.shape);
    const Ranges r(random, layout.parameter_shape());
    expect_everywhere(
        input, output,
        [&](std::int64_t i) {
          const std::int64_t c = layout.channel_of(i);
          const double above = input.at(i) - lowest(type);
          const auto s = static_cast<float>((r.hi(c) - r.lo(c)) / (highest(type) - lowest(type)));
          double value = r.lo(c) + above * s;
          if (mode == QuantizeMode::kMinFirst) value = (above + std::round(r.lo(c) / s)) * s;
          if (mode == QuantizeMode::kScaled) {
            const double up = r.hi(c) / highest(type);
            const double down = type == kU8 ? up : r.lo(c) / (lowest(type) + (narrow ? 1 : 0));
            value = input.at(i) * std::max(up, down);
          }
          return Allowed::near(value, r.mag(c) * 0x1p-21);
        },
        [&](const Context& context, const auto& in) {
          tf::dequantize(context, in, r.mins.view, r.maxes.view, {mode, narrow, layout.axis},
                         output.view);
        });
  });
}

TEST(TfUniform, QuantizesInFloat32WithTiesUp) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const DataType type = random.pick({kU8, kS8, kS32});
    const GuardedTensor input = random_tensor(random, kF32, layout.shape, random.pick({3., 4e7}));
    const GuardedTensor output(type, layout.shape);
    const Uniform q(random, layout, type, 1. / 64);
    expect_everywhere(
        input, output,
        [&](auto i) {
          return q.clamp(std::floor(float_at(input, i) * (1 / q.scale(i)) + 0.5F) + q.zero(i));
        },
        [&](const Context& context, const auto& in) {
          tf::uniform_quantize(context, in, q.given, output.view);
        });
    const GuardedTensor back(kF32, layout.shape);
    expect_everywhere(
        back, [&](auto i) { return static_cast<float>((output.at(i) - q.zero(i)) * q.scale(i)); },
        [&](const Context& context) {
          tf::uniform_dequantize(context, output.view, q.given, back.view);
        });
  });
}

// `floor(difference * m / 2^(31 - e) + 1/2)` in integers.
double fixed_point(double difference, float input_scale, float output_scale) {
  int e = 0;
  const double f = std::frexp(double{input_scale} / output_scale, &e);
  const std::int64_t product = static_cast<std::int64_t>(difference) * std::llround(f * 0x1p31);
  return static_cast<double>(((product >> (30 - e)) + 1) >> 1);
}

TEST(TfUniform, RequantizesAsIntegersWould) {
  for_each_layout(kLarge, [](const Layout& layout, Random& random) {
    const DataType from = random.pick({kU8, kS8, kS32});
    const DataType to = random.pick({kU8, kS8, kS32});
    const GuardedTensor input = random_tensor(random, from, layout.shape);
    const GuardedTensor output(to, layout.shape);
    const Uniform p(random, random.one_in(3) ? Layout{layout.shape} : layout, from,
                    1 / highest(from));
    const Uniform q(random, random.one_in(3) ? Layout{layout.shape} : layout, to, 1 / highest(to));
    expect_everywhere(
        input, output,
        [&](auto i) {
          return q.clamp(fixed_point(input.at(i) - p.zero(i), p.scale(i), q.scale(i)) + q.zero(i));
        },
        [&](const Context& context, const auto& in) {
          tf::uniform_requantize(context, in, p.given, q.given, output.view);
        });
  });
}

TEST(TfUniform, TellsATieFromWhatFloat64RoundsToOne) {
  // With m = 1431655765 = (2^32 - 1) / 3, these products lie 2^-32 to either side of a tie.
  const std::array<std::int32_t, 2> codes = {2147483645, -2147483645};
  const std::int32_t zero = 0;
  const GuardedTensor output(kS32, {2});
  ASSERT_NE(fixed_point(codes[1], 1, 3), std::floor(codes[1] * std::ldexp(1431655765, -32) + 0.5));
  expect_everywhere(
      output, [&](std::int64_t i) { return fixed_point(codes.at(i), 1, 3); },
      [&](const Context& context) {
        tf::uniform_requantize(context, view(codes.data(), {2}), {1.F, view(&zero, {})},
                               {3.F, view(&zero, {})}, output.view);
      });
}

TEST(TfConcat, KeepsEachInputsRange) {
  Random random(1);
  for (int round = 0; round < 60; ++round) {
    const DataType type = random.pick({kU8, kS8, kS32});
    const std::int64_t width = random.integer(1, 70);
    const Ranges r(random, {3});
    if (random.one_in(4)) r.maxes.set(2, r.lo(2));
    const std::array inputs = {random_tensor(random, type, {9, width}), GuardedTensor(type, {9, 0}),
                               random_tensor(random, type, {9, width})};
    const std::array<ConstTensorView, 3> values = {inputs[0].view, inputs[1].view, inputs[2].view};
    const std::array<tf::Floats, 3> mins = {r.lo(0), r.lo(1), r.lo(2)};
    const std::array<tf::Floats, 3> maxes = {r.hi(0), r.hi(1), r.hi(2)};
    Range all{std::min({0.F, r.lo(0), r.lo(1), r.lo(2)}), std::max({r.hi(0), r.hi(1), r.hi(2)})};
    if (type == kS32) all = {std::min(all.min, -all.max), std::max(-all.min, all.max)};
    const GuardedTensor output(type, tf::concat_output_shape(1, values));
    expect_everywhere(
        output,
        [&](std::int64_t i) {
          const std::int64_t c = i / width % 2 * 2;
          const double code = inputs.at(c).at(i / width / 2 * width + i % width);
          if (Range{r.lo(c), r.hi(c)} == all) return Allowed(code);
          const auto s = static_cast<float>((r.hi(c) - r.lo(c)) / (highest(type) - lowest(type)));
          const double v = s == 0 ? r.lo(c) : (code - lowest(type) + std::round(r.lo(c) / s)) * s;
          if (type == kS32) return Allowed::code(v * 0x1p31 / all.max, 1e-3, 0, type);
          const float k = 255 / (all.max - all.min);
          return Allowed::code(v * k, 1e-3, lowest(type) - std::round(all.min * k), type);
        },
        [&](const Context& context) {
          EXPECT_EQ(tf::quantized_concat(context, 1, values, mins, maxes, output.view), all);
        });
  }
}

}  // namespace
}  // namespace qfuse::test
