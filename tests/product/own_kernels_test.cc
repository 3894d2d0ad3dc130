// Where the methods of our own kernels come closest to their bounds.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;

void check_on(const char* kernel, const Tester& tester) {
  for_each_highway_target([&] {
    EXPECT_TRUE(tester.check_in_own_workspace(Context({.threads = 1, .kernel = kernel})));
  });
}

void check_on_winograd(const Tester& tester) {
  check_on("winograd", tester);
  if (!own_kernels_have_vnni()) return;
  EXPECT_TRUE(tester.check_in_own_workspace(Context({.threads = 1, .kernel = "winograd-vnni"})));
}

// Sums are known modulo 2^26, and inputs count from 128. So weights whose magnitudes add up to 2^18
// are the first that need the depth split.
TEST(Winograd, IsExactOnEitherSideOfItsBound) {
  for (const std::int64_t magnitudes : {(1 << 18) - 1, 1 << 18, 9 * 252 * 128}) {
    for (const int code : {0, 255}) {
      Tester tester({.input = {1, 3, 4, 252},
                     .weights = {3, 3, 252, 2},
                     .output_type = kInt32,
                     .bias = std::nullopt},
                    0);
      for (std::int64_t k = 0; k < 9 * 252; ++k) {
        const auto share =
            static_cast<double>(std::clamp<std::int64_t>(magnitudes - 128 * k, 0, 128));
        tester.weights.set(2 * k, -share);
        tester.weights.set(2 * k + 1, std::min(share, 127.0));
      }
      tester.input.fill(tester.random, code, code);
      tester.input.view.quantization.zero_point = 255 - code;
      tester.update();
      check_on_winograd(tester);
    }
  }
}

// These signs make one position of each transform as large as it can be.
TEST(Winograd, TransformsTheExtremesWithinSixteenBits) {
  const std::vector<std::vector<int>> patterns = {
      {1, 0, -1, 0, 1, 0}, {0, -1, -1, 1, 1, 0}, {0, 1, -1, -1, 1, 0}, {0, 1, 0, -1, 0, 1}};
  for (const DataType type : {kUInt8, kInt8}) {
    Tester tester(
        {.input = {8, 6, 6, 4}, .weights = {3, 3, 4, 4}, .input_type = type, .output_type = kInt32},
        0);
    for (std::int64_t i = 0; i < tester.input.size(); ++i) {
      const std::vector<int>& signs = patterns[i / 288];
      const int sign = signs[i / 24 % 6] * signs[i / 4 % 6] * (i / 144 % 2 == 0 ? 1 : -1);
      tester.input.set(i, (sign > 0 ? 255 : 0) - (type == kInt8 ? 128 : 0));
    }
    for (std::int64_t i = 0; i < tester.weights.size(); ++i) {
      const bool flipped = i % 4 >= 2 && i / 16 % 2 == 1;
      tester.weights.set(i, (i % 2 == 0) != flipped ? -128 : 127);
    }
    tester.update();
    check_on_winograd(tester);
  }
}

TEST(SplitPairs, MakeUpForEveryPairOfWeightsThatCouldSaturate) {
  const std::vector<int> values = {-128, -127, -65, -64, -1, 0, 1, 2, 64, 65, 126, 127};
  const std::int64_t count = std::ssize(values);
  for (const auto& [rows, depth] : {std::pair{1, 6}, {7, 6}, {21, 18}}) {
    // Each column has its pair in both halves of a quad, and at the very end of the depth.
    Tester tester({.form = Form::kMatMul,
                   .input = {rows, depth},
                   .weights = {depth, count * count},
                   .output_type = kInt32},
                  0);
    for (std::int64_t i = 0; i < tester.weights.size(); ++i) {
      const bool is_second = i / (count * count) % 2 == 1;
      tester.weights.set(i, values[is_second ? i % count : i / count % count]);
    }
    tester.input.fill(tester.random, 253, 255);
    tester.update();
    check_on("gemm-pairs", tester);
  }
}

TEST(WeightBytes, HardlyGrowForWinogradOrChains) {
  for (const char* kernel : {"winograd", "gemm-bytes"}) {
    const Tester tester(
        {.input = {1, 3, 3, 64}, .weights = {3, 3, 64, 32}, .bell_shaped_weights = true}, 0);
    const Convolution op(Context({.kernel = kernel}), tester.weights.view);
    (void)op.plan({kUInt8, {1, 28, 28, 64}}, {kUInt8, {1, 26, 26, 32}});
    EXPECT_GE(op.weight_bytes(), 9U * 64 * 32);
    EXPECT_LE(op.weight_bytes(), 9U * 64 * 32 * 105 / 100) << kernel;
  }
}

