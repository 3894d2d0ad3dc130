// Bad input gets an error that names the argument, and leaves the output and the cache alone.

#include <gtest/gtest.h>

#include <limits>

#include "qfuse/tf.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

using enum DataType;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();

TensorView view_of(const std::optional<GuardedTensor>& tensor) {
  return tensor ? tensor->view : TensorView{};
}

/// A valid call of each form, for a test to spoil.
struct Call {
  ConstTensorView input;
  ConstTensorView weights;
  ConstTensorView bias;
  ConstTensorView residual;
  TensorView output;
  ConvolutionOptions convolution{};
  MatMulOptions matmul{};
  std::span<std::byte> workspace{};
};

struct Fault {
  const char* argument;
  const char* words;
  void (*spoil)(Call&);
};

void expect_refused(const Case& c, const std::vector<Fault>& faults) {
  const Tester tester(c, 1);
  const GuardedTensor output(c.output_type, tester.output_shape);
  for (const Fault& fault : faults) {
    const Context context({.threads = 1});
    Call call{tester.input.view, tester.weights.view, view_of(tester.bias),
              view_of(tester.residual), output.view};
    fault.spoil(call);
    call.convolution.bias = call.matmul.bias = call.bias;
    call.matmul.activation = call.convolution.activation;
    call.matmul.symmetric = call.convolution.symmetric;
    const RunOptions options{call.residual, call.workspace};
    EXPECT_TRUE(refused(
        fault.argument, fault.words,
        [&] {
          if (c.form == Form::kConvolution) {
            convolution(context, call.input, call.weights, call.output, call.convolution, options);
          } else if (c.form == Form::kMatMul) {
            MatMul(context, call.weights, call.matmul).run(call.input, call.output, options);
          } else {
            matmul(context, call.input, call.weights, call.output, call.matmul, options);
          }
        }))
        << fault.argument << " " << fault.words;
    EXPECT_TRUE(output.untouched()) << fault.words;
    EXPECT_EQ(context.cache_stats().misses, 0U) << fault.words;
  }
}

Case a_convolution() {
  return {.input = {1, 5, 5, 4}, .weights = {3, 3, 4, 4}, .residual = kUInt8};
}
Case a_matmul() {
  return {.form = Form::kMatMul, .input = {5, 4}, .weights = {4, 4}, .residual = kUInt8};
}
Case a_one_call_matmul() {
  return {
      .form = Form::kOneCallMatMul, .input = {2, 5, 4}, .weights = {2, 4, 4}, .residual = kUInt8};
}

