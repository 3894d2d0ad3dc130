#pragma once

// Convolution, matmul and their plans. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"
#include "qfuse/c/options.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

// ---- Plans ----

/// A plan is made for the types, shapes and row strides of input, output and residual, and for
/// whether the output's quantization has vectors.
typedef struct qfuse_plan qfuse_plan;

typedef struct qfuse_plan_info {
  size_t struct_size;
  const char* implementation;  ///< Valid while the plan is.
  size_t workspace_bytes;
  int32_t is_reference;
  int32_t reserved;
} qfuse_plan_info;

QFUSE_API void qfuse_plan_destroy(qfuse_plan* plan);
QFUSE_API qfuse_status qfuse_plan_get_info(const qfuse_plan* plan, qfuse_plan_info* info,
                                           qfuse_error* error);
QFUSE_API qfuse_status qfuse_plan_run(const qfuse_plan* plan, const qfuse_tensor* input,
                                      const qfuse_tensor* output,
                                      const qfuse_run_options* run_options, qfuse_error* error);

// ---- Convolution ----

typedef struct qfuse_convolution qfuse_convolution;

typedef int32_t qfuse_filter_layout;
enum { QFUSE_FILTER_HWIO = 0, QFUSE_FILTER_OIHW = 1, QFUSE_FILTER_OHWI = 2 };

typedef struct qfuse_convolution_options {
  size_t struct_size;
  const qfuse_tensor* bias;
  qfuse_activation activation;
  qfuse_filter_layout layout;
  qfuse_size_2d strides;
  qfuse_size_2d dilations;
  qfuse_padding padding;
  int64_t groups;  ///< 0 means 1.
  int32_t symmetric;
  int32_t reserved;
  const char* name;
} qfuse_convolution_options;

QFUSE_API qfuse_status qfuse_convolution_create(const qfuse_context* context,
                                                const qfuse_tensor* weights,
                                                const qfuse_convolution_options* options,
                                                qfuse_convolution** op, qfuse_error* error);
QFUSE_API void qfuse_convolution_destroy(qfuse_convolution* op);
QFUSE_API qfuse_status qfuse_convolution_output_shape(const qfuse_convolution* op,
                                                      const qfuse_tensor* input, qfuse_shape* shape,
                                                      qfuse_error* error);
QFUSE_API qfuse_status qfuse_convolution_run(const qfuse_convolution* op, const qfuse_tensor* input,
                                             const qfuse_tensor* output,
                                             const qfuse_run_options* run_options,
                                             qfuse_error* error);
QFUSE_API qfuse_status qfuse_convolution_plan(const qfuse_convolution* op,
                                              const qfuse_tensor* input, const qfuse_tensor* output,
                                              const qfuse_run_options* run_options,
                                              qfuse_plan** plan, qfuse_error* error);
QFUSE_API qfuse_status qfuse_convolution_weight_bytes(const qfuse_convolution* op, size_t* bytes,
                                                      qfuse_error* error);
/// The one-call form. It packs the weights on every call.
QFUSE_API qfuse_status qfuse_convolution_once(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* weights,
    const qfuse_tensor* output, const qfuse_convolution_options* options,
    const qfuse_run_options* run_options, qfuse_error* error);

// ---- Transposed convolution ----

typedef struct qfuse_transposed_convolution qfuse_transposed_convolution;

typedef struct qfuse_transposed_convolution_options {
  size_t struct_size;
  const qfuse_tensor* bias;
  qfuse_activation activation;
  qfuse_filter_layout layout;
  qfuse_size_2d strides;
  qfuse_size_2d dilations;
  qfuse_padding padding;
  int64_t groups;  ///< 0 means 1.
  int64_t output_padding_height;
  int64_t output_padding_width;
  const char* name;
} qfuse_transposed_convolution_options;

QFUSE_API qfuse_status
qfuse_transposed_convolution_create(const qfuse_context* context, const qfuse_tensor* weights,
                                    const qfuse_transposed_convolution_options* options,
                                    qfuse_transposed_convolution** op, qfuse_error* error);
QFUSE_API void qfuse_transposed_convolution_destroy(qfuse_transposed_convolution* op);
QFUSE_API qfuse_status qfuse_transposed_convolution_output_shape(
    const qfuse_transposed_convolution* op, const qfuse_tensor* input, qfuse_shape* shape,
    qfuse_error* error);
QFUSE_API qfuse_status qfuse_transposed_convolution_run(const qfuse_transposed_convolution* op,
                                                        const qfuse_tensor* input,
                                                        const qfuse_tensor* output,
                                                        const qfuse_run_options* run_options,
                                                        qfuse_error* error);
