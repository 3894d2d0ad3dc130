#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

namespace limits {
/// Of the queries, and of the keys, of one head.
inline constexpr std::int64_t kMaxAttentionTokens = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxAttentionDepth = std::int64_t{1} << 16;
}  // namespace limits

/// The scales of 8-bit heads, borrowed. An element q stands for `scale * (q - zero_point)`.
template <typename Void>
struct BasicHeadScales {
  Void* data = nullptr;
  /// float32 or float16.
  DataType type = DataType::kFloat32;
  /// kPerRow is a scale for each token of each head, and kPerBlock one for each kInputBlockSize
  /// elements of that.
  Granularity granularity = Granularity::kPerRow;
  /// In scales, along batch, heads, tokens and blocks. The default is dense.
  std::optional<std::array<std::int64_t, 4>> strides{};
  std::int32_t zero_point = 0;
  /// Bytes from one block of elements to the next. GGUF's Q8_0, with its scales between, has 34.
  std::int64_t block_stride = kInputBlockSize;
};

/// A borrowed tensor `[batch, heads, tokens, depth]` whose last axis is contiguous.
template <typename Void>
struct BasicHeadsView {
  Void* data = nullptr;
  DataType type = DataType::kFloat32;
  std::array<std::int64_t, 4> shape{};
  /// In elements, along batch, heads and tokens. None is negative. The default is dense.
  std::optional<std::array<std::int64_t, 3>> strides{};
  /// For int8 and uint8 queries, keys and values.
  BasicHeadScales<Void> scales{};

  template <std::same_as<const void> Const>
  operator BasicHeadsView<Const>() const {
    return {data,
            type,
            shape,
            strides,
            {scales.data, scales.type, scales.granularity, scales.strides, scales.zero_point,
             scales.block_stride}};
  }
};

using HeadsView = BasicHeadsView<void>;
using ConstHeadsView = BasicHeadsView<const void>;

/// Query i of a batch item stands at the position `offset + i` among that item's keys. It sees
/// only the keys that every option lets it see.
struct AttentionOptions {
  /// The default is `1 / sqrt(depth)`.
  std::optional<float> scale{};
  /// If above 0, a scaled score s becomes `soft_cap * tanh(s / soft_cap)` before the bias is added.
  float soft_cap = 0;
  /// Hides the keys after a query's position.
  bool causal = false;
  /// Hides the keys that are more than this many before, or after, a query's position. A causal
  /// window of n keys has `window_before = n - 1`.
  std::optional<std::int64_t> window_before{};
  std::optional<std::int64_t> window_after{};
  /// How many keys each batch item has. Later ones are never read. The default is all.
  std::span<const std::int64_t> key_lengths{};
  /// The offset, for all batch items or for each. It may be negative. The default puts the last
  /// query at the item's last key.
  std::span<const std::int64_t> query_offsets{};
  /// uint8 `[batch, heads, queries, keys]`, where 0 hides a key. Each of the first three axes may
  /// have the size 1 or the stride 0.
  std::optional<ConstHeadsView> mask{};
  /// Floats that are added to the scores, shaped like `mask`. Minus infinity hides a key.
  std::optional<ConstHeadsView> bias{};
};

/// `output = softmax(scale * queries * transpose(keys) + bias) * values`, for each head.
///
///     queries  [batch, heads,     queries, depth]
///     keys     [batch, key heads, keys,    depth]
///     values   [batch, key heads, keys,    value depth]
///     output   [batch, heads,     queries, value depth]
///
/// Head h uses the key head `h / (heads / key heads)`. Each input is float32, float16, bfloat16,
/// int8 or uint8, and the output is one of the floats. It shares no memory with an input. A query
/// that sees no key gives zeros. Nothing is built or cached, so shapes may change at no cost.
QFUSE_API void attention(const Context& context, const ConstHeadsView& queries,
                         const ConstHeadsView& keys, const ConstHeadsView& values,
                         const HeadsView& output, const AttentionOptions& options = {});

/// Writes the float keys or values `tokens` into `cache`, whose shape gives its capacity, from the
/// token `positions[item]` on. One position serves all batch items. Nothing else is touched.
/// An 8-bit cache is int8 with the zero point 0, and gets the scales `max(abs(x)) / 127`.
QFUSE_API void append_to_cache(const Context& context, const ConstHeadsView& tokens,
                               const HeadsView& cache, std::span<const std::int64_t> positions);

}  // namespace qfuse
