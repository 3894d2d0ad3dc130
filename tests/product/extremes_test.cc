// Scales and depths that the vector epilogues cannot hold.

#include <cmath>

#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

TEST(Extremes, ScalesMayBeOfAnySize) {
  const Context context({.threads = 2});
  Random random(71);
  for (int index = 0; index < 200; ++index) {
    Case c = index % 2 == 0 ? random_convolution(random) : random_matmul(random);
    c.per_channel_output = false;
    if (!is_selected(index)) continue;
    Tester tester(c, index);
    const int exponent = random.pick({90, -110});
    float& input_scale = tester.input.view.quantization.scale;
    input_scale = std::ldexp(input_scale, exponent);
    tester.output_quantization.scale = std::ldexp(tester.output_quantization.scale, exponent);
    tester.update();
    ASSERT_TRUE(tester.check(context));
  }
}

TEST(Extremes, AOneCallMatMulMayBeOfAnyDepth) {
  const Context context({.threads = 2});
  Random random(72);
  for (int index = 0; index < 40; ++index) {
    Case c = random_matmul(random);
    const std::int64_t depth = random.pick<std::int64_t>({33026, 65794, 99075});
    c.form = Form::kOneCallMatMul;
    c.input = c.transpose_input ? Shape{2, depth, 2} : Shape{2, 2, depth};
    c.weights = c.transpose_weights ? Shape{2, 1, 3, depth} : Shape{2, 1, depth, 3};
    if (is_selected(index)) {
      ASSERT_TRUE(Tester(c, index).check(context));
    }
  }
}

TEST(Extremes, AOneCallMatMulWithoutDepthGivesItsBias) {
  const float bias[] = {-1, 2};
  const GuardedTensor input(DataType::kUInt8, {3, 0});
  const GuardedTensor weights(DataType::kInt8, {0, 2});
  const GuardedTensor output(DataType::kFloat32, {3, 2});
  matmul(Context(), input.view, weights.view, output.view,
         {.bias = view(bias, {2}), .activation = Activation::relu()});
  for (int i = 0; i < output.size(); ++i) EXPECT_EQ(output.at(i), i % 2 * 2);
}

TEST(RunOptions, MayReplaceTheActivation) {
  const Context context;
  Random random(73);
  for (int index = 0; index < 40; ++index) {
    const Tester tester(random_convolution(random), index);
    ConvolutionOptions other = tester.convolution_options();
    other.activation = Activation::clip(5, 6);
    const Convolution op(context, tester.weights.view, other);
    ASSERT_TRUE(tester.check([&](const TensorView& output, RunOptions options) {
      options.activation = tester.spec.activation;
      op.run(tester.input.view, output, options);
    }));
  }
}

}  // namespace
}  // namespace qfuse::test
