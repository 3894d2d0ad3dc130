#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tests/floats/checks.h"

namespace qfuse::test {
namespace {

/// Random arguments of a norm, and what plain loops make of them.
struct NormCase {
  NormCase(Trial& trial, const Shape& shape)
      : length(last_size(shape)),
        centers(trial.random.one_in(2)),
        input(trial.filled(trial.any_type(), shape, 10)),
        residual(trial.perhaps(shape, 10)),
        input_bias(trial.perhaps({length}, 3)),
        weight(trial.perhaps({length}, 2)),
        bias(trial.perhaps({length}, 1)),
        options{view_of(weight), view_of(bias), trial.random.pick({1e-5F, 0.5F}), view_of(residual),
                view_of(input_bias)},
        sums(values_of(input)) {
    const Doubles added = values_of(residual, input.size(), 0);
    const Doubles shifts = values_of(input_bias, length, 0);
    const Doubles weights = values_of(weight, length, 1);
    const Doubles biases = values_of(bias, length, 0);
    for (std::int64_t i = 0; i < input.size(); ++i) sums[i] += added[i] + shifts[i % length];
    for (std::int64_t first = 0; first < input.size(); first += length) {
      const auto row = std::span(sums).subspan(first, length);
      double mean = 0;
      double variance = 0;
      for (const double x : row) mean += centers ? x / static_cast<double>(length) : 0;
      for (const double x : row) variance += (x - mean) * (x - mean) / static_cast<double>(length);
      const double deviation = std::sqrt(variance + options.epsilon);
      for (std::int64_t i = 0; i < length; ++i) {
        results.push_back((row[i] - mean) / deviation * weights[i] + biases[i]);
        tolerances.push_back(kErrorOfSum * 4 / deviation + 1e-6 * (1 + std::abs(results.back())));
      }
    }
  }

  [[nodiscard]] Quantization run(const Context& context, const TensorView& output) const {
    return (centers ? layer_norm : rms_norm)(context, input.view, output, options);
  }

  static constexpr double kErrorOfSum = 4e-6;

