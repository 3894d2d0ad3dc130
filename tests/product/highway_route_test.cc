// Our own kernels against the plain-loop reference, on every Highway target.

#include <gtest/gtest.h>

#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

void check_on_every_target(const Tester& tester) {
  for_each_highway_target([&] {
    for (const Context& context : contexts_on_1_2_and_5_threads({.route = Route::kHighway})) {
      EXPECT_TRUE(tester.check_in_own_workspace(context));
      EXPECT_TRUE(context.cache_entries().at(0).implementation.ends_with(
          "via highway:" + system_info().highway_target));
    }
  });
}

void check_random(Case (*generate)(Random&), int count) {
  for_random_cases(generate, count, check_on_every_target);
}

TEST(HighwayRoute, RandomConvolutions) { check_random(random_convolution, 300); }

TEST(HighwayRoute, RandomDepthwiseConvolutions) { check_random(random_depthwise, 400); }

TEST(HighwayRoute, RandomMatMuls) { check_random(random_matmul, 300); }

TEST(HighwayRoute, Random3x3Convolutions) { check_random(random_3x3, 120); }

TEST(HighwayRoute, RandomNarrowConvolutions) { check_random(random_narrow, 200); }

TEST(HighwayRoute, RandomDecodingSteps) { check_random(random_decoding, 120); }

TEST(HighwayRoute, LayersOfRealNetworks) {
  const std::vector<Case> layers = {
      {.input = {1, 112, 112, 32},
       .weights = {3, 3, 1, 32},
       .padding = Padding::same(),
       .groups = 32},
      {.input = {1, 57, 57, 144}, .weights = {3, 3, 1, 144}, .strides = {2, 2}, .groups = 144},
      {.input = {1, 14, 14, 672},
       .weights = {5, 5, 1, 672},
       .padding = Padding::same(),
       .groups = 672},
      {.input = {1, 33, 33, 40},
       .weights = {3, 3, 1, 40},
       .dilations = {36, 36},
       .padding = Padding::same(),
       .groups = 40},
      {.input = {1, 96, 96, 3},
       .weights = {7, 7, 3, 64},
       .strides = {2, 2},
       .padding = {3, 3, 3, 3}},
      {.input = {1, 7, 7, 256}, .weights = {3, 3, 256, 128}, .padding = Padding::same()},
      {.input = {1, 30, 41, 64}, .weights = {3, 3, 64, 72}, .padding = Padding::same()},
      {.input = {1, 28, 28, 144},
       .weights = {1, 1, 144, 200},
       .residual = DataType::kUInt8,
       .bell_shaped_weights = true},
      {.input = {1, 56, 56, 128},
       .weights = {3, 3, 4, 128},
       .padding = Padding::same(),
       .groups = 32},
      {.input = {1, 40'000, 1, 1}, .weights = {255, 1, 1, 1}, .padding = Padding::same()},
      {.input = {1, 90, 300, 24}, .weights = {3, 3, 24, 1}, .padding = Padding::same()},
      {.form = Form::kMatMul,
       .input = {1, 1030},
       .weights = {1030, 1000},
       .bell_shaped_weights = true},
      {.form = Form::kOneCallMatMul, .input = {1, 333}, .weights = {333, 4500}},
      {.form = Form::kMatMul,
       .input = {1, 2048},
       .weights = {2048, 1000},
       .output_type = DataType::kFloat32},
      {.form = Form::kMatMul,
       .input = {131, 1028},
       .weights = {1028, 300},
       .output_type = DataType::kInt32},
      {.form = Form::kOneCallMatMul,
       .input = {12, 70, 64},
       .weights = {12, 70, 64},
       .transpose_weights = true},
  };
  for (const Case& layer : layers) check_on_every_target(Tester(layer, 1));
}

}  // namespace
}  // namespace qfuse::test
