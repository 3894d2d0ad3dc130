// Values worked out by hand, at the places where int8 arithmetic usually goes wrong.

#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "qfuse/tf.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

using Codes = std::vector<std::int32_t>;
constexpr std::int32_t kMax = std::numeric_limits<std::int32_t>::max();
constexpr std::int32_t kMin = std::numeric_limits<std::int32_t>::min();

class EachRoute : public testing::TestWithParam<Route> {
 protected:
  /// One row times `[K, N]` weights.
  template <typename Out, typename In>
  std::vector<Out> multiply(const std::vector<In>& row, const std::vector<std::int8_t>& weights,
                            const MatMulOptions& options = {}, const Quantization& input = {},
                            const Quantization& output = {}) {
    const std::int64_t depth = std::ssize(row);
    std::vector<Out> result(weights.size() / depth);
    MatMul(context_, view(weights.data(), {depth, std::ssize(result)}), options)
        .run(view(row.data(), {1, depth}, input),
             view(result.data(), {1, std::ssize(result)}, output));
    return result;
  }

  Context context_{{.threads = 1, .route = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Exactness, EachRoute,
                         testing::Values(Route::kAuto, Route::kOneDnn, Route::kOneDnnMatMul,
                                         Route::kHighway));

TEST_P(EachRoute, PairsOfProductsDoNotSaturate) {
  const std::vector<std::uint8_t> row{255, 255};
  EXPECT_EQ(multiply<std::int32_t>(row, {127, -128, 127, -128}), (Codes{64770, -65280}));
  // The largest pairs that fit 16 bits, and the first that do not.
  EXPECT_EQ(multiply<std::int32_t>(row, {64, -64, 64, -64}), (Codes{32640, -32640}));
  EXPECT_EQ(multiply<std::int32_t>(row, {64, 65}), Codes{32895});
  EXPECT_EQ(multiply<std::int32_t>(row, {-64, -65}), Codes{-32895});
}

TEST_P(EachRoute, PairsThatStraddleTwoTapsDoNotSaturate) {
  // With three channels, the last of one tap is followed by the first of the next.
  const std::vector<std::int8_t> weights{0, 0, 127, 127, 0, 0};
  const std::vector<std::uint8_t> input(13 * 3, 255);
  Codes sums(12);
  convolution(context_, view(input.data(), {1, 1, 13, 3}), view(weights.data(), {1, 2, 3, 1}),
              view(sums.data(), {1, 1, 12, 1}));
  EXPECT_EQ(sums, Codes(12, 64770));
}

TEST_P(EachRoute, TapsOfOneChannelDoNotSaturate) {
  constexpr std::int64_t kOutputs = 19;
  const std::vector<std::int8_t> weights(kOutputs * 3 * 3, 127);
  const std::vector<std::uint8_t> input(12 * 6, 255);
  Codes sums(kOutputs * 10 * 4);
  convolution(context_, view(input.data(), {1, 12, 6, 1}),
              view(weights.data(), {3, 3, 1, kOutputs}), view(sums.data(), {1, 10, 4, kOutputs}));
  EXPECT_EQ(sums, Codes(sums.size(), 9 * 255 * 127));
}

TEST_P(EachRoute, SignedInputKeepsTheWeightsLowBit) {
  EXPECT_EQ(multiply<std::int32_t>(std::vector<std::int8_t>{-128, 127}, {1, 3}), Codes{253});
}

TEST_P(EachRoute, SumsBeyondFloatPrecisionAreExact) {
  // 255 * 127 * depth is odd. The depths need 2 and 8 passes of oneDNN.
  for (const int depth : {1001, 66001}) {
    const std::vector<std::uint8_t> row(depth, 255);
    const std::vector<std::int8_t> weights(depth, 127);
    EXPECT_EQ(multiply<std::int32_t>(row, weights), Codes{255 * 127 * depth});
    EXPECT_EQ(multiply<std::int32_t>(row, weights, {}, {.zero_point = 38}),
              Codes{217 * 127 * depth});
    const std::vector<std::int8_t> signed_row(depth, -128);
    EXPECT_EQ(multiply<std::int32_t>(signed_row, weights, {}, {.zero_point = 127}),
              Codes{-255 * 127 * depth});
  }
}

TEST_P(EachRoute, Int32BiasIsExactAndSaturates) {
  const Codes bias{100'000'001, kMax - 5, kMin + 5, kMin};
  EXPECT_EQ(multiply<std::int32_t>(std::vector<std::uint8_t>{10}, {1, 1, -1, 1},
                                   {.bias = view(bias.data(), {4})}),
            (Codes{100'000'011, kMax, kMin, kMin + 10}));
  const std::vector<float> huge{1e30F, -1e30F};
  EXPECT_EQ(multiply<std::int32_t>(std::vector<std::uint8_t>{10}, {-1, 1},
                                   {.bias = view(huge.data(), {2})}),
            (Codes{kMax, kMin}));
}

TEST_P(EachRoute, TiesRoundToEven) {
  const std::vector<std::uint8_t> one{1};
  EXPECT_EQ(multiply<std::int8_t>(one, {1, 3, 5, -1, -3}, {}, {}, {.scale = 2}),
            (std::vector<std::int8_t>{0, 2, 2, 0, -2}));
  const std::vector<float> halves{0.5F, 0.5F, -0.5F, -0.5F, 1.5F};
  EXPECT_EQ(multiply<std::int32_t>(one, {2, 3, 2, 3, -4}, {.bias = view(halves.data(), {5})}),
            (Codes{2, 4, 2, 2, -2}));
}

TEST_P(EachRoute, APrunedChannelGivesItsBias) {
  const std::array<std::int8_t, 2> weights{0, 2};
  const std::array<float, 2> scales{0, 0.5F};
  const std::array<float, 2> bias{7, 1};
  const std::uint8_t input = 3;
  std::array<std::uint8_t, 2> output{};
  convolution(context_, view(&input, {1, 1, 1, 1}),
              view(weights.data(), {1, 1, 1, 2}, {.scales = scales}),
              view(output.data(), {1, 1, 1, 2}), {.bias = view(bias.data(), {2})});
  EXPECT_EQ(output, (std::array<std::uint8_t, 2>{7, 4}));
}

TEST_P(EachRoute, AVectorTimesUnsignedWeights) {
  const std::array<std::uint8_t, 2> row{255, 254};
  const std::array<std::uint8_t, 4> weights{255, 0, 255, 129};
  const Quantization centred{.zero_point = 128};
  const Codes expected{509 * 127, 254 - 255 * 128};
  Codes sums(2);
  MatMul(context_, view(weights.data(), {2, 2}, centred))
      .run(view(row.data(), {2}), view(sums.data(), {2}));
  EXPECT_EQ(std::exchange(sums, Codes(2)), expected);
  matmul(context_, view(row.data(), {2}), view(weights.data(), {2, 2}, centred),
         view(sums.data(), {2}));
  EXPECT_EQ(std::exchange(sums, Codes(2)), expected);
  convolution(context_, view(row.data(), {1, 1, 1, 2}), view(weights.data(), {1, 1, 2, 2}, centred),
              view(sums.data(), {1, 1, 1, 2}));
  EXPECT_EQ(sums, expected);
}

TEST_P(EachRoute, EmptyBatchesWork) {
  EXPECT_TRUE(Tester({.input = {0, 5, 5, 4}, .weights = {3, 3, 4, 8}}, 1).check(context_));
  EXPECT_TRUE(
      Tester({.form = Form::kMatMul, .input = {0, 4}, .weights = {4, 8}}, 1).check(context_));
  EXPECT_TRUE(
      Tester({.form = Form::kMatMul, .input = {3, 4}, .weights = {4, 0}}, 1).check(context_));
  EXPECT_TRUE(Tester({.form = Form::kOneCallMatMul, .input = {0, 3, 4}, .weights = {0, 4, 8}}, 1)
                  .check(context_));
}

TEST_P(EachRoute, TensorFlowsDefaultModeAddsTheMinimum) {
  const std::uint8_t a = 255;
  const std::int8_t b = 127;
  const float bias = 0;
  float out = 0;
  tf::quantized_matmul_with_bias_and_dequantize(context_, {view(&a, {1, 1}), -1.F, 1.F},
                                                {view(&b, {1, 1}), view(&bias, {1}), -1.F, 1.F}, {},
                                                view(&out, {1, 1}));
  EXPECT_FLOAT_EQ(out, 1);
}

TEST(Saturation, IsAnOptionThatOnlyMattersWithoutDotProducts) {
  const std::array<std::uint8_t, 2> row{255, 255};
  const std::array<std::int8_t, 2> weights{127, 127};
  float sum = 0;
  const MatMul op(Context({.allow_saturation = true}), view(weights.data(), {2, 1}));
  op.run(view(row.data(), {1, 2}), view(&sum, {1, 1}));
  const std::string name =
      op.plan({DataType::kUInt8, {1, 2}}, {DataType::kFloat32, {1, 1}}).implementation();
  const bool saturates =
      name.ends_with(":avx2") || name.ends_with(":sse41") || name.ends_with(":avx512_core");
  EXPECT_EQ(sum, saturates ? 32767 : 64770) << name;
#if defined(__x86_64__)
  EXPECT_EQ(saturates, !system_info().dot_products) << name;
#endif
}

TEST(Strict, RefusesExactlyTheReferenceKernels) {
  const Tester tester({.form = Form::kMatMul, .input = {4, 8}, .weights = {8, 4}}, 1);
  const auto plan = [&](bool strict) {
    return MatMul(Context({.route = Route::kOneDnnMatMul, .strict = strict}), tester.weights.view)
        .plan(tester.input.view.spec(), {DataType::kFloat32, {4, 4}});
  };
  const Plan lenient = plan(false);
  EXPECT_EQ(lenient.is_reference(), lenient.implementation().starts_with("matmul via ref"));
  if (lenient.is_reference()) {
    EXPECT_TRUE(refused("strict", "reference kernel", [&] { plan(true); }));
  } else {
    EXPECT_EQ(plan(true).implementation(), lenient.implementation());
  }
}

}  // namespace
}  // namespace qfuse::test
