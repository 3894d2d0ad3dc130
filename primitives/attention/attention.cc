#include "qfuse/attention.h"

#include <fmt/ranges.h>

#include <cmath>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/attention/stages.h"
#include "primitives/attention/store.h"
#include "qfuse/limits.h"

namespace qfuse {

using namespace detail;

namespace {

constexpr DataTypes kFloatHeads = {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16};
constexpr DataTypes kAnyHeads = {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16,
                                 DataType::kInt8, DataType::kUInt8};
/// A window that no position reaches the end of.
constexpr std::int64_t kEndlessWindow = 4 * limits::kMaxAttentionTokens;

Heads check_tokens(std::string_view name, const ConstHeadsView& view, DataTypes allowed) {
  const Heads heads = check_heads(name, view, allowed);
  if (heads.tokens() > limits::kMaxAttentionTokens || heads.depth() > limits::kMaxAttentionDepth) {
    unsupported(name, "has shape {}, the limits are {} tokens and a depth of {}", heads.shape,
                limits::kMaxAttentionTokens, limits::kMaxAttentionDepth);
  }
  return heads;
}

void check_head_shape(std::string_view name, const Heads& heads,
                      const std::array<std::int64_t, 4>& expected, std::string_view rule) {
  if (heads.shape != expected) {
    fail(name, "has shape {}, expected {} ({})", heads.shape, expected, rule);
  }
}

void check_attention_shapes(const AttentionJob& job) {
  const auto [batch, heads, queries, depth] = job.queries.shape;
  if (depth == 0) fail("queries", "has shape {}, expected a depth above 0", job.queries.shape);
  const std::int64_t key_heads = job.keys.heads();
  check_head_shape("keys", job.keys, {batch, key_heads, job.keys.tokens(), depth},
                   "the batch and the depth of the queries");
  if (key_heads == 0 ? heads != 0 : heads % key_heads != 0) {
    fail("keys", "has {} heads, expected a divisor of the queries' {}", key_heads, heads);
  }
  check_head_shape("values", job.values, {batch, key_heads, job.keys.tokens(), job.values.depth()},
                   "one for each key");
  check_head_shape("output", job.output, {batch, heads, queries, job.values.depth()},
                   "a value for each query");
}

std::optional<Heads> check_mask(std::string_view name, const std::optional<ConstHeadsView>& view,
                                DataTypes allowed, AttentionJob& job) {
  if (!view) return std::nullopt;
  const Heads mask = check_heads(name, *view, allowed, false);
  std::array whole = job.queries.shape;
  whole[3] = job.keys.tokens();
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (mask.shape[axis] != whole[axis] && (mask.shape[axis] != 1 || axis == 3)) {
      fail(name, "has shape {}, expected {} (batch, heads, queries, keys), or 1 in the first three",
           mask.shape, whole);
    }
  }
  check_apart("output", job.output, name, mask);
  if (mask.strides[1] != 0) job.sight_heads = whole[1];
  if (mask.strides[2] != 0) job.sight_queries = whole[2];
  return mask;
}

std::int64_t check_reach(std::string_view name, std::optional<std::int64_t> keys) {
  if (keys.value_or(0) < 0) fail(name, "is {}, expected 0 or more keys", keys.value_or(0));
  return std::min(keys.value_or(kEndlessWindow), kEndlessWindow);
}

void take_attention_options(const AttentionOptions& options, AttentionJob& job) {
  job.scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(job.keys.depth()));
  if (!std::isfinite(job.scale)) fail("scale", "is {}, expected a finite value", job.scale);
  job.soft_cap = options.soft_cap;
  if (!std::isfinite(job.soft_cap) || job.soft_cap < 0) {
    fail("soft_cap", "is {}, expected a finite value of 0 or more", job.soft_cap);
  }
  job.window_before = check_reach("window_before", options.window_before);
  job.window_after = check_reach("window_after", options.window_after);
  if (options.causal) job.window_after = 0;
  if (std::min(job.window_before, job.window_after) < kEndlessWindow) {
    job.sight_queries = job.queries.tokens();
  }

  const std::int64_t batch = job.queries.items();
  job.key_lengths = options.key_lengths;
  if (!job.key_lengths.empty() && std::ssize(job.key_lengths) != batch) {
    fail("key_lengths", "has {} values, expected {} (one for each batch item)",
         job.key_lengths.size(), batch);
  }
  check_positions("key_lengths", job.key_lengths, 0, job.keys.tokens(), "the number of keys",
                  job.output);
  job.query_offsets = options.query_offsets;
  if (job.query_offsets.size() > 1 && std::ssize(job.query_offsets) != batch) {
    fail("query_offsets", "has {} values, expected 1 or {} (one for each batch item)",
         job.query_offsets.size(), batch);
  }
  check_positions("query_offsets", job.query_offsets, -limits::kMaxAttentionTokens,
                  limits::kMaxAttentionTokens, "the limit on tokens", job.output);
  job.mask = check_mask("mask", options.mask, {DataType::kUInt8}, job);
  job.bias = check_mask("bias", options.bias, kFloatHeads, job);
}

