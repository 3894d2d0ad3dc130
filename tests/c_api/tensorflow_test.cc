// TensorFlow's ops, each with attributes that change its result.

#include <array>

#include "tests/c_api/fixtures.h"

namespace qfuse::test {
namespace {

TEST(CTensorFlow, DepthwiseWithAttributesInBothForms) {
  const OwnedContext context;
  const U8 input({1, 1, 5, 1}, {10, 20, 30, 40, 50}), output({1, 1, 3, 2});
  const I8 filter({1, 2, 1, 2}, {1, -1, 2, 3});
  const F32 bias({2}, {2, -4}), min_filter({2}, {-127, -254}), max_filter({2}, {127, 254});
  const Dims padding_list{0, 0, 0, 0, 0, 2, 0, 0};
  qfuse_tf_depthwise_constants constants{sizeof(constants),
                                         filter,
                                         bias,
                                         min_filter,
                                         max_filter,
                                         {1, 1, 2, 1},
                                         {1, 1, 2, 1},
                                         padding_list.data(),
                                         8,
                                         QFUSE_TF_PADDING_VALID,
                                         0};
  const qfuse_tf_depthwise_inputs inputs{sizeof(inputs), input, 0, 255, 0, 510};
  // The windows are (10, 30), (30, 50) and (50, 0), and a code of the output stands for 2.
  const Bytes expected{36, 78, 66, 118, 26, 0};
  qfuse_range range{};
  EXPECT_OK(qfuse_tf_quantized_depthwise_conv2d_with_bias_and_relu_and_requantize, context, &inputs,
            &constants, output, &range);
  EXPECT_EQ(output.values, expected);
  EXPECT_EQ(std::pair(range.min, range.max), std::pair(0.F, 510.F));

  // SAME pads one pixel on each side instead: (0, 20), (20, 40) and (40, 0).
  constants.padding_list_count = 0;
  constants.padding = QFUSE_TF_PADDING_SAME;
  OwnedTfDepthwise op;
  ShapeOut shape;
  EXPECT_OK(qfuse_tf_depthwise_create, context, &constants, &op.handle);
  EXPECT_OK(qfuse_tf_depthwise_output_shape, op, input, &shape.c);
  EXPECT_EQ(shape.dims(), output.dims);
  EXPECT_OK(qfuse_tf_depthwise_run, op, &inputs, output, nullptr);
  EXPECT_EQ(output.values, (Bytes{21, 58, 51, 98, 21, 0}));
}

TEST(CTensorFlow, MatMulWithAttributesInBothForms) {
  const OwnedContext context;
  const U8 a({2, 1}, {255, 254});
  const I8 b({3, 2}, {127, 127, -128, -128, 1, 0});
  const F32 bias({3}, {1, 2, 3}), out({1, 3});
  qfuse_tf_matmul_constants constants{sizeof(constants), b, bias, -127, 127, 1, 1,
                                      QFUSE_TF_SCALED,   0};
  const qfuse_tf_matmul_inputs scaled{sizeof(scaled), a, -5, 255};
  EXPECT_OK(qfuse_tf_quantized_matmul_with_bias_and_dequantize, context, &scaled, &constants, out);
  EXPECT_EQ(out.values, (Reals{509 * 127 + 1, 509 * -128 + 2, 258}));

  constants.input_quant_mode = QFUSE_TF_MIN_FIRST;
  const qfuse_tf_matmul_inputs shifted{sizeof(shifted), a, -5, 250};
  OwnedTfMatMul op;
  ShapeOut shape;
  EXPECT_OK(qfuse_tf_matmul_create, context, &constants, &op.handle);
  EXPECT_OK(qfuse_tf_matmul_output_shape, op, a, &shape.c);
  EXPECT_EQ(shape.dims(), out.dims);
  EXPECT_OK(qfuse_tf_matmul_run, op, &shifted, out);
  EXPECT_EQ(out.values, (Reals{499 * 127 + 1, 499 * -128 + 2, 253}));
}

TEST(CTensorFlow, OpsWithoutWeights) {
  const OwnedContext context;
  const I32 sums({1, 1, 2, 2}, {1 << 30, -5, 7, 1 << 28}), clipped({1, 1, 2, 2});
  const F32 mins({2}, {-2, -64}), maxes({2}, {2, 1});
  qfuse_range range{};
  EXPECT_OK(qfuse_tf_requantization_range_per_channel, context, sums, mins, maxes, 100, &range);
  EXPECT_EQ(std::pair(range.min, range.max), std::pair(-8.F, 8.F));
  EXPECT_OK(qfuse_tf_requantization_range_per_channel, context, sums, mins, maxes, 6, &range);
  EXPECT_EQ(range.max, 6);

  EXPECT_OK(qfuse_tf_uniform_quantized_clip_by_value, context, sums, I32({2}, {0, 9}),
            I32({2}, {100, 200}), F32({2}, {1, 1}), I32({2}), 2, clipped);
  EXPECT_EQ(clipped.values, (Ints{100, 0, 9, 200}));

  const U8 features({3}, {0, 12, 255}), activations({3});
  EXPECT_OK(qfuse_tf_quantized_relu_x, context, features, 6, -10, 245, activations, &range);
  EXPECT_EQ(activations.values, (Bytes{10, 12, 16}));
  EXPECT_EQ(std::pair(range.min, range.max), std::pair(-10.F, 245.F));
}

}  // namespace
}  // namespace qfuse::test
