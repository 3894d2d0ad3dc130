#pragma once

// The ops that compute in float32, and transposition. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/context.h"
#include "qfuse/c/elementwise.h"
#include "qfuse/c/options.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

// ---- Norms and softmax ----

/// Each pointer may be NULL.
typedef struct qfuse_norm_options {
  size_t struct_size;
  const qfuse_tensor* weight;
  const qfuse_tensor* bias;
  const qfuse_tensor* residual;
  const qfuse_tensor* input_bias;
  const qfuse_tensor* sum;
  const qfuse_tensor* copy;
  const qfuse_dynamic_options* dynamic;
  /// With `dynamic`, each has room for `scale_count` values.
  float* scales;
  int32_t* zero_points;
  size_t scale_count;
  /// Receives the output's quantization, and may be the output's own.
  qfuse_quantization* quantization;
} qfuse_norm_options;

QFUSE_API qfuse_status qfuse_layer_norm(const qfuse_context* context, const qfuse_tensor* input,
                                        const qfuse_tensor* output, float epsilon,
                                        const qfuse_norm_options* options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_rms_norm(const qfuse_context* context, const qfuse_tensor* input,
                                      const qfuse_tensor* output, float epsilon,
                                      const qfuse_norm_options* options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_softmax(const qfuse_context* context, const qfuse_tensor* input,
                                     const qfuse_tensor* output, qfuse_error* error);

// ---- Rotary embedding ----

typedef struct qfuse_rotary_options {
  size_t struct_size;
  const int64_t* positions;
  size_t position_count;
  int64_t first_position;
  /// NULL, or three strides: along the batch, the tokens and the heads.
  const int64_t* input_strides;
  const int64_t* output_strides;
  int32_t interleaved;
  int32_t reserved;
} qfuse_rotary_options;

QFUSE_API qfuse_status qfuse_rotary_embedding(const qfuse_context* context,
                                              const qfuse_tensor* input, const qfuse_tensor* cos,
                                              const qfuse_tensor* sin, const qfuse_tensor* output,
                                              const qfuse_rotary_options* options,
                                              qfuse_error* error);

// ---- Resize ----

typedef int32_t qfuse_interpolation;
enum { QFUSE_INTERPOLATION_NEAREST = 0, QFUSE_INTERPOLATION_BILINEAR = 1 };

typedef int32_t qfuse_resize_coordinates;
enum {
  QFUSE_COORDINATES_HALF_PIXEL = 0,
  QFUSE_COORDINATES_PYTORCH_HALF_PIXEL = 1,
  QFUSE_COORDINATES_HALF_PIXEL_SYMMETRIC = 2,
  QFUSE_COORDINATES_ALIGN_CORNERS = 3,
  QFUSE_COORDINATES_ASYMMETRIC = 4,
  QFUSE_COORDINATES_TF_HALF_PIXEL_FOR_NN = 5
};

typedef int32_t qfuse_nearest_rounding;
enum {
  QFUSE_NEAREST_HALF_DOWN = 0,
  QFUSE_NEAREST_HALF_UP = 1,
  QFUSE_NEAREST_FLOOR = 2,
  QFUSE_NEAREST_CEIL = 3
};

typedef struct qfuse_resize_options {
  size_t struct_size;
  qfuse_interpolation interpolation;
  qfuse_resize_coordinates coordinates;
  qfuse_nearest_rounding rounding;
  float height_scale;
  float width_scale;
  int32_t reserved;
} qfuse_resize_options;

QFUSE_API qfuse_status qfuse_resize(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* output, const qfuse_resize_options* options,
                                    qfuse_error* error);

// ---- Activate, cast and transpose ----

typedef struct qfuse_activate_options {
  size_t struct_size;
  const qfuse_tensor* bias;
  const qfuse_tensor* gate;
  qfuse_activation activation;
  /// Without one, the slope is 1.
  int32_t has_negative_slope;
  float negative_slope;
  int32_t reserved;
} qfuse_activate_options;

QFUSE_API qfuse_status qfuse_activate(const qfuse_context* context, const qfuse_tensor* input,
                                      const qfuse_tensor* output,
                                      const qfuse_activate_options* options, qfuse_error* error);
QFUSE_API qfuse_status qfuse_cast(const qfuse_context* context, const qfuse_tensor* input,
                                  const qfuse_tensor* output, qfuse_error* error);
/// `permutation` has a value for each axis of the input.
QFUSE_API qfuse_status qfuse_transpose_output_shape(const qfuse_tensor* input,
                                                    const int32_t* permutation, qfuse_shape* shape,
                                                    qfuse_error* error);
QFUSE_API qfuse_status qfuse_transpose(const qfuse_context* context, const qfuse_tensor* input,
                                       const qfuse_tensor* output, const int32_t* permutation,
                                       qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