QFUSE_API qfuse_status qfuse_transposed_convolution_warm_up(const qfuse_transposed_convolution* op,
                                                            const qfuse_tensor* input,
                                                            const qfuse_tensor* output,
                                                            const qfuse_run_options* run_options,
                                                            qfuse_error* error);
QFUSE_API qfuse_status qfuse_transposed_convolution_weight_bytes(
    const qfuse_transposed_convolution* op, size_t* bytes, qfuse_error* error);

// ---- Matmul ----

typedef struct qfuse_matmul qfuse_matmul;

typedef struct qfuse_matmul_options {
  size_t struct_size;
  const qfuse_tensor* bias;
  qfuse_activation activation;
  int32_t transpose_input;
  int32_t transpose_weights;
  int32_t symmetric;
  const qfuse_tensor* gate_bias;
  qfuse_granularity input_granularity;
  int32_t reserved;
  const char* name;
  int64_t varying_rows;
} qfuse_matmul_options;

typedef int32_t qfuse_block_format;
enum {
  QFUSE_BLOCKS_MATMUL_NBITS = 0,
  QFUSE_BLOCKS_Q4_0 = 1,
  QFUSE_BLOCKS_Q8_0 = 2,
  QFUSE_BLOCKS_Q4_K = 3,
  QFUSE_BLOCKS_Q6_K = 4,
  QFUSE_BLOCKS_Q5_K = 5,
  QFUSE_BLOCKS_Q5_0 = 6,
  QFUSE_BLOCKS_Q4_1 = 7,
  QFUSE_BLOCKS_Q5_1 = 8,
  QFUSE_BLOCKS_IQ4_NL = 9,
  QFUSE_BLOCKS_IQ4_XS = 10,
  QFUSE_BLOCKS_MXFP4 = 11
};

typedef struct qfuse_block_weights {
  size_t struct_size;
  int64_t depth;
  int64_t columns;
  const void* data;
  size_t bytes;
  qfuse_block_format format;
  /// The rest is for QFUSE_BLOCKS_MATMUL_NBITS alone. Here 0 means 4 bits, and blocks of 32.
  int32_t bits;
  int32_t block_size;
  int32_t reserved;
  const qfuse_tensor* scales;
  const qfuse_tensor* zero_points;
} qfuse_block_weights;

QFUSE_API qfuse_status qfuse_matmul_create(const qfuse_context* context,
                                           const qfuse_tensor* weights,
                                           const qfuse_matmul_options* options, qfuse_matmul** op,
                                           qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_create_from_blocks(const qfuse_context* context,
                                                       const qfuse_block_weights* weights,
                                                       const qfuse_matmul_options* options,
                                                       qfuse_matmul** op, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_create_gated(const qfuse_context* context,
                                                 const qfuse_tensor* gate,
                                                 const qfuse_tensor* weights,
                                                 const qfuse_matmul_options* options,
                                                 qfuse_matmul** op, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_create_gated_from_blocks(const qfuse_context* context,
                                                             const qfuse_block_weights* gate,
                                                             const qfuse_block_weights* weights,
                                                             const qfuse_matmul_options* options,
                                                             qfuse_matmul** op, qfuse_error* error);
QFUSE_API void qfuse_matmul_destroy(qfuse_matmul* op);
QFUSE_API qfuse_status qfuse_matmul_output_shape(const qfuse_matmul* op, const qfuse_tensor* input,
                                                 qfuse_shape* shape, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_run(const qfuse_matmul* op, const qfuse_tensor* input,
                                        const qfuse_tensor* output,
                                        const qfuse_run_options* run_options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_plan(const qfuse_matmul* op, const qfuse_tensor* input,
                                         const qfuse_tensor* output,
                                         const qfuse_run_options* run_options, qfuse_plan** plan,
                                         qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_weight_bytes(const qfuse_matmul* op, size_t* bytes,
                                                 qfuse_error* error);
/// The one-call form, for a second operand that is not constant.
QFUSE_API qfuse_status qfuse_matmul_once(const qfuse_context* context, const qfuse_tensor* input,
                                         const qfuse_tensor* weights, const qfuse_tensor* output,
                                         const qfuse_matmul_options* options,
                                         const qfuse_run_options* run_options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_once_output_shape(const qfuse_tensor* input,
                                                      const qfuse_tensor* weights,
                                                      const qfuse_matmul_options* options,
                                                      qfuse_shape* shape, qfuse_error* error);
QFUSE_API qfuse_status qfuse_matmul_once_workspace_bytes(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* weights,
    const qfuse_tensor* output, const qfuse_matmul_options* options,
    const qfuse_run_options* run_options, size_t* bytes, qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
