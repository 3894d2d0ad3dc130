#pragma once

// Attention and its cache. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"
#include "qfuse/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming)

/// A borrowed tensor `[batch, heads, tokens, depth]` whose last axis is contiguous.
typedef struct qfuse_heads {
  size_t struct_size;
  /// Written, like the scales, only if the tensor is an output or a cache.
  const void* data;
  qfuse_data_type type;
  /// For int8 and uint8, as are the fields from `scales` on.
  int32_t zero_point;
  int64_t shape[4];
  /// Three, in elements. NULL means dense.
  const int64_t* strides;
  const void* scales;
  /// The defaults are float32, and a scale for each row.
  qfuse_data_type scale_type;
  qfuse_granularity granularity;
  /// Four, in scales. NULL means dense.
  const int64_t* scale_strides;
  /// The default is 32.
  int64_t block_stride;
} qfuse_heads;

typedef struct qfuse_attention_options {
  size_t struct_size;
  int32_t has_scale;
  float scale;
  float soft_cap;
  int32_t causal;
  int32_t has_window_before;
  int32_t has_window_after;
  int64_t window_before;
  int64_t window_after;
  const int64_t* key_lengths;
  size_t key_length_count;
  const int64_t* query_offsets;
  size_t query_offset_count;
  const qfuse_heads* mask;
  const qfuse_heads* bias;
} qfuse_attention_options;

QFUSE_API qfuse_status qfuse_attention(const qfuse_context* context, const qfuse_heads* queries,
                                       const qfuse_heads* keys, const qfuse_heads* values,
                                       const qfuse_heads* output,
                                       const qfuse_attention_options* options, qfuse_error* error);

QFUSE_API qfuse_status qfuse_append_to_cache(const qfuse_context* context,
                                             const qfuse_heads* tokens, const qfuse_heads* cache,
                                             const int64_t* positions, size_t position_count,
                                             qfuse_error* error);

// NOLINTEND(readability-identifier-naming)
#ifdef __cplusplus
}
#endif
