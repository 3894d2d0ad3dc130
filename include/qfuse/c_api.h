#pragma once

/// qfuse for C99, and for C++ without exceptions. Each function does what its namesake in the C++
/// headers does, and those give the types, shapes and arithmetic.
///
/// - A function that can fail returns a status and takes `error` last, which may be NULL.
/// - A struct that starts with `struct_size` may grow. Zero it and set that field to its `sizeof`.
///   Zero is the default of every other field, and NULL `options` means all defaults. Fields named
///   `reserved` must stay 0.
/// - Arguments are borrowed for the call alone, but for a context's callbacks and their user data.
/// - Threads may share any handle, and handles may be destroyed in any order. Destroying NULL does
///   nothing. A function that makes a handle stores NULL if it fails.

#include <stddef.h>
#include <stdint.h>

#include "qfuse/export.h"

#ifdef __cplusplus
extern "C" {
#endif

// Enumerations are int32_t, so that neither their size nor a stray value is up to the compiler.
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

/// As "0.1.0".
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
  QFUSE_PER_BLOCK = 3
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

// ---- Context ----

typedef struct qfuse_context qfuse_context;

typedef int32_t qfuse_threading;
enum {
  QFUSE_THREADING_OWN_ARENA = 0,
  QFUSE_THREADING_CALLER_ARENA = 1,
  QFUSE_THREADING_CALLING_THREAD = 2,
  QFUSE_THREADING_HOST_CALLBACK = 3
};

typedef int32_t qfuse_route;
enum {
  QFUSE_ROUTE_AUTO = 0,
  QFUSE_ROUTE_ONEDNN = 1,
  QFUSE_ROUTE_ONEDNN_MATMUL = 2,
  QFUSE_ROUTE_HIGHWAY = 3
};

/// Must call `task(data, i)` once for each i below `count`, on any threads, and return 0 when none
/// is running. Any other result makes the op fail with QFUSE_BACKEND.
typedef int (*qfuse_parallel_for)(void* user, int count, void (*task)(void* data, int index),
                                  void* data);

/// Later releases may add kinds.
typedef int32_t qfuse_event_kind;
enum {
  QFUSE_EVENT_HIT = 0,
  QFUSE_EVENT_MISS = 1,
  QFUSE_EVENT_EVICT = 2,
  QFUSE_EVENT_PACK = 3,
  QFUSE_EVENT_REPACK = 4,
  QFUSE_EVENT_RUN = 5,
  QFUSE_EVENT_CLEAR = 6,
  QFUSE_EVENT_RESIZE = 7
};

/// Valid only during the observer's call. Its strings do not end in a NUL.
typedef struct qfuse_event {
  size_t struct_size;
  qfuse_event_kind kind;
  int32_t reference;
  const char* key;
  size_t key_length;
  const char* implementation;
  size_t implementation_length;
  double time_us;
  double duration_us;
  size_t bytes;
  uint64_t thread;
  const char* post_ops;
  size_t post_ops_length;
} qfuse_event;

/// Called on the threads that call qfuse, possibly on several at once.
typedef void (*qfuse_observer)(void* user, const qfuse_event* event);

typedef struct qfuse_context_options {
  size_t struct_size;
  int32_t threads;
  qfuse_threading threading;
  /// Callbacks and their user data must outlive the context and every op and plan made from it.
  qfuse_parallel_for parallel_for;
  void* parallel_for_user;
  /// Here 0 is the default bound. To turn the cache off, set `disable_cache`.
  size_t cache_capacity;
  size_t cache_bytes;
  int32_t disable_cache;
  qfuse_route route;
  int32_t strict;
  int32_t allow_saturation;  ///< INEXACT.
  const char* trace_file;
  qfuse_observer observer;
  void* observer_user;
  /// Here 0 is the default bound. To keep nothing, give 1.
  size_t scratch_bytes;
  const char* tuning_file;
  const char* kernel;
  int32_t reproducible;
  int32_t reserved;
} qfuse_context_options;

/// Later releases may add reasons.
typedef int32_t qfuse_tuning_state;
enum {
  QFUSE_TUNING_NONE = 0,
  QFUSE_TUNING_IN_USE = 1,
  QFUSE_TUNING_UNREADABLE = 2,
  QFUSE_TUNING_DAMAGED = 3,
  QFUSE_TUNING_STALE = 4,
  QFUSE_TUNING_FOREIGN = 5
};

typedef struct qfuse_cache_stats {
  size_t struct_size;
  uint64_t hits;
  uint64_t misses;
  uint64_t evictions;
  double build_seconds;
  size_t entries;
  size_t bytes;
  size_t capacity;
  size_t byte_capacity;
  uint64_t packs;
  uint64_t repacks;
  uint64_t lost_events;
  size_t scratch_bytes;
  const char* tuning_report;  ///< Valid while the context is.
  qfuse_tuning_state tuning;
  int32_t reserved;
} qfuse_cache_stats;

/// Valid only during the visitor's call.
typedef struct qfuse_cache_entry {
  size_t struct_size;
  const char* key;
  const char* implementation;
  size_t bytes;
  uint64_t hits;
  double build_seconds;
} qfuse_cache_entry;

typedef void (*qfuse_cache_visitor)(void* user, const qfuse_cache_entry* entry);

QFUSE_API qfuse_status qfuse_context_create(const qfuse_context_options* options,
                                            qfuse_context** context, qfuse_error* error);
QFUSE_API void qfuse_context_destroy(qfuse_context* context);
QFUSE_API qfuse_status qfuse_context_threads(const qfuse_context* context, int32_t* threads,
                                             qfuse_error* error);
QFUSE_API qfuse_status qfuse_context_cache_stats(const qfuse_context* context,
                                                 qfuse_cache_stats* stats, qfuse_error* error);
/// Visits a copy of the list, most recently used first, so `visit` may call qfuse.
QFUSE_API qfuse_status qfuse_context_cache_entries(const qfuse_context* context,
                                                   qfuse_cache_visitor visit, void* user,
                                                   qfuse_error* error);
QFUSE_API qfuse_status qfuse_context_clear_cache(const qfuse_context* context, qfuse_error* error);
/// Sets both bounds. Here 0 turns the cache off.
QFUSE_API qfuse_status qfuse_context_resize_cache(const qfuse_context* context, size_t capacity,
                                                  size_t bytes, qfuse_error* error);
/// `previous` may be NULL.
QFUSE_API qfuse_status qfuse_set_onednn_cache_capacity(int32_t primitives, int32_t* previous,
                                                       qfuse_error* error);

// ---- Parts of options ----

typedef int32_t qfuse_activation_kind;
enum {
  QFUSE_ACTIVATION_NONE = 0,
  QFUSE_ACTIVATION_RELU = 1,
  QFUSE_ACTIVATION_RELU6 = 2,
  QFUSE_ACTIVATION_CLIP = 3,
  QFUSE_ACTIVATION_GELU = 4,
  QFUSE_ACTIVATION_HARD_SWISH = 5,
  QFUSE_ACTIVATION_SILU = 6,
  QFUSE_ACTIVATION_GELU_TANH = 7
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
} qfuse_matmul_options;

typedef int32_t qfuse_block_format;
enum { QFUSE_BLOCKS_MATMUL_NBITS = 0, QFUSE_BLOCKS_Q4_0 = 1, QFUSE_BLOCKS_Q8_0 = 2 };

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

// ---- Clip, add, pooling and concat ----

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

// ---- TensorFlow's ops ----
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
