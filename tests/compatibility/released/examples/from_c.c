// A fully connected layer with a fused ReLU, through the C API.

#include <stdio.h>

#include "qfuse/c_api.h"

int main(void) {
  const int8_t weight_codes[] = {127, -128, 64, 3};
  const uint8_t input_codes[] = {255, 20};
  float result[2];
  const int64_t matrix[] = {2, 2};
  const int64_t row[] = {1, 2};

  const qfuse_tensor weights = {.data = weight_codes,
                                .type = QFUSE_INT8,
                                .rank = 2,
                                .dims = matrix,
                                .quantization = {.scale = 0.25F}};
  const qfuse_tensor input = {.data = input_codes,
                              .type = QFUSE_UINT8,
                              .rank = 2,
                              .dims = row,
                              .quantization = {.scale = 0.5F, .zero_point = 10}};
  const qfuse_tensor output = {.data = result, .type = QFUSE_FLOAT32, .rank = 2, .dims = row};
  const qfuse_matmul_options options = {.struct_size = sizeof options,
                                        .activation = {.kind = QFUSE_ACTIVATION_RELU}};

  qfuse_context* context = NULL;
  qfuse_matmul* op = NULL;
  qfuse_error error;
  const int failed = qfuse_context_create(NULL, &context, &error) != QFUSE_OK ||
                     qfuse_matmul_create(context, &weights, &options, &op, &error) != QFUSE_OK ||
                     qfuse_matmul_run(op, &input, &output, NULL, &error) != QFUSE_OK;
  if (failed) {
    fprintf(stderr, "%s\n", error.message);
  } else {
    printf("%.3f %.3f\n", result[0], result[1]);
  }
  qfuse_matmul_destroy(op);
  qfuse_context_destroy(context);
  return failed;
}
