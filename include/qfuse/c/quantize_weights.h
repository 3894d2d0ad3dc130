#pragma once

// Quantizing a matmul's float weights. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"
#include "qfuse/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming)

/// `scales` has room for `count` values, one for each row.
QFUSE_API qfuse_status qfuse_quantize_weights(const qfuse_context* context,
                                              const qfuse_tensor* weights,
                                              const qfuse_tensor* codes, float* scales,
                                              size_t count, qfuse_error* error);

typedef struct qfuse_weight_block_options {
  size_t struct_size;
  /// It may be NULL.
  const qfuse_tensor* zero_points;
  /// 0 means 32.
  int32_t block_size;
  int32_t reserved;
} qfuse_weight_block_options;

/// The results are the fields of a qfuse_block_weights in the format QFUSE_BLOCKS_MATMUL_NBITS.
QFUSE_API qfuse_status qfuse_quantize_weight_blocks(
    const qfuse_context* context, const qfuse_tensor* weights, const qfuse_tensor* codes,
    const qfuse_tensor* scales, const qfuse_weight_block_options* options, qfuse_error* error);

// NOLINTEND(readability-identifier-naming)
#ifdef __cplusplus
}
#endif
