// The C functions of attention and its cache.

#include "qfuse/attention.h"

#include "primitives/adapters/c_api/boundary.h"
#include "qfuse/limits.h"

using namespace qfuse;
using namespace qfuse::c_api;

namespace {

template <std::size_t kCount>
std::optional<std::array<std::int64_t, kCount>> to_strides(std::string_view name,
                                                           const std::int64_t* strides) {
  if (strides == nullptr) return std::nullopt;
  std::array<std::int64_t, kCount> copy;
  std::copy_n(&required(name, strides), kCount, copy.begin());
  return copy;
}

std::span<const std::int64_t> to_positions(std::string_view name, const std::int64_t* values,
                                           std::size_t count) {
  if (count == 0) return {};
  if (count > limits::kMaxElements)
    refuse(name, "has {} values, expected one for each batch item", count);
  return {&required(name, values), count};
}

HeadsView to_heads(std::string_view name, const qfuse_heads* heads) {
  const qfuse_heads from = read_struct(name, heads);
  return {.data = const_cast<void*>(from.data),
          .type = to_type(name, from.type),
          .shape = std::to_array(from.shape),
          .strides = to_strides<3>(name, from.strides),
          .scales = {
              .data = const_cast<void*>(from.scales),
              .type = from.scale_type == 0 ? DataType::kFloat32 : to_type(name, from.scale_type),
              .granularity = to_granularity(name, from.granularity).value_or(Granularity::kPerRow),
              .strides = to_strides<4>(name, from.scale_strides),
              .zero_point = from.zero_point,
              .block_stride = from.block_stride == 0 ? kInputBlockSize : from.block_stride}};
}

AttentionOptions to_attention_options(const qfuse_attention_options* options) {
  const qfuse_attention_options from = read_options("options", options);
  AttentionOptions to{
      .soft_cap = from.soft_cap,
      .causal = from.causal != 0,
      .key_lengths = to_positions("key_lengths", from.key_lengths, from.key_length_count),
      .query_offsets = to_positions("query_offsets", from.query_offsets, from.query_offset_count)};
  if (from.has_scale != 0) to.scale = from.scale;
  if (from.has_window_before != 0) to.window_before = from.window_before;
  if (from.has_window_after != 0) to.window_after = from.window_after;
  if (from.mask != nullptr) to.mask = to_heads("mask", from.mask);
  if (from.bias != nullptr) to.bias = to_heads("bias", from.bias);
  return to;
}

}  // namespace

qfuse_status qfuse_attention(const qfuse_context* context, const qfuse_heads* queries,
                             const qfuse_heads* keys, const qfuse_heads* values,
                             const qfuse_heads* output, const qfuse_attention_options* options,
                             qfuse_error* error) {
  return run(__func__, error, [&] {
    attention(context_of(context), to_heads("queries", queries), to_heads("keys", keys),
              to_heads("values", values), to_heads("output", output),
              to_attention_options(options));
  });
}

qfuse_status qfuse_append_to_cache(const qfuse_context* context, const qfuse_heads* tokens,
                                   const qfuse_heads* cache, const int64_t* positions,
                                   size_t position_count, qfuse_error* error) {
  return run(__func__, error, [&] {
    append_to_cache(context_of(context), to_heads("tokens", tokens), to_heads("cache", cache),
                    to_positions("positions", positions, position_count));
  });
}
