#pragma once

// Errors, tensors and the library's versions. qfuse/c_api.h has the rules of the C API.

#include <stddef.h>
#include <stdint.h>

#include "qfuse/export.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

// ---- Errors ----

typedef int32_t qfuse_status;
enum {
  QFUSE_OK = 0,
  QFUSE_INVALID_ARGUMENT = 1,
  QFUSE_UNSUPPORTED = 2,
  QFUSE_OUT_OF_MEMORY = 3,
  QFUSE_BACKEND = 4  ///< The only status with which a part of the output may have been written.
};

/// Written only on failure. Both strings end in a NUL, and are cut short if need be.
typedef struct qfuse_error {
  char argument[64];  ///< The input, output or option at fault. Empty if there is none.
  char message[448];
} qfuse_error;

/// As "invalid argument". Never NULL.
QFUSE_API const char* qfuse_status_name(qfuse_status status);

// ---- The library ----

/// As "0.2.0".
QFUSE_API const char* qfuse_version(void);

typedef struct qfuse_system_info {
  size_t struct_size;
  char onednn_version[32];
  char onednn_runtime[32];
  char onednn_isa[32];
  char highway_target[32];
  char tbb_version[32];
  int32_t dot_products;
  int32_t reserved;
} qfuse_system_info;

QFUSE_API qfuse_status qfuse_get_system_info(qfuse_system_info* info, qfuse_error* error);

// ---- Tensors ----

/// 0 is no type, so that a forgotten one is an error.
typedef int32_t qfuse_data_type;
enum {
  QFUSE_UINT8 = 1,
  QFUSE_INT8 = 2,
  QFUSE_INT32 = 3,
  QFUSE_FLOAT32 = 4,
  QFUSE_BFLOAT16 = 5,
  QFUSE_FLOAT16 = 6
};

/// Code q stands for `scale * (q - zero_point)`. The scale has no default: 0 is a scale of 0.
typedef struct qfuse_quantization {
  float scale;
  int32_t zero_point;
  /// One value per index along the axis. Each replaces its scalar when its count is not 0.
  const float* scales;
  size_t scale_count;
  const int32_t* zero_points;
  size_t zero_point_count;
  /// Without one, the axis is the output channels of weights and the last of any other tensor.
  int32_t has_axis;
  int32_t axis;
} qfuse_quantization;

/// In place of an axis: values for each block of 32 in each row. Only a matmul takes those.
enum { QFUSE_AXIS_OF_BLOCKS = -1000 };

typedef int32_t qfuse_granularity;
enum {
  QFUSE_GRANULARITY_DEFAULT = 0,
  QFUSE_PER_TENSOR = 1,
  QFUSE_PER_ROW = 2,
  QFUSE_PER_BLOCK = 3,
  /// Only for the input of a matmul with constant weights, which then multiplies in float32.
  QFUSE_UNQUANTIZED = 4
};

/// A borrowed row-major tensor. Images are NHWC.
typedef struct qfuse_tensor {
  /// Written only if the tensor is an output. Functions that plan or tell a shape ignore it.
  const void* data;
  qfuse_data_type type;
  int32_t rank;
  const int64_t* dims;
  qfuse_quantization quantization;
  /// Elements from the start of one row to the next; 0 means dense.
  int64_t row_stride;
} qfuse_tensor;

/// Receives a shape: the caller gives room for `capacity` dimensions, and qfuse sets `rank`.
typedef struct qfuse_shape {
  int64_t* dims;
  int32_t capacity;
  int32_t rank;
} qfuse_shape;

typedef struct qfuse_range {
  float min;
  float max;
} qfuse_range;

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