TEST(Refusals, OfEveryProduct) {
  static constexpr std::array<float, 5> kScales{1, 1, 1, kNan, 1};
  // clang-format off
  const std::vector<Fault> faults = {
      {"input", "is int32, expected uint8 or int8", [](Call& c) { c.input.type = kInt32; }},
      {"input", "unknown type", [](Call& c) { c.input.type = DataType{9}; }},
      {"input", "null data", [](Call& c) { c.input.data = nullptr; }},
      {"input", "expected rank", [](Call& c) { c.input.shape = {}; }},
      {"input", "negative", [](Call& c) { c.input.shape[0] = -1; }},
      {"input", "the limit is", [](Call& c) { c.input.shape[0] = kHuge; }},
      {"input", "row stride -1", [](Call& c) { c.input.row_stride = -1; }},
      {"input", "the limit is", [](Call& c) { c.input.row_stride = kHuge; }},
      {"input", "scale nan", [](Call& c) { c.input.quantization.scale = kNan; }},
      {"input", "scale -1", [](Call& c) { c.input.quantization.scale = -1; }},
      {"input", "zero point 256", [](Call& c) { c.input.quantization.zero_point = 256; }},
      {"input", "is quantized along axis", [](Call& c) { c.input.quantization.scales = {c.weights.quantization.scales}; }},
      {"input", "symmetric", [](Call& c) { c.input.quantization.zero_point = 1, c.convolution.symmetric = true; }},
      {"weights", "is float32", [](Call& c) { c.weights.type = kFloat32; }},
      {"weights", "null data", [](Call& c) { c.weights.data = nullptr; }},
      {"weights", "expected rank", [](Call& c) { c.weights.shape = {}; }},
      {"weights", "negative", [](Call& c) { c.weights.shape[1] = -4; }},
      {"weights", "the limit is", [](Call& c) { c.weights.shape[0] = c.weights.shape[1] = 1LL << 32; }},
      {"weights", "has 5 scales", [](Call& c) { c.weights.quantization.scales = kScales; }},
      {"weights", "scale nan", [](Call& c) { c.weights.quantization.scales = {kScales.data(), 4}; }},
      {"weights", "along axis", [](Call& c) { c.weights.quantization.axis = -2; }},
      {"weights", "along axis 7", [](Call& c) { c.weights.quantization.axis = 7; }},
      {"bias", "has 3 elements, expected 4", [](Call& c) { c.bias.shape = {3}; }},
      {"bias", "expected rank 1", [](Call& c) { c.bias.shape = {1, 4}; }},
      {"bias", "is int8", [](Call& c) { c.bias.type = kInt8; }},
      {"bias", "aligned", [](Call& c) { c.bias.data = static_cast<const char*>(c.bias.data) - 1; }},
      {"bias", "nan", [](Call& c) { c.bias.data = kScales.data(); }},
      {"activation", "[2, 1]", [](Call& c) { c.convolution.activation = Activation::clip(2, 1); }},
      {"activation", "nan", [](Call& c) { c.convolution.activation.low = kNan; }},
      {"activation", "kind 9", [](Call& c) { c.convolution.activation.kind = Activation::Kind{9}; }},
      {"output", "has shape", [](Call& c) { c.output.shape[1] = 1; }},
      {"output", "null data", [](Call& c) { c.output.data = nullptr; }},
      {"output", "scale 0", [](Call& c) { c.output.quantization.scale = 0; }},
      {"output", "scale inf", [](Call& c) { c.output.quantization.scale = kInfinity; }},
      {"output", "zero point -1", [](Call& c) { c.output.quantization.zero_point = -1; }},
      {"output", "overlaps input", [](Call& c) { c.input.data = static_cast<char*>(c.output.data) - 1; }},
      {"output", "overlaps residual", [](Call& c) { c.residual.data = static_cast<char*>(c.output.data) - 1; }},
      {"residual", "has shape", [](Call& c) { c.residual.shape = {4}; }},
      {"residual", "is int32", [](Call& c) { c.residual.type = kInt32; }},
      {"residual", "scale 0", [](Call& c) { c.residual.quantization.scale = 0; }},
      {"workspace", "overlaps output", [](Call& c) { c.workspace = {static_cast<std::byte*>(c.output.data), 2}; }},
  };
  // clang-format on
  for (const Case& c : {a_convolution(), a_matmul(), a_one_call_matmul()})
    expect_refused(c, faults);
}

TEST(Refusals, OfAConvolution) {
  // clang-format off
  expect_refused(a_convolution(), {
      {"input", "only the batch", [](Call& c) { c.input.shape[1] = 0; }},
      {"input", "dense", [](Call& c) { c.input.row_stride = 5; }},
      {"weights", "no empty dimension", [](Call& c) { c.weights.shape[0] = 0; }},
      {"input", "has 3 channels, and weights takes 4", [](Call& c) { c.input.shape[3] = 3; }},
      {"weights", "spans 7 pixels", [](Call& c) { c.convolution.dilations.width = 3; }},
      {"weights", "zero point 128", [](Call& c) { c.weights.quantization.zero_point = 128; }},
      {"strides", "size 0", [](Call& c) { c.convolution.strides.height = 0; }},
      {"strides", "the limit is", [](Call& c) { c.convolution.strides.width = kHuge; }},
      {"dilations", "size -1", [](Call& c) { c.convolution.dilations.width = -1; }},
      {"dilations", "the limit is", [](Call& c) { c.convolution.dilations.height = kHuge; }},
      {"padding", "size -1", [](Call& c) { c.convolution.padding.left = -1; }},
      {"padding", "the limit is", [](Call& c) { c.convolution.padding.bottom = kHuge; }},
      {"padding", "keep_size", [](Call& c) { c.convolution.padding = {.top = 1, .keep_size = true}; }},
      {"output", "the limit is", [](Call& c) { c.convolution.padding = {1 << 20, 0, 1 << 20, 0}; }},
      {"groups", "is 0", [](Call& c) { c.convolution.groups = 0; }},
      {"groups", "is 3", [](Call& c) { c.convolution.groups = 3; }},
      {"layout", "is 9", [](Call& c) { c.convolution.layout = FilterLayout{9}; }},
  });
  // clang-format on
}

