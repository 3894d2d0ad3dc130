// Every field of every option struct must reach its op, so each is set to what changes the result.

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "tests/c_api/fixtures.h"
#include "tests/product/gguf_reference.h"

namespace qfuse::test {
namespace {

// Scales are powers of two, so float32 holds every result exactly.
class GroupedConvolution : public testing::Test {
 protected:
  GroupedConvolution() {
    Random random(1);
    input.fill(random, 0, 255);
    weights.fill(random, -128, 127);
    residual.fill(random, -100, 100);
    weights.c.quantization.scales = scales.data();
    weights.c.quantization.scale_count = scales.size();
    options.bias = bias;
    options.activation = {QFUSE_ACTIVATION_CLIP, -3000, 4000};
    options.layout = QFUSE_FILTER_OHWI;
    options.strides = {2, 1};
    options.dilations = {1, 2};
    options.padding = {.top = 1, .bottom = 0, .left = 2, .right = 3, .keep_size = 0};
    options.groups = 2;
    run_options.residual = residual;
  }

  [[nodiscard]] double sum(int y, int x, int channel) const {
    double total = 0;
    for (int tap = 0; tap < 2 * 3 * 2; ++tap) {
      const int row = y * 2 + tap / 6 - 1, column = x + (tap / 2 % 3) * 2 - 2;
      if (row < 0 || row >= 5 || column < 0 || column >= 6) continue;
      const int code = input.values[(row * 6 + column) * 4 + channel / 2 * 2 + tap % 2];
      total += (code - 7) * weights.values[channel * 12 + tap];
    }
    return total;
  }

  void expect_output() {
    Reals expected;
    for (int i = 0; i < 3 * 7 * 4; ++i) {
      const double real = sum(i / 28, i / 4 % 7, i % 4) * 0.5 * scales[i % 4] + bias.values[i % 4];
      expected.push_back(static_cast<float>(std::clamp(real + residual.values[i], -3e3, 4e3)));
    }
    EXPECT_EQ(output.values, expected);
    std::ranges::fill(output.values, 0.F);
  }

