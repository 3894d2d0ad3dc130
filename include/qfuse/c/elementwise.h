#pragma once

// The ops without weights. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"
#include "qfuse/c/options.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

// ---- Quantization and ranges ----

typedef struct qfuse_range_options {
  size_t struct_size;
  int32_t symmetric;
  int32_t reserved;
} qfuse_range_options;

typedef struct qfuse_dynamic_options {
  size_t struct_size;
  qfuse_granularity granularity;  ///< The default is per row.
  int32_t symmetric;
} qfuse_dynamic_options;

QFUSE_API qfuse_status qfuse_quantize(const qfuse_context* context, const qfuse_tensor* input,
                                      const qfuse_tensor* output, qfuse_error* error);
QFUSE_API qfuse_status qfuse_dequantize(const qfuse_context* context, const qfuse_tensor* input,
                                        const qfuse_tensor* output, qfuse_error* error);
QFUSE_API qfuse_status qfuse_requantize(const qfuse_context* context, const qfuse_tensor* input,
                                        const qfuse_tensor* output, qfuse_error* error);
QFUSE_API qfuse_status qfuse_quantization_for(qfuse_range range, qfuse_data_type type,
                                              const qfuse_range_options* options,
                                              qfuse_quantization* quantization, qfuse_error* error);
/// `quantization` may be the output's own.
QFUSE_API qfuse_status qfuse_quantize_dynamic(const qfuse_context* context,
                                              const qfuse_tensor* input, const qfuse_tensor* output,
                                              const qfuse_range_options* options,
                                              qfuse_quantization* quantization, qfuse_error* error);
QFUSE_API qfuse_status qfuse_scale_count(const qfuse_tensor* input, qfuse_granularity granularity,
                                         size_t* count, qfuse_error* error);
/// quantize_dynamic per row or block. `scales` and `zero_points` each have room for `count` values.
/// If the range is symmetric, `zero_points` may be NULL. `quantization` points to them.
QFUSE_API qfuse_status qfuse_quantize_dynamic_rows(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* output,
    float* scales, int32_t* zero_points, size_t count, const qfuse_dynamic_options* options,
    qfuse_quantization* quantization, qfuse_error* error);
QFUSE_API qfuse_status qfuse_value_range(const qfuse_context* context, const qfuse_tensor* input,
                                         qfuse_range* range, qfuse_error* error);

// ---- Clip, add, multiply, lookup, pooling and concat ----

typedef struct qfuse_clip_options {
  size_t struct_size;
  /// No bound, one for the whole tensor, or one per index along the axis.
  const int32_t* mins;
  size_t min_count;
  const int32_t* maxes;
  size_t max_count;
  /// Without one, the axis is the last.
  int32_t has_axis;
  int32_t axis;
} qfuse_clip_options;

typedef struct qfuse_add_options {
  size_t struct_size;
  qfuse_activation activation;
  int32_t reserved;
} qfuse_add_options;

typedef struct qfuse_pool_options {
  size_t struct_size;
  qfuse_size_2d window;
  qfuse_size_2d strides;
  qfuse_padding padding;
  int32_t count_padding;
  int32_t reserved;
  int64_t ceil_mode;
} qfuse_pool_options;

QFUSE_API qfuse_status qfuse_clip(const qfuse_context* context, const qfuse_tensor* input,
                                  const qfuse_tensor* output, const qfuse_clip_options* options,
                                  qfuse_error* error);
QFUSE_API qfuse_status qfuse_relu_x(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* output, float max_value,
                                    qfuse_error* error);
QFUSE_API qfuse_status qfuse_add_output_shape(const qfuse_tensor* a, const qfuse_tensor* b,
                                              qfuse_shape* shape, qfuse_error* error);
QFUSE_API qfuse_status qfuse_add(const qfuse_context* context, const qfuse_tensor* a,
                                 const qfuse_tensor* b, const qfuse_tensor* output,
                                 const qfuse_add_options* options, qfuse_error* error);
/// Its shape is that of qfuse_add_output_shape().
QFUSE_API qfuse_status qfuse_multiply(const qfuse_context* context, const qfuse_tensor* a,
                                      const qfuse_tensor* b, const qfuse_tensor* output,
                                      qfuse_error* error);
QFUSE_API qfuse_status qfuse_lookup(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* table, const qfuse_tensor* output,
                                    qfuse_error* error);
QFUSE_API qfuse_status qfuse_pool_output_shape(const qfuse_tensor* input,
                                               const qfuse_pool_options* options,
                                               qfuse_shape* shape, qfuse_error* error);
QFUSE_API qfuse_status qfuse_max_pool(const qfuse_context* context, const qfuse_tensor* input,
                                      const qfuse_tensor* output, const qfuse_pool_options* options,
                                      qfuse_error* error);
QFUSE_API qfuse_status qfuse_average_pool(const qfuse_context* context, const qfuse_tensor* input,
                                          const qfuse_tensor* output,
                                          const qfuse_pool_options* options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_global_average_pool(const qfuse_context* context,
                                                 const qfuse_tensor* input,
                                                 const qfuse_tensor* output, qfuse_error* error);
QFUSE_API qfuse_status qfuse_concat_output_shape(const qfuse_tensor* inputs, size_t input_count,
                                                 int32_t axis, qfuse_shape* shape,
                                                 qfuse_error* error);
QFUSE_API qfuse_status qfuse_concat(const qfuse_context* context, const qfuse_tensor* inputs,
                                    size_t input_count, int32_t axis, const qfuse_tensor* output,
                                    qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
