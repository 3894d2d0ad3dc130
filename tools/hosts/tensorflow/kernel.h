#pragma once

#include <cstdint>

#include "tools/hosts/tensorflow/c_api.h"
#include "tools/hosts/tensorflow/op_definitions.h"
#include "tools/tf_ops/signatures.h"

// The life of one of TensorFlow's kernels. None of its steps throws: a fault becomes its status.

namespace qfuse::tensorflow {

enum class NodeKind : std::uint8_t {
  kPlain,
  kRewritten,   ///< TensorFlow's oneDNN pass has renamed it.
  kOtherTypes,  ///< Neither qfuse nor TensorFlow has a kernel for its types.
};

/// Whether a kernel reads everything that this TensorFlow's op has.
bool reads_all_of(const tf_ops::Signature& signature, NodeKind kind,
                  const OpDefinition& definition);

void* create_kernel(const tf_ops::Signature& signature, NodeKind kind,
                    KernelConstruction* construction) noexcept;
/// Threads may share a kernel.
void run_kernel(void* kernel, KernelContext* context) noexcept;
void destroy_kernel(void* kernel) noexcept;

}  // namespace qfuse::tensorflow
