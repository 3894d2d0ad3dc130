// Whole layers on the default route. They must be right, and on the kernels that this CPU is for.

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "qfuse/tf.h"
#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

using enum DataType;

/// What the implementations must contain, for oneDNN's level.
struct Expected {
  std::string matmul;
  std::string convolution;
  std::string depthwise;
  /// Where ours take a layer from oneDNN's although it has dot products: on any level, or unless
  /// that has AMX.
  std::string ours{};
  std::string ours_without_amx{};
};

// An emulated run says which level it is for, so that it cannot pass on a lower one.
Expected expected_kernels() {
  std::string level = system_info().onednn_isa;
  if (const char* demanded = std::getenv("QFUSE_TEST_ISA")) level = demanded;
  for (char& letter : level) letter = static_cast<char>(std::tolower(letter));
  const auto has = [&](const char* part) { return level.find(part) != std::string::npos; };
  const std::string vnni = "+vnni via highway:AVX";
  if (has("amx")) return {"amx", "amx", "brdgmm_dw:avx", vnni + "3"};
  if (has("avx2_vnni")) return {"brg_matmul:avx2_vnni", ":avx2_vnni", ":avx2_vnni", vnni, vnni};
  if (has("vnni") || has("bf16") || has("fp16") || has("avx10")) {
    return {"brg_matmul:avx", "_vnni", "brdgmm_dw:avx", vnni + "3", vnni + "3"};
  }
  const std::string ours = has("avx512") ? "via highway:AVX3" : "via highway";
  return {ours, ours, ours};
}

class DefaultRoute : public testing::Test {
 protected:
  void expect_ran(const std::string& part) const {
    EXPECT_NE(implementation_.find(part), std::string::npos)
        << implementation_ << " lacks " << part;
  }
  /// If `ours` takes the layer, oneDNN's `kernel` is checked on its own route.
  void check(const Case& layer, const std::string& kernel, const std::string& ours = "") {
    EXPECT_TRUE(Tester(layer, 1).check_in_own_workspace(context_));
    if (!ours.empty()) {
      expect_ran(ours);
      EXPECT_TRUE(Tester(layer, 1).check_in_own_workspace(onednn_context_));
    }
    expect_ran(kernel);
    if (!system_info().dot_products) return;
    const bool fuses = layer.output_type != kInt32 && layer.form != Form::kOneCallMatMul;
    EXPECT_EQ(post_ops_.starts_with("scales, bias"), fuses) << implementation_;
    EXPECT_EQ(implementation_.find("+split"), std::string::npos) << implementation_;
    EXPECT_EQ(implementation_.find("+digits"), std::string::npos) << implementation_;
  }

  Context observed(Route route) {
    return Context(
        {.threads = 2, .route = route, .strict = true, .observer = [this](const Event& event) {
           if (event.kind != EventKind::kRun) return;
           implementation_ = event.implementation;
           post_ops_ = event.post_ops;
         }});
  }

  const Expected kernels_ = expected_kernels();
  std::string implementation_;
  std::string post_ops_;
  const Context context_ = observed(Route::kAuto);
  const Context onednn_context_ = observed(Route::kOneDnn);
};

TEST_F(DefaultRoute, MatMuls) {
  constexpr Form kMatMul = Form::kMatMul;
  check({.form = kMatMul,
         .input = {48, 256},
         .weights = {256, 192},
         .activation = Activation::gelu()},
        kernels_.matmul, kernels_.ours_without_amx);
  check({.form = kMatMul,
         .input = {33, 200},
         .weights = {200, 70},
         .input_type = kInt8,
         .output_type = kInt8,
         .residual = kUInt8},
        kernels_.matmul, kernels_.ours_without_amx);
  check({.form = kMatMul,
         .input = {32, 128},
         .weights = {128, 64},
         .output_type = kFloat32,
         .symmetric = true},
        kernels_.matmul, kernels_.ours_without_amx);
  check({.form = Form::kOneCallMatMul,
         .input = {2, 256, 64},
         .weights = {2, 48, 64},
         .weight_type = kUInt8,
         .transpose_weights = true},
        kernels_.matmul, kernels_.ours);
}

TEST_F(DefaultRoute, DeepInt32Sums) {
  check({.form = Form::kMatMul,
         .input = {17, 4096},
         .weights = {4096, 32},
         .input_type = kInt8,
         .output_type = kInt32},
        kernels_.matmul, kernels_.ours_without_amx);
  Tester tester({.input = {1, 4, 17, 256},
                 .weights = {3, 3, 256, 16},
                 .output_type = kInt32,
                 .padding = Padding::same()},
                1);
  tester.input.fill(tester.random, 200, 255);
  tester.weights.fill(tester.random, 100, 127);
  tester.update();
  EXPECT_TRUE(tester.check_in_own_workspace(context_));
  if (!kernels_.ours_without_amx.empty()) {
    EXPECT_TRUE(tester.check_in_own_workspace(onednn_context_));
  }
  expect_ran(kernels_.convolution);
  EXPECT_EQ(implementation_.find("+digits"), std::string::npos) << implementation_;
}