TEST(Refusals, OfAMatMul) {
  // clang-format off
  const std::vector<Fault> faults = {
      {"input", "inner dimension 5, and weights has 4", [](Call& c) { c.matmul.transpose_input = true; }},
      {"weights", "the limit is", [](Call& c) { c.weights.shape = {1, 1 << 25}; }},
      {"weights", "row stride 3", [](Call& c) { c.weights.row_stride = 3; }},
      {"output", "row stride 3", [](Call& c) { c.output.row_stride = 3; }},
  };
  expect_refused(a_matmul(), faults);
  expect_refused(a_matmul(), {{"weights", "above 0", [](Call& c) { c.weights.shape = {0, 4}; }}});
  expect_refused(a_one_call_matmul(), faults);
  expect_refused(a_one_call_matmul(), {
      {"weights", "broadcast", [](Call& c) { c.weights.shape[0] = 3; }},
      {"output", "overlaps weights", [](Call& c) { c.weights.data = c.output.data; }},
  });
  // clang-format on
}

TEST(Refusals, OfValidCallsLetAHostFallBack) {
  const Context context;
  const std::array<std::uint8_t, 64> codes{};
  const std::array<std::int8_t, 64> weights{};
  const std::array<float, 64> reals{};
  const std::array<float, 2> scales{1, 2};
  std::array<std::uint8_t, 64> out{};
  const ConstTensorView matrix = view(codes.data(), {2, 2});
  const ConstTensorView image = view(codes.data(), {1, 2, 2, 2});
  const ConstTensorView filter = view(weights.data(), {1, 1, 2, 2});
  const TensorView result = view(out.data(), {2, 2});
  const TensorView out_image = view(out.data(), {1, 2, 2, 2});
  const Quantization per_row{.scales = scales, .axis = 0};
  const MatMul op(context, view(weights.data(), {2, 2}));
  // clang-format off
  const std::vector<std::pair<const char*, std::function<void()>>> calls = {
      {"weights", [&] { MatMul(context, view(weights.data(), {2, 2}, per_row)); }},
      {"weights", [&] { MatMul(context, view(weights.data(), {2, 2, 2})); }},
      {"weights", [&] { MatMul(context, view(weights.data(), {2})); }},
      {"weights", [&] { MatMul(context, view(weights.data(), {0, 2})); }},
      {"weights", [&] { MatMul(context, view(reals.data(), {2, 2})); }},
      {"weights", [&] { Convolution(context, view(weights.data(), {1, 2, 2})); }},
      {"weights", [&] { Convolution(context, view(weights.data(), {1, 1, 1, 2, 2})); }},
      {"input", [&] { op.run(view(codes.data(), {2, 2}, {.scales = scales}), result); }},
      {"input", [&] { convolution(context, view(reals.data(), {1, 2, 2, 2}), filter, out_image); }},
      {"input", [&] { quantize(context, {reals.data(), kBFloat16, {2, 2}}, result); }},
      {"input", [&] { convolution(context, {codes.data(), kUInt8, {1, 2, 2, 2}, {}, 3}, filter, out_image); }},
      {"output", [&] { op.run(matrix, view(out.data(), {2, 2}, per_row)); }},
      {"residual", [&] { op.run(matrix, result, {.residual = view(codes.data(), {2, 2}, {.scales = scales})}); }},
      {"a", [&] { add(context, view(codes.data(), {2, 2}, per_row), matrix, result); }},
      {"b", [&] { add(context, matrix, view(reals.data(), {2, 2}), result); }},
      {"input", [&] { max_pool(context, view(reals.data(), {1, 2, 2, 2}), out_image, {}); }},
      {"padding", [&] { (void)pool_output_shape(image.shape, {.padding = {1, 1, 1, 1}}); }},
      {"output", [&] { requantize(context, view(codes.data(), {2, 2}, per_row), view(out.data(), {2, 2}, {.scales = scales})); }},
  };
  // clang-format on
  for (const auto& [argument, call] : calls) EXPECT_TRUE(is_unsupported(argument, call));
}

