// Each row of the table of kernels, forced by name, against the plain-loop reference.

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "tests/product/tester.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

class EveryKernel : public testing::TestWithParam<std::string_view> {};

INSTANTIATE_TEST_SUITE_P(Table, EveryKernel, testing::ValuesIn(kernels().begin(), kernels().end()),
                         [](const auto& row) {
                           std::string name(row.param);
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

// A 3x3 layer that every kernel of convolutions takes.
Case random_plain_layer(Random& random) {
  return {.input = {1, random.integer(9, 15), random.integer(9, 15), 32},
          .weights = {3, 3, 32, 32},
          .seven_bit_weights = true,
          .padding = Padding::same()};
}

TEST_P(EveryKernel, IsRightOnAllThatItTakes) {
  const std::string name(GetParam());
  const bool on_onednn = name.starts_with("onednn");
  int taken = 0;
  const auto check = [&](const Tester& tester) {
    // Only on its own route does oneDNN's matmul accept a reference kernel.
    const Route route = name == "onednn-matmul" && tester.weights.size() < 3000
                            ? Route::kOneDnnMatMul
                            : Route::kAuto;
    const Context context({.threads = 2, .route = route, .kernel = name});
    const testing::AssertionResult result = tester.check_in_own_workspace(context);
    if (std::string_view(result.message()).find("kernel is " + name) != std::string::npos) return;
    ++taken;
    EXPECT_TRUE(result);
    if (tester.spec.form == Form::kOneCallMatMul) return;
    EXPECT_EQ(tester.plan(context).kernel(), name);
  };
  const auto check_all = [&] {
    for (const auto generate : {random_convolution, random_depthwise, random_matmul, random_3x3,
                                random_narrow, random_decoding}) {
      for_random_cases(generate, 60, check);
    }
    Random random(0);
    check(Tester(random_plain_layer(random), 0));
    check(Tester({.input = {1, 9, 9, 24}, .weights = {3, 3, 1, 24}, .groups = 24}, 0));
    check(Tester({.form = Form::kMatMul, .input = {9, 40}, .weights = {40, 24}}, 0));
  };
  on_onednn ? check_all() : for_each_highway_target(check_all);
  EXPECT_GT(taken, 0);
}

TEST(ForcedKernel, IsRefusedWhereItIsUnableOrDoesNotExist) {
  const Tester tester({.form = Form::kMatMul, .input = {40, 64}, .weights = {64, 64}}, 0);
  for (const char* name : {"winograd", "depthwise"}) {
    EXPECT_TRUE(is_unsupported("kernel", [&] { (void)tester.plan(Context({.kernel = name})); }));
  }
  EXPECT_TRUE(refused("kernel", "is \"gemm\", expected one of onednn-matmul,",
                      [] { Context({.kernel = "gemm"}); }));
}

TEST(ForcedKernel, ThoseOfOneLayoutShareTheirWeights) {
  EXPECT_EQ(weight_layout_of("gemm-packed"), weight_layout_of("gemm-inner-sums"));
  EXPECT_NE(weight_layout_of("gemm-packed"), weight_layout_of("onednn-convolution"));
  EXPECT_EQ(weight_layout_of("none"), "");
}

}  // namespace
}  // namespace qfuse::test
