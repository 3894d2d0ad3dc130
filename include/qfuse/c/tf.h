#pragma once

// TensorFlow's five core ops. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

// They use TensorFlow's names, and ignore the tensors' own quantization. An input that may be a
// vector is a tensor, and one that is always a scalar is a float.

/// RequantizationRangePerChannel.
QFUSE_API qfuse_status qfuse_tf_requantization_range_per_channel(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* input_min,
    const qfuse_tensor* input_max, float clip_value_max, qfuse_range* output_range,
    qfuse_error* error);

/// UniformQuantizedClipByValue. A `quantization_axis` of -1 means per tensor.
QFUSE_API qfuse_status qfuse_tf_uniform_quantized_clip_by_value(
    const qfuse_context* context, const qfuse_tensor* operand, const qfuse_tensor* min,
    const qfuse_tensor* max, const qfuse_tensor* scales, const qfuse_tensor* zero_points,
    int64_t quantization_axis, const qfuse_tensor* output, qfuse_error* error);

/// QuantizedReluX. `activations_range` may be NULL.
QFUSE_API qfuse_status qfuse_tf_quantized_relu_x(const qfuse_context* context,
                                                 const qfuse_tensor* features, float max_value,
                                                 float min_features, float max_features,
                                                 const qfuse_tensor* activations,
                                                 qfuse_range* activations_range,
                                                 qfuse_error* error);

typedef int32_t qfuse_tf_padding;
enum { QFUSE_TF_PADDING_VALID = 0, QFUSE_TF_PADDING_SAME = 1 };

/// The inputs and attributes of the depthwise op that stay the same from call to call.
typedef struct qfuse_tf_depthwise_constants {
  size_t struct_size;
  const qfuse_tensor* filter;
  const qfuse_tensor* bias;
  const qfuse_tensor* min_filter;
  const qfuse_tensor* max_filter;
  int64_t strides[4];  ///< Four zeros mean four ones, here and in `dilations`.
  int64_t dilations[4];
  const int64_t* padding_list;
  size_t padding_list_count;
  qfuse_tf_padding padding;
  int32_t reserved;
} qfuse_tf_depthwise_constants;

typedef struct qfuse_tf_depthwise_inputs {
  size_t struct_size;
  const qfuse_tensor* input;
  float min_input;
  float max_input;
  float min_freezed_output;
  float max_freezed_output;
} qfuse_tf_depthwise_inputs;

/// QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize, in one call that packs the filter.
/// `output_range` may be NULL.
QFUSE_API qfuse_status qfuse_tf_quantized_depthwise_conv2d_with_bias_and_relu_and_requantize(
    const qfuse_context* context, const qfuse_tf_depthwise_inputs* inputs,
    const qfuse_tf_depthwise_constants* constants, const qfuse_tensor* output,
    qfuse_range* output_range, qfuse_error* error);

/// The same op, prepared: it packs the filter once.
typedef struct qfuse_tf_depthwise qfuse_tf_depthwise;

QFUSE_API qfuse_status qfuse_tf_depthwise_create(const qfuse_context* context,
                                                 const qfuse_tf_depthwise_constants* constants,
                                                 qfuse_tf_depthwise** op, qfuse_error* error);
QFUSE_API void qfuse_tf_depthwise_destroy(qfuse_tf_depthwise* op);
QFUSE_API qfuse_status qfuse_tf_depthwise_output_shape(const qfuse_tf_depthwise* op,
                                                       const qfuse_tensor* input,
                                                       qfuse_shape* shape, qfuse_error* error);
QFUSE_API qfuse_status qfuse_tf_depthwise_run(const qfuse_tf_depthwise* op,
                                              const qfuse_tf_depthwise_inputs* inputs,
                                              const qfuse_tensor* output, qfuse_range* output_range,
                                              qfuse_error* error);

typedef int32_t qfuse_tf_input_quant_mode;
enum { QFUSE_TF_MIN_FIRST = 0, QFUSE_TF_SCALED = 1 };

/// The inputs and attributes of the matmul op that stay the same from call to call.
typedef struct qfuse_tf_matmul_constants {
  size_t struct_size;
  const qfuse_tensor* b;
  const qfuse_tensor* bias;
  float min_b;
  float max_b;
  int32_t transpose_a;
  int32_t transpose_b;
  qfuse_tf_input_quant_mode input_quant_mode;
  int32_t reserved;
} qfuse_tf_matmul_constants;

typedef struct qfuse_tf_matmul_inputs {
  size_t struct_size;
  const qfuse_tensor* a;
  float min_a;
  float max_a;
} qfuse_tf_matmul_inputs;

/// QuantizedMatMulWithBiasAndDequantize, in one call that packs `b`.
QFUSE_API qfuse_status qfuse_tf_quantized_matmul_with_bias_and_dequantize(
    const qfuse_context* context, const qfuse_tf_matmul_inputs* inputs,
    const qfuse_tf_matmul_constants* constants, const qfuse_tensor* out, qfuse_error* error);

/// The same op, prepared: it packs `b` once.
typedef struct qfuse_tf_matmul qfuse_tf_matmul;

QFUSE_API qfuse_status qfuse_tf_matmul_create(const qfuse_context* context,
                                              const qfuse_tf_matmul_constants* constants,
                                              qfuse_tf_matmul** op, qfuse_error* error);
QFUSE_API void qfuse_tf_matmul_destroy(qfuse_tf_matmul* op);
QFUSE_API qfuse_status qfuse_tf_matmul_output_shape(const qfuse_tf_matmul* op,
                                                    const qfuse_tensor* a, qfuse_shape* shape,
                                                    qfuse_error* error);
QFUSE_API qfuse_status qfuse_tf_matmul_run(const qfuse_tf_matmul* op,
                                           const qfuse_tf_matmul_inputs* inputs,
                                           const qfuse_tensor* out, qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