TEST(Refusals, OfSumsThatCouldOverflow) {
  const Context context;
  const std::vector<std::int8_t> weights(65794, -128);
  const std::vector<std::uint8_t> input(weights.size(), 255);
  std::int32_t sum = 0;
  const auto prepared = [&](std::int64_t depth) {
    MatMul(context, view(weights.data(), {depth, 1}))
        .run(view(input.data(), {1, depth}), view(&sum, {1, 1}));
  };
  const auto one_call = [&](std::int64_t depth) {
    matmul(context, view(input.data(), {1, depth}),
           view(weights.data(), {depth, 1}, {.zero_point = 127}), view(&sum, {1, 1}));
  };
  EXPECT_TRUE(refused("weights", "int32", [&] { prepared(65794); }));
  prepared(65793);
  EXPECT_EQ(sum, -2147483520);
  const std::vector<float> reals(weights.size());
  float real = 0;
  EXPECT_TRUE(refused("weights", "int32", [&] {
    matmul(context, view(reals.data(), {1, 65794}), view(weights.data(), {65794, 1}),
           view(&real, {1, 1}));
  }));
  one_call(33025);
  EXPECT_EQ(sum, -2147450625);
  const auto with_zero_point = [&](std::int64_t depth) {
    MatMul(context, view(weights.data(), {depth, 1}, {.zero_point = 127}))
        .run(view(input.data(), {1, depth}), view(&(sum = 0), {1, 1}));
  };
  EXPECT_TRUE(refused("weights", "int32", [&] { with_zero_point(33026); }));
  with_zero_point(33025);
  EXPECT_EQ(sum, -2147450625);
}

TEST(Refusals, OfCallsThatDifferFromThePlan) {
  const Tester tester(a_matmul(), 1);
  const GuardedTensor output(kUInt8, tester.output_shape);
  const Plan plan =
      MatMul(Context(), tester.weights.view).plan(tester.input.view.spec(), output.view.spec());
  EXPECT_TRUE(refused("activation", "a plan", [&] {
    plan.run(tester.input.view, output.view, {.activation = Activation::relu()});
  }));
  ConstTensorView other = tester.input.view;
  other.shape[0] = 4;
  EXPECT_TRUE(refused("input", "expected [5, 4]", [&] { plan.run(other, output.view); }));
  TensorView per_channel = output.view;
  per_channel.quantization.scales = tester.weights.view.quantization.scales;
  EXPECT_TRUE(
      refused("output", "per_channel_output", [&] { plan.run(tester.input.view, per_channel); }));
  EXPECT_TRUE(refused("residual", "without", [&] {
    plan.run(tester.input.view, output.view, {.residual = output.view});
  }));
  std::byte little{};
  EXPECT_TRUE(refused("workspace", "has 1 bytes", [&] {
    plan.run(tester.input.view, output.view, {.workspace = {&little, 1}});
  }));
  EXPECT_TRUE(output.untouched());
}

TEST(Refusals, SpareColumnSlicesOfOneMatrix) {
  std::array<std::uint8_t, 8> matrix{1, 2, 0, 0, 3, 4, 0, 0};
  const std::array<std::int8_t, 4> swap{0, 1, 1, 0};
  const TensorView left{matrix.data(), kUInt8, {2, 2}, {}, 4};
  const MatMul op(Context(), view(swap.data(), {2, 2}));
  EXPECT_TRUE(
      refused("output", "overlaps", [&] { op.run(left, {&matrix[1], kUInt8, {2, 2}, {}, 4}); }));
  op.run(left, {&matrix[2], kUInt8, {2, 2}, {}, 4});
  EXPECT_EQ(matrix, (std::array<std::uint8_t, 8>{1, 2, 2, 1, 3, 4, 4, 3}));
}

TEST(Refusals, OfTensorFlowRangesThatAreNotFinite) {
  const Context context;
  const Tester tester({.input = {1, 3, 3, 4}, .weights = {1, 1, 4, 4}, .residual = kUInt8}, 1);
  const GuardedTensor output(kUInt8, {1, 3, 3, 4});
  const std::array names{"min_input",   "max_input",   "min_freezed_output", "max_freezed_output",
                         "min_summand", "max_summand", "min_filter",         "max_filter"};
  for (std::size_t spoiled = 0; spoiled < names.size(); ++spoiled) {
    for (const float bad : {kNan, kInfinity, -kInfinity}) {
      std::array<float, 8> r{0, 1, 0, 1, 0, 1, -1, 1};
      r[spoiled] = bad;
      EXPECT_TRUE(refused(names[spoiled], "finite", [&] {
        tf::quantized_conv(
            context, tf::ConvOp::kConv2DWithBiasSumAndReluAndRequantize,
            {tester.input.view, r[0], r[1], r[2], r[3], view_of(tester.residual), r[4], r[5]},
            {tester.weights.view, view_of(tester.bias), r[6], r[7]}, {}, {output.view});
      }));
    }
  }
  EXPECT_TRUE(output.untouched());
}

}  // namespace
}  // namespace qfuse::test