  OwnedContext context;
  U8 input{{1, 5, 6, 4}, {}, 0.5, 7};
  I8 weights{{4, 2, 3, 2}};
  Reals scales{1, 0.5, 0.25, 0.125};
  F32 bias{{4}, {1, -2, 3, -4}};
  F32 residual{{1, 3, 7, 4}};
  F32 output{{1, 3, 7, 4}};
  qfuse_convolution_options options = sized<qfuse_convolution_options>();
  qfuse_run_options run_options = sized<qfuse_run_options>();
};

TEST_F(GroupedConvolution, RunsInOneCallAndPrepared) {
  EXPECT_OK(qfuse_convolution_once, context, input, weights, output, &options, &run_options);
  expect_output();

  OwnedConvolution op;
  EXPECT_OK(qfuse_convolution_create, context, weights, &options, &op.handle);
  ShapeOut shape;
  EXPECT_OK(qfuse_convolution_output_shape, op, input, &shape.c);
  EXPECT_EQ(shape.dims(), output.dims);
  EXPECT_OK(qfuse_convolution_run, op, input, output, &run_options);
  expect_output();
  std::size_t bytes = 0;
  EXPECT_OK(qfuse_convolution_weight_bytes, op, &bytes);
  EXPECT_GE(bytes, weights.values.size());
}

TEST_F(GroupedConvolution, APlanOutlivesItsOpAndContextAndTakesAWorkspace) {
  OwnedConvolution op;
  OwnedPlan plan;
  EXPECT_OK(qfuse_convolution_create, context, weights, &options, &op.handle);
  EXPECT_OK(qfuse_convolution_plan, op, input, output, &run_options, &plan.handle);
  context.reset();
  op.reset();

  auto info = sized<qfuse_plan_info>();
  EXPECT_OK(qfuse_plan_get_info, plan, &info);
  EXPECT_STRNE(info.implementation, "");
  ASSERT_GT(info.workspace_bytes, 1U);
  std::vector<std::byte> workspace(info.workspace_bytes);
  run_options.workspace = workspace.data();
  run_options.workspace_bytes = workspace.size();
  EXPECT_OK(qfuse_plan_run, plan, input, output, &run_options);
  expect_output();

  run_options.workspace_bytes = 1;
  qfuse_error error{};
  EXPECT_EQ(qfuse_plan_run(plan, input, output, &run_options, &error), QFUSE_INVALID_ARGUMENT);
  EXPECT_STREQ(error.argument, "workspace");
}

TEST_F(GroupedConvolution, PadsToKeepTheSizeAndHoldsTheCallerToSymmetry) {
  options.padding = {};
  options.padding.keep_size = 1;
  options.symmetric = 1;
  OwnedConvolution op;
  EXPECT_OK(qfuse_convolution_create, context, weights, &options, &op.handle);
  ShapeOut shape;
  EXPECT_OK(qfuse_convolution_output_shape, op, input, &shape.c);
  EXPECT_EQ(shape.dims(), (Dims{1, 3, 6, 4}));
  qfuse_error error{};
  EXPECT_EQ(qfuse_convolution_run(op, input, F32(shape.dims()), nullptr, &error),
            QFUSE_INVALID_ARGUMENT);
  EXPECT_STREQ(error.argument, "input");
}

TEST(CMatMul, TransposesStridesAndSumsExactlyInEveryForm) {
  constexpr int kM = 3, kK = 70, kN = 5;
  const OwnedContext context;
  Random random(2);
  U8 input({kK, kM}, {}, 1, 3);
  I8 weights({kN, kK});
  I32 bias({kN}), padded({kM, kN + 2});
  input.fill(random, 200, 255);
  weights.fill(random, -128, 127);
  bias.fill(random, -1000, 1000);
  const Dims output_dims{kM, kN};
  qfuse_tensor output = padded.c;
  output.dims = output_dims.data();
  output.row_stride = kN + 2;
  auto options = sized<qfuse_matmul_options>();
  options.bias = bias;
  options.transpose_input = options.transpose_weights = 1;

  Ints expected(padded.values.size());
  for (int i = 0; i < kM * kN; ++i) {
    std::int32_t& sum = expected[i / kN * (kN + 2) + i % kN] = bias.values[i % kN];
    for (int k = 0; k < kK; ++k) {
      sum += (input.values[k * kM + i / kN] - 3) * weights.values[i % kN * kK + k];
    }
  }
  const auto expect_output = [&] {
    EXPECT_EQ(padded.values, expected);
    std::ranges::fill(padded.values, 0);
  };

  OwnedMatMul op;
  OwnedPlan plan;
  ShapeOut shape, once_shape;
  EXPECT_OK(qfuse_matmul_create, context, weights, &options, &op.handle);
  EXPECT_OK(qfuse_matmul_output_shape, op, input, &shape.c);
  EXPECT_OK(qfuse_matmul_once_output_shape, input, weights, &options, &once_shape.c);
  EXPECT_EQ(shape.dims(), output_dims);
  EXPECT_EQ(once_shape.dims(), output_dims);
  EXPECT_OK(qfuse_matmul_run, op, input, &output, nullptr);
  expect_output();
  EXPECT_OK(qfuse_matmul_plan, op, input, &output, nullptr, &plan.handle);
  EXPECT_OK(qfuse_plan_run, plan, input, &output, nullptr);
  expect_output();
  std::size_t bytes = 0;
  EXPECT_OK(qfuse_matmul_weight_bytes, op, &bytes);
  EXPECT_GE(bytes, weights.values.size());

  auto run = sized<qfuse_run_options>();
  EXPECT_OK(qfuse_matmul_once_workspace_bytes, context, input, weights, &output, &options, nullptr,
            &run.workspace_bytes);
  std::vector<std::byte> workspace(run.workspace_bytes);
  run.workspace = workspace.data();
  EXPECT_OK(qfuse_matmul_once, context, input, weights, &output, &options, &run);
  expect_output();
}

TEST(CMatMul, PlansForAnOutputQuantizedPerColumn) {
  const OwnedContext context;
  const U8 input({1, 1}, {8});
  U8 output({1, 2});
  const Reals scales{2, 4};
  output.c.quantization.scales = scales.data();
  output.c.quantization.scale_count = scales.size();
  OwnedMatMul op;
  OwnedPlan plan;
  EXPECT_OK(qfuse_matmul_create, context, I8({1, 2}, {5, 5}), nullptr, &op.handle);
  EXPECT_OK(qfuse_matmul_plan, op, input, output, nullptr, &plan.handle);
  EXPECT_OK(qfuse_plan_run, plan, input, output, nullptr);
  EXPECT_EQ(output.values, (Bytes{20, 10}));
}

TEST(CMatMul, AppliesEachKindOfActivation) {
  const OwnedContext context;
  const U8 one({1, 1}, {1});
  const I8 weights({1, 3}, {-1, 2, 8});
  const std::pair<qfuse_activation_kind, std::array<float, 3>> cases[] = {
      {QFUSE_ACTIVATION_NONE, {-1, 2, 8}},
      {QFUSE_ACTIVATION_RELU, {0, 2, 8}},
      {QFUSE_ACTIVATION_RELU6, {0, 2, 6}},
      {QFUSE_ACTIVATION_CLIP, {1, 2, 3}},
      {QFUSE_ACTIVATION_GELU, {-0.158655F, 1.954500F, 8}},
      {QFUSE_ACTIVATION_HARD_SWISH, {-1.F / 3, 5.F / 3, 8}},
      {QFUSE_ACTIVATION_SILU, {-0.268941F, 1.761594F, 7.997317F}},
      {QFUSE_ACTIVATION_GELU_TANH, {-0.158808F, 1.954598F, 8}},
      {QFUSE_ACTIVATION_SIGMOID, {0.268941F, 0.880797F, 0.999665F}},
      {QFUSE_ACTIVATION_TANH, {-0.761594F, 0.964028F, 1}}};
  for (const auto& [kind, expected] : cases) {
    auto options = sized<qfuse_matmul_options>();
    options.activation = {kind, 1, 3};
    const F32 output({1, 3});
    EXPECT_OK(qfuse_matmul_once, context, one, weights, output, &options, nullptr);
    for (int i = 0; i < 3; ++i) EXPECT_NEAR(output.values[i], expected[i], 1e-5) << kind;
  }
}

TEST(CMatMul, GatesBlocksOfRealOrQuantizedInput) {
  const OwnedContext context;
  // One column of 20 weights in blocks of 16: eight pairs of 1 and 2, and then four of 28.
  Bytes codes(16, 0x53);
  std::fill(codes.begin() + 8, codes.end(), 0x99);
  const F32 scales({1, 2}, {0.5F, 4}), gate_bias({1}, {1000});
  const U8 points({1}, {0x21});
  const qfuse_block_weights weights{
      sizeof(weights), 20,    1, codes.data(), codes.size(), QFUSE_BLOCKS_MATMUL_NBITS, 4, 16, 0,
      scales,          points};
  F32 input({2, 20}, Reals(40, 127)), output({2, 1});
  std::fill_n(input.values.begin(), 20, -254.F);
  constexpr float kTotal = 8 * (1 + 2) + 4 * 28;
  auto options = sized<qfuse_matmul_options>();
  options.input_granularity = QFUSE_PER_BLOCK;
  OwnedMatMul op;
  EXPECT_OK(qfuse_matmul_create_from_blocks, context, &weights, &options, &op.handle);

  std::size_t count = 0;
  EXPECT_OK(qfuse_scale_count, input, QFUSE_PER_BLOCK, &count);
  Reals input_scales(count);
  I8 quantized({2, 20});
  const qfuse_dynamic_options dynamic{sizeof(dynamic), QFUSE_PER_BLOCK, 1};
  EXPECT_OK(qfuse_quantize_dynamic_rows, context, input, quantized, input_scales.data(), nullptr,
            count, &dynamic, &quantized.c.quantization);
  EXPECT_EQ(input_scales, (Reals{2, 1}));
  EXPECT_OK(qfuse_matmul_run, op, quantized, output, nullptr);
  EXPECT_EQ(output.values, (Reals{-254 * kTotal, 127 * kTotal}));

  options.gate_bias = gate_bias;
  options.activation = {QFUSE_ACTIVATION_CLIP, 0, 20000};
  OwnedMatMul gated;
  EXPECT_OK(qfuse_matmul_create_gated_from_blocks, context, &weights, &weights, &options,
            &gated.handle);
  EXPECT_OK(qfuse_matmul_run, gated, input, output, nullptr);
  EXPECT_EQ(output.values, (Reals{0, (127 * kTotal + 1000) * (127 * kTotal)}));
}

TEST(CMatMul, TakesEachTypeOfGguf) {
  const OwnedContext context;
  using enum BlockWeights::Format;
  for (const auto& [constant, format] : {std::pair(QFUSE_BLOCKS_Q4_0, kQ4_0),
                                         {QFUSE_BLOCKS_Q8_0, kQ8_0},
                                         {QFUSE_BLOCKS_Q4_K, kQ4_K},
                                         {QFUSE_BLOCKS_Q6_K, kQ6_K},
                                         {QFUSE_BLOCKS_Q5_K, kQ5_K},
                                         {QFUSE_BLOCKS_Q5_0, kQ5_0},
                                         {QFUSE_BLOCKS_Q4_1, kQ4_1},
                                         {QFUSE_BLOCKS_Q5_1, kQ5_1},
                                         {QFUSE_BLOCKS_IQ4_NL, kIQ4_NL},
                                         {QFUSE_BLOCKS_IQ4_XS, kIQ4_XS},
                                         {QFUSE_BLOCKS_MXFP4, kMXFP4}}) {
    const Bytes block(layout_of(format).bytes, 0x3D);
    const qfuse_block_weights weights{
        sizeof(weights), 1, 1, block.data(), block.size(), constant, 0, 0, 0, nullptr, nullptr};
    OwnedMatMul op;
    EXPECT_OK(qfuse_matmul_create_from_blocks, context, &weights, nullptr, &op.handle);
    const I8 input({1, 1}, {1});
    F32 output({1, 1});
    EXPECT_OK(qfuse_matmul_run, op, input, output, nullptr);
    const Scaled weight = gguf_weight(format, block, 0);
    EXPECT_EQ(output.values[0], weight.steps * weight.scale + weight.offset) << constant;
  }
}

TEST(TransposedConvolution, TakesEachOption) {
  const OwnedContext context;
  const I8 weights({2, 1, 1, 2}, {1, 2, 3, 4});
  const F32 bias({2}, {100, -50});
  const U8 input({1, 1, 2, 2}, {5, 7, 6, 9});
  const F32 residual({1, 2, 5, 2}, Reals(20, 1));
  const F32 output({1, 2, 5, 2});
  auto options = sized<qfuse_transposed_convolution_options>();
  options.bias = bias;
  options.activation.kind = QFUSE_ACTIVATION_RELU;
  options.layout = QFUSE_FILTER_OIHW;
  options.strides = {1, 2};
  options.dilations = {1, 2};
  options.padding.left = 1;
  options.groups = 2;
  options.output_padding_height = options.output_padding_width = 1;
  auto run_options = sized<qfuse_run_options>();
  run_options.residual = residual;
  Owner<qfuse_transposed_convolution, qfuse_transposed_convolution_destroy> op;
  EXPECT_OK(qfuse_transposed_convolution_create, context, weights, &options, &op.handle);
  ShapeOut shape;
  EXPECT_OK(qfuse_transposed_convolution_output_shape, op, input, &shape.c);
  EXPECT_EQ(shape.dims(), output.dims);
  EXPECT_OK(qfuse_transposed_convolution_warm_up, op, input, output, &run_options);
  const std::uint64_t misses = context.stats().misses;
  EXPECT_OK(qfuse_transposed_convolution_run, op, input, output, &run_options);
  EXPECT_EQ(context.stats().misses, misses);
  EXPECT_EQ(output.values, (Reals{101, 0, 117, 6, 101, 0, 113, 0, 101, 0,
                                  101, 0, 101, 0, 101, 0, 101, 0, 101, 0}));
  std::size_t bytes = 0;
  EXPECT_OK(qfuse_transposed_convolution_weight_bytes, op, &bytes);
  EXPECT_GE(bytes, 4U);
}

}  // namespace
}  // namespace qfuse::test
