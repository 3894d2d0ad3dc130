#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Elements from one index to the next along the outer axes of `[batch, tokens, heads, depth]`.
struct RotaryStrides {
  std::int64_t batch = 0;
  std::int64_t token = 0;
  std::int64_t head = 0;

  friend bool operator==(const RotaryStrides&, const RotaryStrides&) = default;
};

struct RotaryOptions {
  /// Pair each even element with the next. The default pairs the two halves of the rotated part.
  bool interleaved = false;
  /// The row of the tables for each token, borrowed: `batch * tokens` values, or `tokens` values
  /// that the whole batch shares. Without them, token t has the row `first_position + t`.
  std::span<const std::int64_t> positions{};
  std::int64_t first_position = 0;
  /// Without them a tensor is dense. With them it can be a part of a packed QKV, or of a cache
  /// that has its heads before its tokens.
  std::optional<RotaryStrides> input_strides{};
  std::optional<RotaryStrides> output_strides{};
};

/// Rotates pair i of each head, `(a, b)`, to `(a * cos[i] - b * sin[i], a * sin[i] + b * cos[i])`.
///
/// Input and output are `[batch, tokens, heads, depth]`, and the tables are `[positions, pairs]`.
/// The first `2 * pairs` elements of a head are rotated, and the others are copied. Each tensor is
/// float32, bfloat16 or float16. The output may be the input, with the same strides.
QFUSE_API void rotary_embedding(const Context& context, const ConstTensorView& input,
                                const ConstTensorView& cos, const ConstTensorView& sin,
                                const TensorView& output, const RotaryOptions& options = {});

}  // namespace qfuse