TEST(DotProducts, AreUsedWhereTheCpuHasThem) {
  const std::vector<std::pair<const char*, Case>> layers = {
      {"winograd-vnni", {.input = {1, 17, 18, 20}, .weights = {3, 3, 20, 48}}},
      {"depthwise", {.input = {1, 4, 33, 40}, .weights = {3, 3, 1, 40}, .groups = 40}},
      {"depthwise",
       {.input = {1, 5, 31, 16}, .weights = {3, 3, 1, 16}, .strides = {2, 2}, .groups = 16}},
      {"depthwise", {.input = {1, 5, 19, 16}, .weights = {5, 5, 1, 16}, .groups = 16}},
      {"gemm-bytes",
       {.form = Form::kMatMul, .input = {11, 30}, .weights = {30, 120}, .residual = kInt8}},
      {"gemm-bytes",
       {.form = Form::kOneCallMatMul,
        .input = {2, 10, 37},
        .weights = {2, 37, 100},
        .weight_type = kUInt8}},
      {"gemm-columns",
       {.form = Form::kOneCallMatMul,
        .input = {1, 70},
        .weights = {20, 70},
        .transpose_weights = true}},
      {"narrow-folds", {.input = {1, 3, 90, 1}, .weights = {3, 3, 1, 1}}},
      {"narrow-runs", {.input = {1, 3, 20, 24}, .weights = {3, 3, 24, 2}}}};
  const bool has_them = own_kernels_have_vnni();
  // An emulated run says which level it is for, so that it cannot pass on a lower one.
  EXPECT_TRUE(has_them || std::getenv("QFUSE_TEST_ISA") == nullptr || !system_info().dot_products);
  for (const auto& [kernel, layer] : layers) {
    const bool needs_them = std::string_view(kernel).ends_with("vnni") ||
                            (layer.form == Form::kOneCallMatMul && !layer.transpose_weights);
    if (needs_them && !has_them) continue;
    const Context context({.threads = 1, .kernel = kernel});
    EXPECT_TRUE(Tester(layer, 1).check_in_own_workspace(context));
    const std::string name = context.cache_entries().at(0).implementation;
    EXPECT_EQ(name.find("+vnni") != std::string::npos, has_them) << name;
  }
}

void finish_in_registers(Random& random, Case& layer) {
  layer.output_type = random.pick({kUInt8, kInt8});
  layer.residual.reset();
  layer.residual_in_place = layer.per_channel_output = false;
}

// It takes 64, 32 or 16 channels at a time, and has a loop for each way that outputs share pixels.
TEST(DirectDepthwise, IsRightForEachWidthAndStride) {
  if (!own_kernels_have_vnni() || system_info().highway_target != "AVX3") {
    GTEST_SKIP() << "it needs AVX-512 VNNI";
  }
  const auto generate = [](Random& random) {
    Case layer = random_depthwise(random);
    const auto multiplier = random.pick<std::int64_t>({1, 1, 1, 2, 4, 16});
    const std::int64_t outputs =
        16 * random.integer(1, 12) - random.pick<std::int64_t>({0, 0, 1, 9});
    layer.groups = std::max<std::int64_t>(outputs / multiplier, 2);
    layer.layout = FilterLayout::kHWIO;
    layer.weights = {random.integer(1, 3), random.pick<std::int64_t>({2, 3, 3, 4, 5, 9}), 1,
                     layer.groups * multiplier};
    layer.input = {1, random.integer(1, 5), random.integer(1, 24), layer.groups};
    layer.padding = Padding::same();
    if (random.one_in(2)) finish_in_registers(random, layer);
    return layer;
  };
  check_random_cases(generate, 400, {Context({.threads = 2, .kernel = "depthwise-direct"})});
}

// Its sums in 16 bits are largest where all codes are 255, and both halves of a weight are -8 or 8.
TEST(NibbleDepthwise, IsExactAtTheBoundsOfBothHalves) {
  for (const std::int64_t window : {4, 5, 11}) {
    Tester tester({.input = {1, 12, 13, 256},
                   .weights = {window, window, 1, 256},
                   .output_type = kInt32,
                   .groups = 256},
                  0);
    for (std::int64_t i = 0; i < tester.input.size(); ++i) tester.input.set(i, 255);
    for (std::int64_t i = 0; i < tester.weights.size(); ++i)
      tester.weights.set(i, static_cast<double>(i % 256 - 128));
    tester.update();
    for_each_highway_target([&] {
      if (system_info().highway_target != "AVX2") return;
      EXPECT_TRUE(tester.check(Context({.threads = 1, .kernel = "depthwise-nibbles"})));
    });
  }
}

TEST(NibbleDepthwise, IsRightForEachWidthAndBorder) {
  const auto generate = [](Random& random) {
    Case layer = random_depthwise(random);
    layer.groups = 16 * random.integer(2, 9) - random.pick<std::int64_t>({0, 0, 1, 9, 16});
    layer.layout = FilterLayout::kHWIO;
    layer.weights = {random.integer(1, 5), random.integer(2, 7), 1, layer.groups};
    layer.input = {random.integer(1, 2), random.integer(1, 6), random.integer(1, 24), layer.groups};
    layer.padding = Padding::same();
    layer.weight_zero_points = WeightZeroPoints::kNone;
    if (random.one_in(2)) finish_in_registers(random, layer);
    return layer;
  };
  for_each_highway_target([&] {
    if (system_info().highway_target != "AVX2") return;
    check_random_cases(generate, 300, {Context({.threads = 2, .kernel = "depthwise-nibbles"})});
  });
}

}  // namespace
}  // namespace qfuse::test
