// Each row of the table of kernels, forced by name, against the plain-loop reference.

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "tests/product/tester.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

// Returns whether the kernel took the case.
bool check_if_able(const std::string& name, const Tester& tester) {
  SCOPED_TRACE(name);
  // Only on its own route does oneDNN's matmul accept a reference kernel.
  const Route route =
      name == "onednn-matmul" && tester.weights.size() < 3000 ? Route::kOneDnnMatMul : Route::kAuto;
  const Context context({.threads = 2, .route = route, .kernel = name});
  const testing::AssertionResult result = tester.check_in_own_workspace(context);
  if (std::string_view(result.message()).find("kernel is " + name) != std::string::npos)
    return false;
  EXPECT_TRUE(result);
  if (tester.spec.form != Form::kOneCallMatMul) {
    EXPECT_EQ(tester.plan(context).kernel(), name);
  }
  return true;
}

TEST(EveryKernel, IsRightOnAllThatItTakes) {
  std::set<std::string> have_run;
  const auto check = [&](const Tester& tester) {
    for (const std::string_view row : kernels()) {
      const std::string name(row);
      const auto run = [&] {
        if (check_if_able(name, tester)) have_run.insert(name);
      };
      name.starts_with("onednn") ? run() : for_each_highway_target(run);
    }
  };
  for (const auto generate : {random_convolution, random_depthwise, random_matmul, random_3x3,
                              random_narrow, random_decoding}) {
    for_random_cases(generate, 60, check);
  }
  // Each kernel takes one of these, however few of the others are selected.
  check(
      Tester({.input = {1, 9, 10, 32}, .weights = {3, 3, 32, 32}, .padding = Padding::same()}, 0));
  check(Tester({.input = {1, 9, 9, 24}, .weights = {3, 3, 1, 24}, .groups = 24}, 0));
  check(Tester({.form = Form::kMatMul, .input = {9, 40}, .weights = {40, 24}}, 0));
  const bool has_vnni = own_kernels_have_vnni();
  bool has_avx2 = false;
  for_each_highway_target([&] { has_avx2 |= system_info().highway_target == "AVX2"; });
  for (const std::string_view row : kernels()) {
    if (row.ends_with("blocks") || row == "gguf-amx") continue;  // scaled_test has those.
    if (row == "onednn-deconvolution") continue;                 // transposed_test.cc has that.
    const bool is_due = row == "winograd-vnni"       ? has_vnni
                        : row == "gemm-stream"       ? has_vnni || has_avx2
                        : row == "depthwise-nibbles" ? has_avx2
                        : row == "depthwise-direct"
                            ? has_vnni && system_info().highway_target == "AVX3"
                            : true;
    EXPECT_EQ(have_run.contains(std::string(row)), is_due) << row;
  }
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
