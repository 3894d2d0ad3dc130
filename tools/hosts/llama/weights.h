#pragma once

#include <traits.h>

#include "tools/hosts/llama/host.h"

namespace qfuse::llama {

/// A kind of buffer that packs each matrix as it is written. Its `context` is left to the caller.
/// `ggml` must last as long as the process.
ggml_backend_buffer_type weight_buffer_type(const Ggml& ggml, ggml_backend_dev_t cpu);

/// Whether the CPU can run a node that reads such a buffer. While it loads a model, llama.cpp asks
/// this to choose each weight's buffer.
bool can_read_weights(const ggml_tensor& node);

/// What runs this MUL_MAT node, or null if its matrix is not packed.
ggml::cpu::tensor_traits* product_runner(const ggml_tensor& node);

}  // namespace qfuse::llama