TEST_F(DefaultRoute, LayersOfResNet) {
  const Activation relu = Activation::relu();
  check({.input = {1, 32, 32, 3},
         .weights = {7, 7, 3, 64},
         .activation = relu,
         .strides = {2, 2},
         .padding = {3, 3, 3, 3}},
        kernels_.convolution, kernels_.ours_without_amx);
  check({.input = {1, 7, 7, 64},
         .weights = {3, 3, 64, 64},
         .activation = relu,
         .padding = Padding::same()},
        kernels_.convolution, kernels_.ours_without_amx);
  check({.input = {1, 24, 24, 64},
         .weights = {3, 3, 64, 64},
         .activation = relu,
         .padding = Padding::same()},
        kernels_.convolution, kernels_.ours_without_amx);
  check({.input = {1, 14, 14, 64},
         .weights = {1, 1, 64, 256},
         .residual = kUInt8,
         .activation = relu},
        kernels_.matmul, kernels_.ours_without_amx);
  check({.input = {1, 14, 14, 128},
         .weights = {1, 1, 128, 128},
         .output_type = kInt8,
         .strides = {2, 2}},
        kernels_.convolution, kernels_.ours_without_amx);
}

TEST_F(DefaultRoute, LayersOfMobileNet) {
  check({.input = {1, 14, 14, 192},
         .weights = {3, 3, 1, 192},
         .activation = Activation::relu6(),
         .padding = Padding::same(),
         .groups = 192},
        kernels_.depthwise, kernels_.ours);
  check({.input = {1, 15, 15, 72},
         .weights = {5, 5, 1, 72},
         .activation = Activation::hard_swish(),
         .strides = {2, 2},
         .padding = Padding::same(),
         .groups = 72},
        kernels_.depthwise, kernels_.ours);
}

// The conformance cases of these two are too small for the kernels that real layers get.
TEST_F(DefaultRoute, TensorFlowsMatMulWithBiasAndDequantize) {
  Tester tester({.form = Form::kMatMul,
                 .input = {64, 256},
                 .weights = {256, 96},
                 .output_type = kFloat32,
                 .per_channel_weights = false},
                1);
  tester.input.view.quantization = {0x1p-6F, 64};
  tester.weights.view.quantization = {0x1p-10F};
  tester.update();
  const auto check_in = [&](const Context& context) {
    return tester.check([&](const TensorView& output, const RunOptions& /*options*/) {
      tf::quantized_matmul_with_bias_and_dequantize(
          context, {tester.input.view, -1.F, 191 * 0x1p-6F},
          {tester.weights.view, tester.matmul_options().bias.value_or(ConstTensorView{}),
           -127 * 0x1p-10F, 127 * 0x1p-10F},
          {}, output);
    });
  };
  EXPECT_TRUE(check_in(context_));
  if (!kernels_.ours_without_amx.empty()) {
    expect_ran(kernels_.ours_without_amx);
    EXPECT_TRUE(check_in(onednn_context_));
  }
  expect_ran(kernels_.matmul);
  EXPECT_EQ(post_ops_, system_info().dot_products ? "scales, bias, dequantize" : "");
}

TEST_F(DefaultRoute, TensorFlowsDepthwiseWithBiasAndReluAndRequantize) {
  Tester tester({.input = {1, 12, 12, 96},
                 .weights = {3, 3, 1, 96},
                 .activation = Activation::relu(),
                 .symmetric = true,
                 .per_channel_weights = false,
                 .padding = Padding::same(),
                 .groups = 96},
                1);
  tester.input.view.quantization = {0x1p-6F};
  tester.weights.view.quantization = {0x1p-8F};
  tester.output_quantization = {0x1p-5F};
  tester.update();
  ConstTensorView filter = tester.weights.view;
  filter.shape = {3, 3, 96, 1};
  const auto check_in = [&](const Context& context) {
    return tester.check([&](const TensorView& output, const RunOptions& /*options*/) {
      tf::quantized_conv(context, tf::ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize,
                         {tester.input.view, 0.F, 255 * 0x1p-6F, 0.F, 255 * 0x1p-5F},
                         {filter, tester.convolution_options().bias, -127 * 0x1p-8F, 127 * 0x1p-8F},
                         {.padding = tf::Padding::kSame}, {output});
    });
  };
  EXPECT_TRUE(check_in(context_));
  if (!kernels_.ours.empty()) {
    expect_ran("depthwise" + kernels_.ours);
    EXPECT_TRUE(check_in(onednn_context_));
  }
  expect_ran(kernels_.depthwise);
}

}  // namespace
}  // namespace qfuse::test
