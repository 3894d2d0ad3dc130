#pragma once

#include "tools/hosts/tensorflow/c_api.h"
#include "tools/tf_ops/signatures.h"

// The life of one of TensorFlow's kernels. None of these throws: a fault becomes its status.

namespace qfuse::tensorflow {

/// `is_rewritten` says that TensorFlow's oneDNN pass made the node.
void* create_kernel(const tf_ops::Signature& signature, bool is_rewritten,
                    KernelConstruction* construction) noexcept;
/// Threads may share a kernel.
void run_kernel(void* kernel, KernelContext* context) noexcept;
void destroy_kernel(void* kernel) noexcept;

}  // namespace qfuse::tensorflow
