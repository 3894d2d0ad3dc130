// com.microsoft.GroupQueryAttention, whose cache may be one buffer for past and present.

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "qfuse/rotary.h"
#include "tools/hosts/onnxruntime/attention/node_io.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Match& match)
      : io(match, 3),
        query_heads_(heads_of(match.anchor, "num_heads")),
        key_heads_(heads_of(match.anchor, "kv_num_heads")),
        rotates_(match.anchor.integer("do_rotary", 0) == 1),
        is_interleaved_(match.anchor.integer("rotary_interleaved", 0) == 1) {
    const Node& node = match.anchor;
    io.use(match, {kQueries, kKeys, kValues, kPastKeys, kPastValues, kCos, kSin, kBias}, {io.type});
    io.use(match, {kLastKeys, kTotal}, {DataType::kInt32});
    io.use(match, {kPositions}, {kInt64});
    if (io.has(kKeys) != io.has(kValues) || io.has(kPastKeys) != io.has(kPastValues) ||
        (rotates_ && !(io.has(kCos) && io.has(kSin))))
      throw Declined("it lacks one of a pair of inputs");
    if (node.integer("smooth_softmax", 0) == 1 || node.integer("qk_output", 0) != 0 ||
        node.integer("sliding_window_cache", 0) != 0 || node.integer("causal", 1) != 1 ||
        node.integer("kv_cache_bit_width", 0) != 0 || node.text("k_quant_type", "NONE") != "NONE" ||
        node.text("v_quant_type", "NONE") != "NONE")
      throw Declined("it is not causal, or its softmax or its cache is not the plain one");
    node.ignore({"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});  // It takes no norm.
    options_ = {.scale = scale_of(node), .soft_cap = soft_cap_of(node), .causal = true};
    const std::int64_t window = node.integer("local_window_size", -1);
    if (window == 0) throw Declined("its window is empty");
    if (window > 0) options_.window_before = window - 1;
  }

  void operator()(Frame& frame) const {
    Workspace workspace(frame);
    auto [queries, keys, values] = read_heads(frame);
    const Lengths lengths = read_lengths(frame, queries, keys);
    if (rotates_) {
      const Integers positions = read_positions(frame, lengths, queries.shape[2]);
      queries = rotated(frame, queries, positions);
      keys = rotated(frame, keys, positions);
    }
    AttentionOptions options = options_;
    options.key_lengths = lengths.keys;
    options.query_offsets = lengths.offsets;
    if (const std::optional<Strided> bias = io.find(frame, kBias)) {
      if (bias->size(-1) < lengths.longest)
        check_shape("attention_bias", *bias, spliced(queries.shape, 3, 1, {lengths.longest}));
      options.bias = mask_view(workspace, bias->sliced(bias->axis(-1), 0, lengths.longest), queries,
                               lengths.longest);
    }
    keys = cached(frame, keys, kPastKeys, lengths);
    values = cached(frame, values, kPastValues, lengths);
    write_attention(frame, io.output(), true, queries, keys, values, options);
  }

  NodeIo io;

 private:
  enum Input : std::uint8_t {
    kQueries,
    kKeys,
    kValues,
    kPastKeys,
    kPastValues,
    kLastKeys,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias
  };

  struct Lengths {
    /// The first prompt may be padded at its end, and has no past.
    bool is_prompt = false;
    std::int64_t capacity = 0;
    std::int64_t longest = 0;
    /// For each batch item: its keys, those that come from the past, and those before its queries.
    Integers keys;
    Integers kept;
    Integers offsets;
  };

  std::array<Strided, 3> read_heads(Frame& frame) const {
    const auto heads = [&](const char* name, int input, std::int64_t count) {
      const Strided tokens = io.read(frame, input);
      if (tokens.rank() != 3) check_shape(name, tokens, {tokens.size(0), tokens.size(1), -1});
      return split_heads(name, tokens, count);
    };
    if (!io.has(kKeys)) {
      const Strided all = heads("query", kQueries, query_heads_ + 2 * key_heads_);
      return {all.sliced(1, 0, query_heads_), all.sliced(1, query_heads_, key_heads_),
              all.sliced(1, query_heads_ + key_heads_, key_heads_)};
    }
    const Strided queries = heads("query", kQueries, query_heads_);
    const Strided keys = heads("key", kKeys, key_heads_);
    const Strided values = heads("value", kValues, key_heads_);
    // A layer that shares the cache of another has no keys of its own.
    const std::int64_t tokens = keys.shape[2] == 0 ? 0 : queries.shape[2];
    check_shape("key, in heads,", keys, spliced(queries.shape, 1, 2, {key_heads_, tokens}));
    check_shape("value, in heads,", values, keys.shape);
    return {queries, keys, values};
  }

  Lengths read_lengths(Frame& frame, const Strided& queries, const Strided& keys) const {
    const std::int64_t tokens = queries.shape[2];
    const Strided last_keys = io.read(frame, kLastKeys);
    const Strided total = io.read(frame, kTotal);
    if (total.shape.elements() != 1) check_shape("total_sequence_length", total, {1});
    if (last_keys.shape.elements() != queries.shape[0])
      check_shape("seqlens_k", last_keys, {queries.shape[0]});
    std::int64_t room = 0;
    for (const int input : {kPastKeys, kPastValues}) {
      if (!io.has(input)) continue;
      if (input == kPastKeys) room = io.read(frame, input).size(2);
      check_shape(input == kPastKeys ? "past_key" : "past_value", io.read(frame, input),
                  spliced(keys.shape, 2, 1, {room}));
    }
    if (const std::int32_t all = *total.elements<std::int32_t>(); all < 1 && tokens > 0) {
      throw std::invalid_argument("total_sequence_length is " + std::to_string(all) +
                                  ", expected at least 1");
    }
    Lengths lengths;
    lengths.is_prompt = *total.elements<std::int32_t>() == tokens;
    lengths.capacity = std::max<std::int64_t>(*total.elements<std::int32_t>(), room);
    const std::int64_t least = lengths.is_prompt ? 1 : std::max<std::int64_t>(tokens, 1);
    const std::int64_t most =
        io.has(kPastKeys) ? std::min(lengths.capacity, room + keys.shape[2]) : lengths.capacity;
    for (std::int64_t item = 0; item < queries.shape[0]; ++item) {
      const std::int64_t count = last_keys.elements<std::int32_t>()[item] + std::int64_t{1};
      if (count < least || count > most) {
        throw std::invalid_argument("seqlens_k has " + std::to_string(count - 1) + ", expected " +
                                    std::to_string(least - 1) + " to " + std::to_string(most - 1) +
                                    " (the index of the last key)");
      }
      const bool continues = io.has(kPastKeys) && !lengths.is_prompt;
      lengths.keys.push_back(count);
      lengths.offsets.push_back(continues ? count - tokens : 0);
      lengths.kept.push_back(keys.shape[2] == 0 && room > 0 ? count : lengths.offsets.back());
      lengths.longest = std::max(lengths.longest, count);
    }
    return lengths;
  }

  Integers read_positions(Frame& frame, const Lengths& lengths, std::int64_t tokens) const {
    const std::optional<Strided> given = io.find(frame, kPositions);
    const auto batch = std::ssize(lengths.keys);
    if (given && given->shape.elements() < (lengths.is_prompt ? 1 : batch * tokens))
      check_shape("position_ids", *given, {batch, tokens});
    const std::int64_t* const ids = given ? given->elements<std::int64_t>() : nullptr;
    if (ids != nullptr && !lengths.is_prompt) return {ids, ids + batch * tokens};
    Integers positions;
    for (const std::int64_t count : lengths.keys) {
      const std::int64_t first = !lengths.is_prompt ? count - tokens : ids != nullptr ? *ids : 0;
      for (std::int64_t token = 0; token < tokens; ++token)
        positions.push_back(std::min<std::int64_t>(first, INT64_MAX - tokens) + token);
    }
    return positions;
  }

  Strided rotated(Frame& frame, const Strided& heads, const Integers& positions) const {
    if (heads.shape.elements() == 0) return heads;
    const Shape& shape = heads.shape;
    const TensorView result = frame.temporary(io.type, {shape[0], shape[2], shape[1], shape[3]});
    const auto table = [&](int input) {
      const Strided rows = io.read(frame, input);
      return ConstTensorView{rows.data, rows.type, rows.shape};
    };
    rotary_embedding(
        Call::current()->context, {heads.data, io.type, result.shape}, table(kCos), table(kSin),
        result,
        {.interleaved = is_interleaved_,
         .positions = positions,
         .input_strides = RotaryStrides{heads.strides[0], heads.strides[2], heads.strides[1]}});
    return Strided::of(result).permuted(std::array<std::int64_t, 4>{0, 2, 1, 3});
  }

  // The cache with `fresh` in it, up to the longest item's last key.
  Strided cached(Frame& frame, const Strided& fresh, int input, const Lengths& lengths) const {
    const int output = input == kPastKeys ? 1 : 2;
    const Strided present = io.write(frame, output, spliced(fresh.shape, 2, 1, {lengths.capacity}));
    const std::optional<Strided> past = io.find(frame, input);
    const bool is_in_place = past && past->data == present.data && past->shape == present.shape;
    static constexpr float kZero = 0;  // Also as float16.
    for (int item = 0; item < fresh.shape[0]; ++item) {
      const auto tokens_of = [&](const Strided& heads, std::int64_t first, std::int64_t count) {
        return heads.sliced(0, item, 1).sliced(2, first, count);
      };
      const std::int64_t kept = lengths.kept[item];
      const std::int64_t end = kept + fresh.shape[2];
      copy_values(fresh.sliced(0, item, 1), tokens_of(present, kept, fresh.shape[2]));
      if (is_in_place) continue;
      if (past) copy_values(tokens_of(*past, 0, kept), tokens_of(present, 0, kept));
      const Strided rest = tokens_of(present, end, lengths.capacity - end);
      copy_values(Strided{&kZero, io.type}.broadcast(rest.shape), rest);
    }
    return present.sliced(2, 0, lengths.longest);
  }

  std::int64_t query_heads_;
  std::int64_t key_heads_;
  bool rotates_;
  bool is_interleaved_;
  AttentionOptions options_;
};

}  // namespace

Unit match_group_query_attention(Match& match) {
  const GroupQueryAttention attention(match);
  return attention.io.finish(match, attention);
}

}  // namespace qfuse::ort
