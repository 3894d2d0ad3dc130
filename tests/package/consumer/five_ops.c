// Runs the five main ops and prints their results. five_ops.cc does the same in C++.

#include <qfuse/c_api.h>
#include <stdio.h>
#include <stdlib.h>

#define TENSOR(pointer, data_type, ...)                                        \
  (&(qfuse_tensor){.data = (pointer),                                          \
                   .type = (data_type),                                        \
                   .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                   .dims = (int64_t[]){__VA_ARGS__}})
#define SCALAR(pointer, data_type) (&(qfuse_tensor){.data = (pointer), .type = (data_type)})

static qfuse_error error;

static void check(qfuse_status status) {
  if (status != QFUSE_OK) {
    fprintf(stderr, "%s\n", error.message);
    exit(1);
  }
}

int main(void) {
  qfuse_context* context = NULL;
  check(qfuse_context_create(NULL, &context, &error));
  const uint8_t codes[] = {255, 200};
  const int8_t weights[] = {127, 100};
  const float weight_range[] = {-127, 127};
  const float biases[] = {15, 400};
  const int32_t sums[] = {-16777217, 1 << 30};
  const int32_t bounds[] = {-16777219, 16777219, 0};
  const float lows[] = {-4, -6};
  const float highs[] = {4, 6};
  uint8_t bytes[2] = {0};
  int32_t clipped[2] = {0};
  float real = 0;
  qfuse_range range;

  const qfuse_tf_depthwise_inputs image = {
      sizeof image, TENSOR(codes, QFUSE_UINT8, 1, 1, 1, 2), 0, 255, 0, 51000};
  const qfuse_tf_depthwise_constants filter = {
      .struct_size = sizeof filter,
      .filter = TENSOR(weights, QFUSE_INT8, 1, 1, 2, 1),
      .bias = TENSOR(biases, QFUSE_FLOAT32, 2),
      .min_filter = SCALAR(&weight_range[0], QFUSE_FLOAT32),
      .max_filter = SCALAR(&weight_range[1], QFUSE_FLOAT32)};
  check(qfuse_tf_quantized_depthwise_conv2d_with_bias_and_relu_and_requantize(
      context, &image, &filter, TENSOR(bytes, QFUSE_UINT8, 1, 1, 1, 2), NULL, &error));
  printf("depthwise %d %d\n", bytes[0], bytes[1]);

  const qfuse_tf_matmul_inputs a = {sizeof a, TENSOR(codes, QFUSE_UINT8, 1, 2), 0, 255};
  const qfuse_tf_matmul_constants b = {.struct_size = sizeof b,
                                       .b = TENSOR(weights, QFUSE_INT8, 2, 1),
                                       .bias = TENSOR(biases, QFUSE_FLOAT32, 1),
                                       .min_b = weight_range[0],
                                       .max_b = weight_range[1]};
  check(qfuse_tf_quantized_matmul_with_bias_and_dequantize(
      context, &a, &b, TENSOR(&real, QFUSE_FLOAT32, 1, 1), &error));
  printf("matmul %g\n", real);

  check(qfuse_tf_requantization_range_per_channel(
      context, TENSOR(sums, QFUSE_INT32, 1, 1, 1, 2), TENSOR(lows, QFUSE_FLOAT32, 2),
      TENSOR(highs, QFUSE_FLOAT32, 2), 6, &range, &error));
  printf("range %g %g\n", range.min, range.max);

  check(qfuse_tf_uniform_quantized_clip_by_value(
      context, TENSOR(sums, QFUSE_INT32, 2), SCALAR(&bounds[0], QFUSE_INT32),
      SCALAR(&bounds[1], QFUSE_INT32), SCALAR(highs, QFUSE_FLOAT32),
      SCALAR(&bounds[2], QFUSE_INT32), -1, TENSOR(clipped, QFUSE_INT32, 2), &error));
  printf("clip %d %d\n", clipped[0], clipped[1]);

  const qfuse_tensor* features = TENSOR(codes, QFUSE_UINT8, 2);
  check(qfuse_tf_quantized_relu_x(context, features, 210, 0, 255, TENSOR(bytes, QFUSE_UINT8, 2),
                                  NULL, &error));
  printf("relu %d %d\n", bytes[0], bytes[1]);

  if (qfuse_tf_quantized_relu_x(context, features, 210, 0, 255, TENSOR(bytes, QFUSE_UINT8, 1), NULL,
                                &error) == QFUSE_INVALID_ARGUMENT) {
    printf("refused %s\n", error.argument);
  }
  printf("version %s\n", qfuse_version());
  qfuse_context_destroy(context);
  return 0;
}