  std::int64_t length;
  bool centers;
  GuardedTensor input;
  std::optional<GuardedTensor> residual, input_bias, weight, bias;
  NormOptions options;
  Doubles sums, results, tolerances;
};

TEST(Norm, MatchesPlainLoops) {
  for_each_trial(150, [](Trial& trial) {
    const Shape shape = trial.rows();
    NormCase norm(trial, shape);
    const GuardedTensor output =
        trial.random.one_in(4) ? norm.input : trial.blank(trial.any_type(), shape, 3);
    std::optional<GuardedTensor> sum;
    if (trial.random.one_in(2)) {
      sum = norm.residual && trial.random.one_in(2) ? *norm.residual
                                                    : trial.blank(trial.any_type(), shape, 20);
    }
    const std::optional<GuardedTensor> copy = trial.perhaps(shape, 3);
    norm.options.sum = view_of(sum);
    norm.options.copy = view_of(copy);
    EXPECT_EQ(norm.run(trial.context, output.view).scale, output.view.quantization.scale);
    trial.expect(output, norm.results, norm.tolerances);
    if (copy) trial.expect(*copy, norm.results, norm.tolerances);
    if (sum) trial.expect(*sum, norm.sums, Doubles(sum->size(), NormCase::kErrorOfSum));
  });
}

TEST(Norm, QuantizesItsOutputAsQuantizeDynamicDoes) {
  for_each_trial(100, [](Trial& trial) {
    const Shape shape = trial.rows();
    NormCase norm(trial, shape);
    const GuardedTensor floats(DataType::kFloat32, shape);
    (void)norm.run(trial.context, floats.view);
    using enum Granularity;
    const DynamicOptions how{trial.random.pick({kPerTensor, kPerRow, kPerBlock}),
                             trial.random.one_in(2)};
    const DataType type = trial.random.pick({DataType::kUInt8, DataType::kInt8});
    const std::size_t count = scale_count(shape, how.granularity);
    const std::size_t points = how.symmetric && trial.random.one_in(2) ? 0 : count;
    std::array scales{std::vector<float>(count, -1), std::vector<float>(count, -2)};
    std::array zeros{std::vector<std::int32_t>(points, 999),
                     std::vector<std::int32_t>(points, 888)};
    const GuardedTensor expected(type, shape);
    const Quantization wanted =
        quantize_dynamic(trial.context, floats.view, expected.view, scales[0], zeros[0], how);

    const GuardedTensor output = trial.blank(type, shape, 1);
    const std::optional<GuardedTensor> copy =
        trial.random.one_in(4) ? norm.input : trial.perhaps(shape, 3);
    norm.options.copy = view_of(copy);
    norm.options.dynamic = how;
    norm.options.scales = scales[1];
    norm.options.zero_points = zeros[1];
    const Quantization used = norm.run(trial.context, output.view);
    EXPECT_EQ(scales[0], scales[1]);
    EXPECT_EQ(zeros[0], zeros[1]);
    EXPECT_EQ(std::tuple(used.scale, used.zero_point, used.axis, used.scales.size()),
              std::tuple(wanted.scale, wanted.zero_point, wanted.axis, wanted.scales.size()));
    for (std::int64_t i = 0; i < output.size(); ++i) ASSERT_EQ(output.at(i), expected.at(i)) << i;
    EXPECT_TRUE(output.gaps_untouched());
    if (copy) trial.expect(*copy, norm.results, norm.tolerances);
  });
}

TEST(Norm, KeepsItsAccuracyAtTheEndsOfFloat32) {
  const Context context;
  for (const float size : {1e-30F, 1e-20F, 1e19F, 3e38F}) {
    std::array<float, 4> row{size, size, -size, -size};
    layer_norm(context, view(row.data(), {4}), view(row.data(), {4}), {.epsilon = 0});
    for (int i = 0; i < 4; ++i) EXPECT_FLOAT_EQ(row[i], i < 2 ? 1 : -1) << size;
  }
  // The mean of the squares less the square of the mean would leave nothing of this.
  std::array<float, 2> close{10'001, 9'999};
  layer_norm(context, view(close.data(), {2}), view(close.data(), {2}), {.epsilon = 0});
  EXPECT_EQ(close, (std::array<float, 2>{1, -1}));
  // No float32 is near the mean of these.
  std::array<float, 2> neighbours{0x1p23F, 0x1p23F + 1};
  layer_norm(context, view(neighbours.data(), {2}), view(neighbours.data(), {2}), {.epsilon = 0});
  EXPECT_EQ(neighbours, (std::array<float, 2>{-1, 1}));
}

TEST(Norm, ANanStaysInItsRow) {
  const std::array<float, 4> input{std::numeric_limits<float>::quiet_NaN(), 1, 3, -3};
  std::array<float, 4> floats{};
  std::array<std::int8_t, 4> bytes{};
  std::array<float, 2> scales{};
  NormOptions options{.epsilon = 0,
                      .dynamic = DynamicOptions{.symmetric = true},
                      .scales = scales,
                      .copy = view(floats.data(), {2, 2})};
  rms_norm(Context(), view(input.data(), {2, 2}), view(bytes.data(), {2, 2}), options);
  EXPECT_TRUE(std::isnan(floats[1]) && std::isnan(scales[0]));
  EXPECT_FLOAT_EQ(floats[3], -1);
  EXPECT_EQ(bytes, (std::array<std::int8_t, 4>{0, 0, 127, -127}));
  options.dynamic->granularity = Granularity::kPerTensor;
  options.scales = options.scales.first(1);
  EXPECT_TRUE(std::isnan(
      rms_norm(Context(), view(input.data(), {2, 2}), view(bytes.data(), {2, 2}), options).scale));
}

}  // namespace
}  // namespace qfuse::test
