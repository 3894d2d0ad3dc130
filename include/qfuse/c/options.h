#pragma once

// The parts of options that several ops share. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

typedef int32_t qfuse_activation_kind;
enum {
  QFUSE_ACTIVATION_NONE = 0,
  QFUSE_ACTIVATION_RELU = 1,
  QFUSE_ACTIVATION_RELU6 = 2,
  QFUSE_ACTIVATION_CLIP = 3,
  QFUSE_ACTIVATION_GELU = 4,
  QFUSE_ACTIVATION_HARD_SWISH = 5,
  QFUSE_ACTIVATION_SILU = 6,
  QFUSE_ACTIVATION_GELU_TANH = 7,
  QFUSE_ACTIVATION_SIGMOID = 8,
  QFUSE_ACTIVATION_TANH = 9
};

typedef struct qfuse_activation {
  qfuse_activation_kind kind;
  float low;  ///< The bounds are read for QFUSE_ACTIVATION_CLIP alone.
  float high;
} qfuse_activation;

/// {0, 0} is the default, which is {1, 1}. A single 0 is an error.
typedef struct qfuse_size_2d {
  int64_t height;
  int64_t width;
} qfuse_size_2d;

typedef struct qfuse_padding {
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
  int64_t keep_size;  ///< Instead of the four sizes, pad as TensorFlow's SAME does.
} qfuse_padding;

typedef struct qfuse_run_options {
  size_t struct_size;
  const qfuse_tensor* residual;
  /// If its size is 0, the context lends some.
  void* workspace;
  size_t workspace_bytes;
} qfuse_run_options;

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
