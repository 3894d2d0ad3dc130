// The routes that use oneDNN, against the plain-loop reference. Strict contexts make any call
// that would land on a reference kernel a failure.

#include <gtest/gtest.h>

#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

#if defined(__x86_64__)
constexpr bool kStrict = true;
#else
constexpr bool kStrict = false;
#endif

std::vector<Context> default_and_onednn_only() {
  std::vector<Context> contexts =
      contexts_on_1_2_and_5_threads({.route = Route::kOneDnn, .strict = kStrict});
  for (const Context& context : contexts_on_1_2_and_5_threads({.strict = true})) {
    contexts.push_back(context);
  }
  return contexts;
}

TEST(OneDnnRoutes, RandomConvolutions) {
  check_random_cases(random_convolution, 250, default_and_onednn_only());
}

TEST(OneDnnRoutes, RandomDepthwiseConvolutions) {
  check_random_cases(random_depthwise, 250, default_and_onednn_only());
}

TEST(OneDnnRoutes, RandomMatMuls) {
  check_random_cases(random_matmul, 200, default_and_onednn_only());
}

TEST(OneDnnRoutes, StridedPointwiseConvolutionStaysWithinItsInput) {
  const Tester tester({.input = {1, 6, 2, 3},
                       .weights = {1, 1, 3, 2},
                       .seven_bit_weights = true,
                       .strides = {2, 2}},
                      0);
  for (const Context& context : default_and_onednn_only()) EXPECT_TRUE(tester.check(context));
}

TEST(OneDnnRoutes, DepthwiseWindowOfOneRowSeesTheBorder) {
  for (const Padding& padding : {Padding{2, 0, 0, 2}, Padding{0, 1, 0, 0}}) {
    const Tester tester(
        {.input = {2, 3, 6, 16}, .weights = {1, 3, 1, 16}, .padding = padding, .groups = 16}, 0);
    for (const Context& context : default_and_onednn_only()) EXPECT_TRUE(tester.check(context));
  }
}

TEST(OneDnnRoutes, OneSignedChannelKeepsItsZeroPoint) {
  for (const Shape& weights : {Shape{3, 1, 1, 35}, Shape{1, 3, 1, 35}, Shape{3, 3, 1, 80}}) {
    Tester tester({.input = {2, 3, 7, 1}, .weights = weights, .input_type = DataType::kInt8}, 0);
    tester.input.view.quantization.zero_point = -77;
    tester.update();
    EXPECT_TRUE(tester.check_in_own_workspace(Context({.threads = 1})));
  }
}

// Without VNNI this is oneDNN's reference matmul, so the cases are few.
TEST(OneDnnRoutes, RandomMatMulsOnTheDirectRoute) {
  const auto small = [](Random& random) {
    while (true) {
      const Case c = random_matmul(random);
      if (c.input.elements() < 3000 && c.weights.elements() < 3000) return c;
    }
  };
  check_random_cases(small, 80, contexts_on_1_2_and_5_threads({.route = Route::kOneDnnMatMul}));
}

}  // namespace
}  // namespace qfuse::test
