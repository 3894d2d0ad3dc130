// Compiled as strict C99, in the style that a C host would write.

#include <string.h>

#include "qfuse/c_api.h"

static const char* first_failure(const qfuse_context* context, qfuse_matmul** op) {
  const int8_t weight_codes[] = {127, -128, 127, -128};
  const qfuse_tensor weights = {.data = weight_codes,
                                .type = QFUSE_INT8,
                                .rank = 2,
                                .dims = (int64_t[]){2, 2},
                                .quantization = {.scale = 0.5F}};
  const qfuse_matmul_options options = {.struct_size = sizeof options,
                                        .activation = {.kind = QFUSE_ACTIVATION_RELU}};
  if (qfuse_matmul_create(context, &weights, &options, op, NULL) != QFUSE_OK) return "create";

  const uint8_t codes[] = {255, 255};
  float result[] = {-1, -1};
  const int64_t dims[] = {1, 2};
  const qfuse_tensor input = {
      .data = codes, .type = QFUSE_UINT8, .rank = 2, .dims = dims, .quantization = {.scale = 1}};
  const qfuse_tensor output = {.data = result, .type = QFUSE_FLOAT32, .rank = 2, .dims = dims};
  if (qfuse_matmul_run(*op, &input, &output, NULL, NULL) != QFUSE_OK) return "run";
  if (result[0] != 255 * 127 || result[1] != 0) return "values";

  qfuse_error error;
  if (qfuse_matmul_run(*op, NULL, &output, NULL, &error) != QFUSE_INVALID_ARGUMENT) return "status";
  if (strcmp(error.message, "qfuse_matmul_run: input is null, expected a valid pointer") != 0) {
    return "message";
  }
  return NULL;
}

const char* first_failure_in_c(void) {
  qfuse_context* context = NULL;
  qfuse_matmul* op = NULL;
  if (qfuse_context_create(NULL, &context, NULL) != QFUSE_OK) return "context";
  const char* failure = first_failure(context, &op);
  qfuse_context_destroy(context);
  qfuse_matmul_destroy(op);
  return failure;
}
