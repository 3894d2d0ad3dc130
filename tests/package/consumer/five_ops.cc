// Runs the five main ops and prints their results. five_ops.c does the same in C.

#include <qfuse/qfuse.h>
#include <qfuse/tf.h>

#include <cstdint>
#include <cstdio>

int main() try {
  namespace tf = qfuse::tf;
  using qfuse::view;
  const qfuse::Context context;
  const std::uint8_t codes[] = {255, 200};
  const std::int8_t weights[] = {127, 100};
  const float biases[] = {15, 400};
  const std::int32_t sums[] = {-16777217, 1 << 30};
  const std::int32_t bounds[] = {-16777219, 16777219, 0};
  const float lows[] = {-4, -6};
  const float highs[] = {4, 6};
  std::uint8_t bytes[2] = {};
  std::int32_t clipped[2] = {};
  float real = 0;

  tf::quantized_depthwise_conv2d_with_bias_and_relu_and_requantize(
      context, {view(codes, {1, 1, 1, 2}), 0.0F, 255.0F, 0.0F, 51000.0F},
      {view(weights, {1, 1, 2, 1}), view(biases, {2}), -127.0F, 127.0F}, {},
      view(bytes, {1, 1, 1, 2}));
  std::printf("depthwise %d %d\n", bytes[0], bytes[1]);

  tf::quantized_matmul_with_bias_and_dequantize(
      context, {view(codes, {1, 2}), 0.0F, 255.0F},
      {view(weights, {2, 1}), view(biases, {1}), -127.0F, 127.0F}, {}, view(&real, {1, 1}));
  std::printf("matmul %g\n", real);

  const qfuse::Range range = tf::requantization_range_per_channel(
      context, view(sums, {1, 1, 1, 2}), view(lows, {2}), view(highs, {2}), 6);
  std::printf("range %g %g\n", range.min, range.max);

  tf::uniform_quantized_clip_by_value(context, view(sums, {2}), view(&bounds[0], {}),
                                      view(&bounds[1], {}), {1.0F, view(&bounds[2], {})},
                                      view(clipped, {2}));
  std::printf("clip %d %d\n", clipped[0], clipped[1]);

  tf::quantized_relu_x(context, view(codes, {2}), 210.0F, 0.0F, 255.0F, view(bytes, {2}));
  std::printf("relu %d %d\n", bytes[0], bytes[1]);

  try {
    tf::quantized_relu_x(context, view(codes, {2}), 210.0F, 0.0F, 255.0F, view(bytes, {1}));
  } catch (const qfuse::Error& error) {
    std::printf("refused %s\n", error.argument());
  }
  std::printf("version %s\n", qfuse::version());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
