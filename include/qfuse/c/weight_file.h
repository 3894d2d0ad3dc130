#pragma once

// Ops from a file that qfuse_context_save_weights() wrote. qfuse/c_api.h has the rules of the C
// API.

#include "qfuse/c/products.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

typedef struct qfuse_weight_file qfuse_weight_file;

/// Later releases may add kinds.
typedef int32_t qfuse_op_kind;
enum { QFUSE_OP_MATMUL = 0, QFUSE_OP_CONVOLUTION = 1, QFUSE_OP_TRANSPOSED_CONVOLUTION = 2 };

typedef void (*qfuse_saved_op_visitor)(void* user, const char* name, qfuse_op_kind kind);

/// `model` may be NULL.
QFUSE_API qfuse_status qfuse_weight_file_open(const char* path, const char* model,
                                              qfuse_weight_file** file, qfuse_error* error);
/// The buffer must stay as it is until the file, its ops and their plans are all destroyed.
QFUSE_API qfuse_status qfuse_weight_file_open_buffer(const void* buffer, size_t bytes,
                                                     const char* model, qfuse_weight_file** file,
                                                     qfuse_error* error);
QFUSE_API void qfuse_weight_file_destroy(qfuse_weight_file* file);
QFUSE_API qfuse_status qfuse_weight_file_ops(const qfuse_weight_file* file,
                                             qfuse_saved_op_visitor visit, void* user,
                                             qfuse_error* error);
QFUSE_API qfuse_status qfuse_weight_file_matmul(const qfuse_weight_file* file,
                                                const qfuse_context* context, const char* name,
                                                qfuse_matmul** op, qfuse_error* error);
QFUSE_API qfuse_status qfuse_weight_file_convolution(const qfuse_weight_file* file,
                                                     const qfuse_context* context, const char* name,
                                                     qfuse_convolution** op, qfuse_error* error);
QFUSE_API qfuse_status qfuse_weight_file_transposed_convolution(const qfuse_weight_file* file,
                                                                const qfuse_context* context,
                                                                const char* name,
                                                                qfuse_transposed_convolution** op,
                                                                qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