/// Lengths are left out of an event's key, so that a growing cache has one total.
void trace_attention(ContextState& state, AttentionJob& job) {
  std::string_view kernel;
  std::array<std::int64_t, 8> key{job.queries.heads(),
                                  job.keys.heads(),
                                  job.keys.depth(),
                                  job.values.depth(),
                                  static_cast<int>(job.keys.type),
                                  static_cast<int>(job.values.type),
                                  job.window_after == 0 ? 1 : 0};
  state.tracer.run(
      [&] {
        kernel = run_attention(state, job);
        key.back() = reinterpret_cast<std::intptr_t>(kernel.data());
      },
      EventOrigin(key),
      [&] {
        return EventSubject{
            .key = fmt::format("attention heads={}/{} depth={}/{} type={}/{}{} kernel={}", key[0],
                               key[1], key[2], key[3], to_string(job.keys.type),
                               to_string(job.values.type), job.window_after == 0 ? " causal" : "",
                               kernel),
            .implementation = highway_implementation(kernel, job.runs_dots && kernel == "tiles")};
      });
}

void store_tokens(ContextState& state, const Heads& tokens, const Heads& cache,
                  std::span<const std::int64_t> positions) {
  const std::int64_t count = tokens.items() * tokens.heads() * tokens.tokens();
  const std::int64_t room = round_up(tokens.depth(), kInputBlockSize);
  const int tasks = state.executor.tasks_for(count * (room + 64), 100'000);
  const ScratchPool::Loan loan(state.scratch, tasks * room * sizeof(float));
  state.executor.run(tasks, [&](int task) {
    const std::int64_t end = count * (task + 1) / tasks;
    for (std::int64_t i = count * task / tasks; i < end; ++i) {
      const std::int64_t head = i / tokens.tokens();
      const Token from{head / tokens.heads(), head % tokens.heads(), i % tokens.tokens()};
      const std::int64_t position = positions[positions.size() > 1 ? from.item : 0];
      store_in_cache(tokens, from, cache, {from.item, from.head, position + from.index},
                     reinterpret_cast<float*>(loan.data()) + task * room);
    }
  });
}

}  // namespace

void attention(const Context& context, const ConstHeadsView& queries, const ConstHeadsView& keys,
               const ConstHeadsView& values, const HeadsView& output,
               const AttentionOptions& options) {
  guarded("attention", [&] {
    ContextState& state = state_of(context);
    AttentionJob job{.queries = check_tokens("queries", queries, kAnyHeads),
                     .keys = check_tokens("keys", keys, kAnyHeads),
                     .values = check_tokens("values", values, kAnyHeads),
                     .output = check_tokens("output", output, kFloatHeads),
                     .reproducible = state.reproducible,
                     .runs_dots = this_cpu(false).runs_dots};
    check_attention_shapes(job);
    check_writable("output", job.output);
    check_apart("output", job.output, "queries", job.queries);
    check_apart("output", job.output, "keys", job.keys);
    check_apart("output", job.output, "values", job.values);
    take_attention_options(options, job);
    if (job.output.is_empty()) return;
    job.group = job.queries.heads() / job.keys.heads();
    trace_attention(state, job);
  });
}

void append_to_cache(const Context& context, const ConstHeadsView& tokens, const HeadsView& cache,
                     std::span<const std::int64_t> positions) {
  guarded("append_to_cache", [&] {
    const Heads from = check_tokens("tokens", tokens, kFloatHeads);
    const Heads to = check_tokens(
        "cache", cache,
        {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16, DataType::kInt8});
    check_head_shape("cache", to, {from.items(), from.heads(), to.tokens(), from.depth()},
                     "the batch, the heads and the depth of the tokens");
    if (to.tokens() < from.tokens()) {
      fail("cache", "has room for {} tokens, expected at least {}", to.tokens(), from.tokens());
    }
    if (to.zero_point != 0) fail("cache", "has the zero point {}, expected 0", to.zero_point);
    check_writable("cache", to);
    check_apart("cache", to, "tokens", from);
    if (positions.size() != 1 && std::ssize(positions) != from.items()) {
      fail("positions", "has {} values, expected 1 or {} (one for each batch item)",
           positions.size(), from.items());
    }
    check_positions("positions", positions, 0, to.tokens() - from.tokens(),
                    "the cache's capacity less the new tokens", to);
    if (from.is_empty()) return;
    ContextState& state = state_of(context);
    const std::array<std::int64_t, 3> key{to.heads(), to.depth(), static_cast<int>(to.type)};
    state.tracer.run([&] { store_tokens(state, from, to, positions); }, EventOrigin(key),
                     [&] {
                       return EventSubject{
                           .key = fmt::format("append_to_cache heads={} depth={} type={}", key[0],
                                              key[1], to_string(to.type)),
                           .implementation = highway_implementation("store")};
                     });
  });
}

}  // namespace qfuse
