#pragma once

#include <traits.h>

#include "tools/hosts/llama/host.h"

// A model that ties its head to its embeddings looks tokens up in the mapped file, in the very
// bytes that were packed for the head. Left to ggml, all of those would become resident a second
// time.

namespace qfuse::llama {

/// While it lives, look-ups in the table that starts at `source` give their pages back.
class PackedSource {
 public:
  explicit PackedSource(const void* source);
  PackedSource(const PackedSource&) = delete;
  PackedSource& operator=(const PackedSource&) = delete;
  ~PackedSource();

 private:
  const void* source_;
};

/// What runs this GET_ROWS node, or null if its table is no such source.
ggml::cpu::tensor_traits* lookup_runner(const Ggml& ggml, const ggml_tensor& node);

}  // namespace qfuse::llama
