// Values worked out by hand, at the places where int8 arithmetic usually goes wrong.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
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

TEST_P(EachRoute, AWindowThatStepsOverTheImageSumsToZero) {
  const std::vector<std::int8_t> weights(2 * 2 * 4 * 16, 1);
  const auto check = [&]<typename T>(T code) {
    const std::vector<T> input(2 * 4, code);
    const ConvolutionOptions options{.dilations = {1, 2}, .padding = {0, 1, 1, 1}};
    Codes sums(2 * 16, -1);
    std::vector<float> reals(2 * 16, -1);
    for (const TensorView& output :
         {view(sums.data(), {1, 2, 1, 16}), view(reals.data(), {1, 2, 1, 16})}) {
      convolution(context_, view(input.data(), {1, 2, 1, 4}, {.zero_point = 10}),
                  view(weights.data(), {2, 2, 4, 16}), output, options);
    }
    EXPECT_EQ(sums, Codes(2 * 16, 0));
    EXPECT_EQ(reals, std::vector<float>(2 * 16, 0));
  };
  check(std::uint8_t{11});
  check(std::int8_t{11});
}

TEST_P(EachRoute, ARowOfWindowsAboveTheImageSumsToZero) {
  for (const DataType type : {DataType::kInt32, DataType::kFloat32}) {
    Tester tester({.input = {1, 4, 12, 1},
                   .weights = {3, 3, 1, 16},
                   .output_type = type,
                   .bias = std::nullopt,
                   .padding = {3, 0, 1, 1}},
                  0);
    tester.input.view.quantization.zero_point = 77;
    tester.update();
    EXPECT_TRUE(tester.check_in_own_workspace(context_));
  }
}

// On AVX-512 oneDNN does this one as a matmul, under another name.
TEST_P(EachRoute, AWindowAsLargeAsItsImageDoesNotSaturate) {
  const std::vector<std::int8_t> weights(8 * 8 * 64, 127);
  const std::vector<std::uint8_t> input(4 * 8 * 8, 255);
  std::vector<float> sums(4 * 64);
  convolution(context_, view(input.data(), {4, 8, 8, 1}), view(weights.data(), {8, 8, 1, 64}),
              view(sums.data(), {4, 1, 1, 64}), {.symmetric = true});
  EXPECT_EQ(sums, std::vector<float>(sums.size(), 64 * 255 * 127));
}

TEST_P(EachRoute, ZeroPointsComeOffBeforeASumIsRounded) {
  constexpr std::int64_t kDepth = 33000;
  std::vector<std::uint8_t> weights(kDepth, 1);
  weights[0] = 2;
  // From 256 rows on, the default with VNNI is oneDNN too.
  const std::int64_t rows = GetParam() == Route::kAuto ? 256 : 1;
  const std::vector<std::uint8_t> input(rows * kDepth, 255);
  std::vector<float> sums(rows);
  matmul(context_, view(input.data(), {rows, kDepth}),
         view(weights.data(), {kDepth, 1}, {.zero_point = 1}), view(sums.data(), {rows, 1}));
  EXPECT_EQ(sums, std::vector<float>(rows, 255));

  std::vector<std::uint8_t> row(kDepth, 254);
  row[0] = 255;
  const std::vector<std::int8_t> constant(kDepth, 127);
  EXPECT_EQ(multiply<float>(row, constant, {}, {.zero_point = 254}), std::vector<float>{127});
  EXPECT_EQ(multiply<std::uint8_t>(row, constant, {}, {.zero_point = 254}),
            std::vector<std::uint8_t>{127});
  std::vector<std::int8_t> signed_row(kDepth, 0);
  signed_row[0] = 1;
  EXPECT_EQ(multiply<float>(signed_row, constant, {.symmetric = true}), std::vector<float>{127});
}

