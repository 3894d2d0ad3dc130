// The cache, plans and packed weights, as seen through convolution and matmul.

#include <gtest/gtest.h>

#include <set>

#include "qfuse/tf.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

using enum DataType;
using Change = void (*)(Case&);

void expect_each_change_misses(const Case& base, std::initializer_list<Change> changes) {
  for (const Route route : {Route::kAuto, Route::kOneDnn, Route::kHighway}) {
    const Context context({.route = route});
    ASSERT_TRUE(Tester(base, 1).check(context));
    std::uint64_t misses = 1;
    for (const Change change : changes) {
      Case changed = base;
      change(changed);
      EXPECT_TRUE(Tester(changed, 1).check(context));
      EXPECT_EQ(context.cache_stats().misses, ++misses) << context.cache_entries()[0].key;
    }
    // Other data, weights, scales and zero points are no part of the key.
    EXPECT_TRUE(Tester(base, 2).check(context));
    EXPECT_EQ(context.cache_stats().hits, 1U);
    std::set<std::string> readable_keys;
    for (const CacheEntryInfo& entry : context.cache_entries()) readable_keys.insert(entry.key);
    EXPECT_EQ(readable_keys.size(), misses);
  }
}

TEST(CacheKey, EachFieldOfAConvolution) {
  expect_each_change_misses({.input = {1, 9, 9, 8},
                             .weights = {3, 3, 8, 8},
                             .activation = Activation::clip(-1, 1),
                             .padding = {1, 1, 1, 1}},
                            {[](Case& c) { c.input[0] = 2; },
                             [](Case& c) { c.input[1] = 8; },
                             [](Case& c) { c.input[2] = 8; },
                             [](Case& c) { c.input[3] = c.weights[2] = 12; },
                             [](Case& c) { c.weights[0] = 2; },
                             [](Case& c) { c.weights[1] = 2; },
                             [](Case& c) { c.weights[3] = 12; },
                             [](Case& c) { c.weights[2] = 4, c.groups = 2; },
                             [](Case& c) { c.strides.height = 2; },
                             [](Case& c) { c.strides.width = 2; },
                             [](Case& c) { c.dilations.height = 2; },
                             [](Case& c) { c.dilations.width = 2; },
                             [](Case& c) { c.padding.top = 0; },
                             [](Case& c) { c.padding.bottom = 0; },
                             [](Case& c) { c.padding.left = 0; },
                             [](Case& c) { c.padding.right = 0; },
                             [](Case& c) { c.input_type = kInt8; },
                             [](Case& c) { c.output_type = kInt8; },
                             [](Case& c) { c.residual = kUInt8; },
                             [](Case& c) { c.residual = kInt8; },
                             [](Case& c) { c.activation.low = -0.5F; },
                             [](Case& c) { c.activation.high = 0.5F; },
                             [](Case& c) { c.activation = Activation::gelu(); },
                             [](Case& c) { c.activation = Activation::hard_swish(); },
                             [](Case& c) { c.per_channel_output = true; },
                             [](Case& c) { c.symmetric = true; },
                             [](Case& c) { c.seven_bit_weights = true; }});
}

TEST(CacheKey, EachFieldOfAMatMul) {
  expect_each_change_misses(
      {.form = Form::kMatMul, .input = {8, 8}, .weights = {8, 8}, .residual = kUInt8},
      {[](Case& c) { c.input[0] = 7; }, [](Case& c) { c.input[1] = c.weights[0] = 7; },
       [](Case& c) { c.weights[1] = 7; }, [](Case& c) { c.transpose_input = true; },
       [](Case& c) { c.input_gap = 3; }, [](Case& c) { c.output_gap = 3; },
       [](Case& c) { c.residual_gap = 3; }, [](Case& c) { c.form = Form::kOneCallMatMul; },
       [](Case& c) { c.form = Form::kOneCallMatMul, c.weights = {2, 8, 8}; }});
}

TEST(CacheKey, TellsWeightsWhoseSumsOutgrowFloat) {
  const Context context({.route = Route::kOneDnn});
  Tester tester(
      {.form = Form::kMatMul, .input = {2, 1000}, .weights = {1000, 3}, .output_type = kInt32}, 1);
  EXPECT_TRUE(tester.check(context));
  tester.weights.fill(tester.random, 120, 127);
  tester.input.fill(tester.random, 240, 255);
  tester.input.view.quantization.zero_point = 0;
  tester.update();
  EXPECT_TRUE(tester.check(context));
  EXPECT_EQ(context.cache_stats().misses, 2U);
}

