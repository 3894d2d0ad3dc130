// ONNX's own Attention, from opset 23 on.

#include <algorithm>

#include "tools/hosts/onnxruntime/attention/node_io.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

class StandardAttention {
 public:
  explicit StandardAttention(Match& match)
      : io(match, 3),
        query_heads_(match.anchor.integer("q_num_heads", 0)),
        key_heads_(match.anchor.integer("kv_num_heads", 0)) {
    const Node& node = match.anchor;
    io.use(match, {kQueries, kKeys, kValues, kPastKeys, kPastValues}, {io.type});
    io.use(match, {kMask}, {io.type, DataType::kUInt8});
    if (io.has(kMask) &&
        match.graph.declaration(node.input(kMask)).type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8)
      throw Declined("its mask is uint8");
    io.use(match, {kLengths}, {kInt64});
    if (io.has(kLengths) && io.has(kPastKeys)) throw Declined("it has both a past and lengths");
    node.ignore({"qk_matmul_output_mode"});  // It has no such output.
    if (node.integer("softmax_precision", 0) == ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE)
      throw Declined("its softmax is in float64");
    if (node.real("scale", 1) == 0) throw Declined("its scale is 0");
    options_.scale = scale_of(node);
    options_.soft_cap = soft_cap_of(node);
    options_.causal = node.integer("is_causal", 0) != 0;
    const auto window = [&](const char* attribute) {
      const std::int64_t size = node.integer(attribute, -1);
      return size < 0 ? std::nullopt : std::optional(size);
    };
    options_.window_before = window("left_window_size");
    options_.window_after = window("right_window_size");
  }

  void operator()(Frame& frame) const {
    Workspace workspace(frame);
    const Strided given = io.read(frame, kQueries);
    const Strided queries = split_heads("Q", given, query_heads_);
    const Strided fresh = split_heads("K", io.read(frame, kKeys), key_heads_);
    Strided keys = io.extended(frame, fresh, kPastKeys, 1);
    Strided values =
        io.extended(frame, split_heads("V", io.read(frame, kValues), key_heads_), kPastValues, 2);
    check_shape("V", values, spliced(keys.shape, 3, 1, {values.shape[3]}));
    AttentionOptions options = options_;
    Integers offsets{keys.shape[2] - fresh.shape[2]};
    // In ONNX Runtime one query after a past sees all keys, however many are new.
    if (queries.shape[2] == 1 && offsets[0] > 0) options.causal = false;
    Integers lengths;
    if (const std::optional<Strided> counts = io.find(frame, kLengths)) {
      check_shape("nonpad_kv_seqlen", *counts, {queries.shape[0]});
      offsets = lengths = {counts->elements<std::int64_t>(),
                           counts->elements<std::int64_t>() + counts->shape[0]};
      for (std::int64_t& offset : offsets) {
        if (offset < 0 || offset > keys.shape[2]) {
          throw std::invalid_argument("nonpad_kv_seqlen has " + std::to_string(offset) +
                                      ", expected 0 to " + std::to_string(keys.shape[2]));
        }
        offset -= queries.shape[2];
      }
    }
    if (const std::optional<Strided> mask = io.find(frame, kMask)) {
      // A mask that is too short hides the keys after it.
      const std::int64_t seen = std::min(mask->size(-1), keys.shape[2]);
      keys = keys.sliced(2, 0, seen);
      values = values.sliced(2, 0, seen);
      for (std::int64_t& length : lengths) length = std::min(length, seen);
      (mask->type == DataType::kUInt8 ? options.mask : options.bias) =
          mask_view(workspace, *mask, queries, seen);
    }
    options.key_lengths = lengths;
    options.query_offsets = offsets;
    write_attention(frame, io.output(), given.rank() == 3, queries, keys, values, options);
  }

  NodeIo io;

 private:
  enum Input : std::uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kLengths };

  std::int64_t query_heads_;
  std::int64_t key_heads_;
  AttentionOptions options_;
};

}  // namespace

Unit match_standard_attention(Match& match) {
  const StandardAttention attention(match);
  return attention.io.finish(match, attention);
}

}  // namespace qfuse::ort
