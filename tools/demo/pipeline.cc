#include "tools/demo/pipeline.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "qfuse/tf.h"

namespace qfuse::demo {
namespace {

using Visit = std::function<void(const Stage&)>;
using Codes = std::vector<std::uint8_t>;
using Sums = std::vector<std::int32_t>;
using Reals = std::vector<float>;

constexpr std::int64_t kSize = 56;
constexpr std::int64_t kPixels = kSize * kSize;
constexpr std::int64_t kChannels = 144;
constexpr std::int64_t kProjected = 24;
constexpr float kInputMax = 6;
constexpr float kActivationMax = 10;

Shape image(std::int64_t channels) { return {1, kSize, kSize, channels}; }

/// Uniform from `low` to `high`, and the same in every run.
template <typename T>
std::vector<T> random_values(std::int64_t count, double low, double high) {
  std::mt19937 generator(static_cast<unsigned>(count));
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<T> values(count);
  for (T& value : values) {
    value =
        static_cast<T>(std::is_integral_v<T> ? std::round(uniform(generator)) : uniform(generator));
  }
  return values;
}

Reals times(Reals values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

template <typename T, typename Reference>
double largest_error(const std::vector<T>& actual, Reference reference) {
  double largest = 0;
  for (std::int64_t i = 0; i < std::ssize(actual); ++i) {
    const double error = std::abs(static_cast<double>(actual[i]) - reference(i));
    if (std::isnan(error)) return error;
    largest = std::max(largest, error);
  }
  return largest;
}

Codes depthwise(const Context& context, const Visit& visit, const Codes& input) {
  const auto filter = random_values<std::int8_t>(9 * kChannels, -128, 127);
  const Reals bias = random_values<float>(kChannels, 0, 4);
  const Reals max_filter = random_values<float>(kChannels, 0.2, 0.8);
  const Reals min_filter = times(max_filter, -1);
  const tf::PreparedConv op(context, tf::ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize,
                            {.filter = view(filter.data(), {3, 3, kChannels, 1}),
                             .bias = view(bias.data(), {kChannels}),
                             .min_filter = min_filter,
                             .max_filter = max_filter},
                            {.padding = tf::Padding::kSame});
  Codes output(input.size());
  const auto run = [&] {
    op.run({.input = view(input.data(), image(kChannels)),
            .min_input = 0.0F,
            .max_input = kInputMax,
            .min_freezed_output = 0.0F,
            .max_freezed_output = kActivationMax},
           {.output = view(output.data(), image(kChannels))});
  };
  const auto reference = [&](std::int64_t i) {
    const std::int64_t c = i % kChannels;
    double sum = 0;
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      const std::int64_t y = i / kChannels / kSize + tap / 3 - 1;
      const std::int64_t x = i / kChannels % kSize + tap % 3 - 1;
      if (y < 0 || y >= kSize || x < 0 || x >= kSize) continue;
      sum += input[(y * kSize + x) * kChannels + c] * filter[tap * kChannels + c];
    }
    const double real = sum * kInputMax / 255 * max_filter[c] / 127 + bias[c];
    return std::clamp(std::nearbyint(real * 255 / kActivationMax), 0.0, 255.0);
  };
  visit({"QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize", "3x3 over 56x56x144", run,
         [&] { return largest_error(output, reference); }, "codes", 1});
  return output;
}

Codes relu_x(const Context& context, const Visit& visit, const Codes& input) {
  constexpr float kCap = 6;
  Codes output(input.size());
  const auto run = [&] {
    tf::quantized_relu_x(context, view(input.data(), image(kChannels)), kCap, 0.0F, kActivationMax,
                         view(output.data(), image(kChannels)));
  };
  const auto reference = [&](std::int64_t i) {
    return std::min<double>(input[i], std::round(kCap * 255.0 / kActivationMax));
  };
  visit({"QuantizedReluX", "56x56x144", run, [&] { return largest_error(output, reference); },
         "codes", 0});
  return output;
}

Reals project(const Context& context, const Visit& visit, const Codes& input) {
  constexpr float kWeightMax = 0.125;
  const auto weights = random_values<std::int8_t>(kChannels * kProjected, -128, 127);
  const Reals bias = random_values<float>(kProjected, -1, 1);
  const tf::PreparedMatMul op(context, tf::MatMulOp::kWithBiasAndDequantize,
                              {.b = view(weights.data(), {kChannels, kProjected}),
                               .bias = view(bias.data(), {kProjected}),
                               .min_b = -kWeightMax,
                               .max_b = kWeightMax});
  Reals output(kPixels * kProjected);
  const auto run = [&] {
    op.run({.a = view(input.data(), {kPixels, kChannels}), .min_a = 0.0F, .max_a = kActivationMax},
           view(output.data(), {kPixels, kProjected}));
  };
  const auto reference = [&](std::int64_t i) {
    const std::int64_t column = i % kProjected;
    double sum = 0;
    for (std::int64_t k = 0; k < kChannels; ++k) {
      sum += input[i / kProjected * kChannels + k] * weights[k * kProjected + column];
    }
    return sum * kActivationMax / 255 * kWeightMax / 127 + bias[column];
  };
  // Float32 rounding of values up to 16. A sum that is off by one is off by 4e-5.
  visit({"QuantizedMatMulWithBiasAndDequantize", "3136x144 by 144x24", run,
         [&] { return largest_error(output, reference); }, "absolute", 1e-5});
  return output;
}

/// Quantizes to qint32 by `scales`, and clips each channel to about -6..6.
Sums clip(const Context& context, const Visit& visit, const Reals& input, const Reals& scales) {
  const Sums zero_points(kProjected);
  const tf::UniformQuantization per_channel{.scales = scales,
                                            .zero_points = view(zero_points.data(), {kProjected}),
                                            .quantization_axis = 3};
  Sums operand(input.size());
  tf::uniform_quantize(context, view(input.data(), image(kProjected)), per_channel,
                       view(operand.data(), image(kProjected)));
  Sums mins;
  Sums maxes;
  for (const float scale : scales) {
    maxes.push_back(static_cast<std::int32_t>(6 / scale) - 1);
    mins.push_back(-maxes.back());
  }
  Sums output(input.size());
  const auto run = [&] {
    tf::uniform_quantized_clip_by_value(
        context, view(operand.data(), image(kProjected)), view(mins.data(), {kProjected}),
        view(maxes.data(), {kProjected}), per_channel, view(output.data(), image(kProjected)));
  };
  const auto reference = [&](std::int64_t i) {
    return std::clamp(operand[i], mins[i % kProjected], maxes[i % kProjected]);
  };
  visit({"UniformQuantizedClipByValue", "56x56x24, per channel", run,
         [&] { return largest_error(output, reference); }, "codes", 0});
  return output;
}

void find_range(const Context& context, const Visit& visit, const Sums& input,
                const Reals& scales) {
  const Reals mins = times(scales, -0x1p31F);
  const Reals maxes = times(scales, 0x1p31F);
  Range range;
  const auto run = [&] {
    range =
        tf::requantization_range_per_channel(context, view(input.data(), image(kProjected)), mins,
                                             maxes, std::numeric_limits<float>::infinity());
  };
  const auto error = [&] {
    double peak = 0;
    for (std::int64_t i = 0; i < std::ssize(input); ++i) {
      peak = std::max(peak, std::abs(static_cast<double>(input[i]) * scales[i % kProjected]));
    }
    const std::vector<double> expected = {std::ranges::min(input) < 0 ? -peak : 0, peak};
    return largest_error(Reals{range.min, range.max}, [&](std::int64_t i) { return expected[i]; });
  };
  visit({"RequantizationRangePerChannel", "56x56x24", run, error, "absolute", 1e-6});
}

}  // namespace

void for_each_stage(const Context& context, const Visit& visit) {
  const Codes input = random_values<std::uint8_t>(kPixels * kChannels, 0, 255);
  const Codes filtered = depthwise(context, visit, input);
  const Codes capped = relu_x(context, visit, filtered);
  const Reals projected = project(context, visit, capped);
  const Reals scales = random_values<float>(kProjected, 1e-8, 4e-8);
  find_range(context, visit, clip(context, visit, projected, scales), scales);
}

}  // namespace qfuse::demo