TEST_P(EachRoute, AnInt32BiasCancelsASumBeforeItIsRounded) {
  for (const int depth : {41, 601, 16385, 66001}) {
    const std::vector<std::uint8_t> row(depth, 255);
    const std::vector<std::int8_t> weights(depth, 127);
    const std::int32_t bias = 10 - depth * 127 * 255;
    const MatMulOptions options{.bias = view(&bias, {1})};
    EXPECT_EQ(multiply<std::uint8_t>(row, weights, options), std::vector<std::uint8_t>{10});
    EXPECT_EQ(multiply<std::int8_t>(row, weights, options, {.scale = 7.3F}),
              std::vector<std::int8_t>{73});
    EXPECT_EQ(multiply<float>(row, weights, options, {.scale = 0.37F}),
              std::vector<float>{10 * 0.37F});
    float pixel = 0;
    convolution(context_, view(row.data(), {1, 1, 1, depth}),
                view(weights.data(), {1, 1, depth, 1}), view(&pixel, {1, 1, 1, 1}),
                {.bias = options.bias});
    EXPECT_EQ(pixel, 10);
  }
  // Together these pass the range of int32.
  const std::vector<std::uint8_t> row(66001, 255);
  const std::int32_t bias = kMax;
  EXPECT_EQ(multiply<float>(row, std::vector<std::int8_t>(66001, 127), {.bias = view(&bias, {1})}),
            std::vector<float>{static_cast<float>(66001.0 * 255 * 127 + kMax)});
}

TEST_P(EachRoute, TensorFlowsMinimumComesOffBeforeASumIsRounded) {
  constexpr std::int64_t kDepth = 33000;
  std::vector<std::uint8_t> a(kDepth, 200);
  a[0] = 201;
  const std::vector<std::int8_t> b(kDepth, 127);
  const float bias = 0;
  float out = 0;
  tf::quantized_matmul_with_bias_and_dequantize(
      context_, {view(a.data(), {1, kDepth}), -200.F, 55.F},
      {view(b.data(), {kDepth, 1}), view(&bias, {1}), -127.F, 127.F}, {}, view(&out, {1, 1}));
  EXPECT_EQ(out, 127);
}

TEST_P(EachRoute, ANanStaysOneOrBecomesTheZeroPointAndInfinityIsALimit) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::array<float, 3> residual{std::nanf(""), -kInfinity, kInfinity};
  struct Expected {
    Activation activation;
    float low;
    float high;
  };
  for (const auto& [activation, low, high] : {Expected{Activation::none(), -kInfinity, kInfinity},
                                              {Activation::relu(), 0, kInfinity},
                                              {Activation::clip(1, 6), 1, 6},
                                              {Activation::gelu(), 0, kInfinity},
                                              {Activation::hard_swish(), 0, kInfinity},
                                              {Activation::sigmoid(), 0, 1},
                                              {Activation::tanh(), -1, 1}}) {
    const std::uint8_t input = 1;
    const std::array<std::int8_t, 3> weights{1, 1, 1};
    const MatMul op(context_, view(weights.data(), {1, 3}), {.activation = activation});
    const auto run = [&]<typename T>(T /*type*/, const Quantization& quantization) {
      std::array<T, 3> output{};
      op.run(view(&input, {1, 1}), view(output.data(), {1, 3}, quantization),
             {.residual = view(residual.data(), {1, 3})});
      return std::vector<double>(output.begin(), output.end());
    };
    const auto codes = [&, lowest = double{low}, highest = double{high}](double zero, double min,
                                                                         double max) {
      return std::vector{zero, std::clamp(lowest + zero, min, max),
                         std::clamp(highest + zero, min, max)};
    };
    const std::vector<double> reals = run(0.F, {});
    EXPECT_TRUE(std::isnan(reals[0]));
    EXPECT_EQ(reals[1], low);
    EXPECT_EQ(reals[2], high);
    const std::array<std::int32_t, 3> points{-9, -9, -9};
    EXPECT_EQ(run(std::uint8_t{}, {.zero_point = 37}), codes(37, 0, 255));
    EXPECT_EQ(run(std::int8_t{}, {.zero_points = points}), codes(-9, -128, 127));
    EXPECT_EQ(run(std::int32_t{}, {}), codes(0, kMin, kMax));
  }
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
  // Our own kernels keep VNNI when ONEDNN_MAX_CPU_ISA takes it from oneDNN.
  EXPECT_EQ(saturates, !system_info().dot_products && !name.starts_with("gemm+vnni")) << name;
#endif
}

TEST(Saturation, IsNeverCalledSafe) {
  const Context context({.allow_saturation = true});
  (void)Tester({.form = Form::kMatMul, .input = {4, 64}, .weights = {64, 16}}, 0).plan(context);
  const std::string key = context.cache_entries().at(0).key;
  EXPECT_NE(key.find(" saturation=allowed "), std::string::npos) << key;
  EXPECT_EQ(key.find("safe"), std::string::npos) << key;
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
