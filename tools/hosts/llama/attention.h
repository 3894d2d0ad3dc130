#pragma once

#include <traits.h>

namespace qfuse::llama {

/// What runs this FLASH_ATTN_EXT node, or null if it asks for something that qfuse lacks.
ggml::cpu::tensor_traits* attention_runner(const ggml_tensor& node);

}  // namespace qfuse::llama
