#pragma once

#include <optional>

#include "qfuse/attention.h"
#include "tools/hosts/onnxruntime/attention/strided.h"

// What the forms of attention share. Heads are `[batch, heads, tokens, depth]`.

namespace qfuse::ort {

/// The last axis must be contiguous. A scale is left out.
HeadsView heads_view(const Strided& heads);

/// `[batch, tokens, heads * depth]` as heads. A tensor of rank 4 has them already.
Strided split_heads(const char* name, const Strided& tokens, std::int64_t heads);

/// Throws unless the tensor has this shape.
void check_shape(const char* name, const Strided& tensor, const Shape& expected);

/// Writes `past` and then `fresh` into `present`, which has room for just those.
void join_cache(const std::optional<Strided>& past, const Strided& fresh, const Strided& present);

/// A tensor that broadcasts to `[batch, heads, queries, keys]`, as the library takes it.
ConstHeadsView mask_view(Workspace& workspace, const Strided& mask, const Strided& queries,
                         std::int64_t keys);

/// Runs attention into `[batch, queries, heads * depth]`, or else into heads.
void write_attention(Frame& frame, ValueId output, bool joins_heads, const Strided& queries,
                     const Strided& keys, const Strided& values, const AttentionOptions& options);

}  // namespace qfuse::ort