TEST(CacheKey, NewScalesAndZeroPointsBuildNothingAndLeaveNothingStale) {
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    const Context context({.route = route});
    Tester tester({.input = {1, 6, 6, 8},
                   .weights = {3, 3, 1, 8},
                   .bias = kInt32,
                   .residual = kInt8,
                   .activation = Activation::relu6(),
                   .padding = Padding::same(),
                   .groups = 8},
                  1);
    const Convolution op(context, tester.weights.view, tester.convolution_options());
    for (const int step : {0, 1, 2, 0, 3}) {
      const float scale = 0.01F * static_cast<float>(step + 1);
      tester.input.view.quantization = {scale, 50 * step};
      tester.output_quantization = {0.07F - scale, 7 * step};
      if (tester.residual) tester.residual->view.quantization = {scale / 3, -9 * step};
      tester.update();
      EXPECT_TRUE(tester.check(
          [&](auto& output, auto& options) { op.run(tester.input.view, output, options); }));
    }
    const CacheStats stats = context.cache_stats();
    EXPECT_EQ(stats.misses, 1U);
    EXPECT_EQ(stats.packs, 1U);
    EXPECT_EQ(stats.repacks, 0U);
  }
}

TEST(CacheKey, NewTensorFlowRangesBuildNothingAndLeaveNothingStale) {
  const Context context;
  const std::uint8_t a = 51;
  const std::int8_t b = 127;
  const float bias = 0.5F;
  const tf::PreparedMatMul op(context, tf::MatMulOp::kWithBiasAndDequantize,
                              {view(&b, {1, 1}), view(&bias, {1}), -2.F, 2.F});
  for (const float min : {0.F, -5.F, 1.F}) {
    float out = 0;
    op.run({view(&a, {1, 1}), min, min + 10}, view(&out, {1, 1}));
    EXPECT_NEAR(out, (min + 2) * 2 + 0.5, 1e-5);
  }
  EXPECT_EQ(context.cache_stats().misses, 1U);
}

class Lru : public testing::Test {
 protected:
  void use(std::initializer_list<std::int64_t> row_counts) {
    for (const std::int64_t rows : row_counts) {
      EXPECT_TRUE(Tester({.form = Form::kMatMul, .input = {rows, 8}, .weights = {8, 8}}, 1)
                      .check(context_));
    }
  }
  /// The row counts in the cache, most recent first.
  [[nodiscard]] std::string contents() const {
    std::string rows;
    for (const CacheEntryInfo& entry : context_.cache_entries())
      rows += entry.key.at(sizeof("matmul M"));
    return rows;
  }

  // Our own kernels have one entry for each number of rows, and all of one size.
  Context context_{{.cache_capacity = 3, .route = Route::kHighway}};
};

TEST_F(Lru, EvictsTheLeastRecentlyUsed) {
  use({1, 2, 3, 1, 4});
  EXPECT_EQ(contents(), "413");
  const CacheStats stats = context_.cache_stats();
  EXPECT_EQ(stats.hits, 1U);
  EXPECT_EQ(stats.misses, 4U);
  EXPECT_EQ(stats.evictions, 1U);
  EXPECT_GT(stats.build_seconds, 0);
  EXPECT_EQ(context_.cache_entries()[1].hits, 1U);
}

TEST_F(Lru, IsBoundedInBytes) {
  use({1});
  const std::size_t one = context_.cache_stats().bytes;
  EXPECT_EQ(one, context_.cache_entries()[0].bytes);
  context_.resize_cache(100, 2 * one);
  use({2, 3});
  EXPECT_EQ(contents(), "32");
  EXPECT_EQ(context_.cache_stats().bytes, 2 * one);
  context_.resize_cache(100, one - 1);
  use({4});
  EXPECT_EQ(contents(), "");
}

TEST_F(Lru, ResizesClearsAndTurnsOff) {
  use({1, 2, 3});
  context_.resize_cache(1);
  EXPECT_EQ(contents(), "3");
  context_.clear_cache();
  EXPECT_EQ(context_.cache_stats().bytes, 0U);
  context_.resize_cache(0);
  use({5, 5});
  EXPECT_EQ(contents(), "");
  EXPECT_EQ(context_.cache_stats().misses, 5U);
}

TEST(Plan, SurvivesEvictionAndTakesTheHostsWorkspace) {
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    const Context context({.route = route});
    const Tester tester({.input = {1, 30, 30, 24}, .weights = {3, 3, 24, 40}, .input_type = kInt8},
                        1);
    const Plan plan = Convolution(context, tester.weights.view, tester.convolution_options())
                          .plan(tester.input.view.spec(), {kUInt8, tester.output_shape});
    context.clear_cache();
    const GuardedTensor memory(kUInt8, {static_cast<std::int64_t>(plan.workspace_bytes()) + 1});
    const std::span workspace(static_cast<std::byte*>(memory.view.data),
                              plan.workspace_bytes() + 1);
    for (const auto& part : {workspace.subspan(1), workspace.first(plan.workspace_bytes())}) {
      EXPECT_TRUE(tester.check(
          [&](auto& output, auto&) { plan.run(tester.input.view, output, {.workspace = part}); }));
    }
    EXPECT_FALSE(memory.untouched());
    EXPECT_EQ(context.cache_stats().hits + context.cache_stats().misses, 1U);
  }
}

TEST(PackedWeights, OneCopyServesEveryShape) {
  for (const bool seven_bit : {false, true}) {
    const Context context;
    const Tester tester({.form = Form::kMatMul,
                         .input = {1, 256},
                         .weights = {256, 256},
                         .seven_bit_weights = seven_bit},
                        1);
    const MatMul op(context, tester.weights.view);
    for (const std::int64_t rows : {1, 2, 7, 16, 100, 1000}) {
      EXPECT_FALSE(op.plan({kUInt8, {rows, 256}}, {kFloat32, {rows, 256}}).is_reference());
    }
    EXPECT_EQ(context.cache_stats().packs, 1U);
    EXPECT_EQ(context.cache_stats().repacks, 0U);
    EXPECT_LE(op.weight_bytes(), 256 * 256 * 11 / 10);
  }
}

// A second layout has to be made from the first, since the op keeps no plain copy.
TEST(PackedWeights, AreRecoveredFromAnyLayout) {
  std::uint64_t repacks = 0;
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    const Context context({.route = route});
    for (int seed = 0; seed < 60; ++seed) {
      Random random(seed);
      Case c = seed % 2 == 0 ? random_convolution(random) : random_depthwise(random);
      if (seed < 2) c = {.input = {1, 3, 3, 700}, .weights = {3, 3, 700, 19}};
      // Signed input adds compensation sums to a layout, and deep int32 sums change the route.
      c.symmetric = true;
      c.residual.reset();
      c.residual_in_place = false;
      c.seven_bit_weights = seed % 3 != 0;
      c.input_type = kInt8;
      c.output_type = seed == 0 ? kFloat32 : kInt32;
      const Tester tester(c, seed);
      const Convolution op(context, tester.weights.view, tester.convolution_options());
      const Plan other =
          op.plan({kUInt8, c.input}, {seed == 1 ? kFloat32 : kInt32, tester.output_shape});
      EXPECT_TRUE(tester.check([&](auto& output, auto& options) {
        op.run(tester.input.view, output, options);
      })) << "after "
          << other.implementation();
    }
    // With AMX those all keep their layout. There it follows the size of the image.
    for (const std::int64_t outputs : {96, 256, 512}) {
      const Tester tester({.input = {1, 3, 3, 64}, .weights = {3, 3, 64, outputs}}, 0);
      const Convolution op(context, tester.weights.view, tester.convolution_options());
      const Shape large{1, 58, 58, 64};
      (void)op.plan({kUInt8, large}, {kUInt8, op.output_shape(large)});
      EXPECT_TRUE(tester.check(
          [&](auto& output, auto& options) { op.run(tester.input.view, output, options); }));
    }
    repacks += context.cache_stats().repacks;
  }
  EXPECT_GT(repacks, 0U);
}

}  // namespace
}  // namespace qfuse::test
