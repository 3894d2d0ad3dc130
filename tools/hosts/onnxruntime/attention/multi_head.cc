// ONNX Runtime's MultiHeadAttention, and Attention and QAttention, which also project their input.

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

#include "qfuse/activate.h"
#include "qfuse/cast.h"
#include "qfuse/matmul.h"
#include "tools/hosts/onnxruntime/attention/node_io.h"
#include "tools/hosts/onnxruntime/attention/steps.h"
#include "tools/hosts/onnxruntime/units/product.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

/// What the three nodes do once they have their heads.
class MaskedAttention {
 public:
  MaskedAttention(Match& match, int outputs, int mask, int bias)
      : io(match, outputs),
        heads(heads_of(match.anchor, "num_heads")),
        mask_(mask),
        bias_(bias),
        filter_(match.anchor.real("mask_filter_value", -10000)),
        scale_(scale_of(match.anchor)),
        is_causal_(match.anchor.integer("unidirectional", 0) == 1) {
    io.use(match, {mask}, {DataType::kInt32});
    io.use(match, {bias}, {io.type});
  }

  /// `past` of the keys come before the first query.
  void run(Frame& frame, const Strided& queries, const Strided& keys, const Strided& values,
           std::int64_t past) const {
    Workspace workspace(frame);
    AttentionOptions options{.scale = scale_, .query_offsets = {&past, 1}};
    std::optional<Strided> bias = padding_bias(frame, workspace, queries.shape, keys.shape[2]);
    options.causal = is_causal_ && past + queries.shape[2] >= keys.shape[2];
    if (is_causal_ && !options.causal) {
      const Strided causal = causal_bias(workspace, queries.shape[2], keys.shape[2], past);
      bias = bias ? added(workspace, *bias, causal) : causal;
    }
    if (std::optional<Strided> given = io.find(frame, bias_)) {
      if (bias && given->type != DataType::kFloat32) {
        const TensorView floats = frame.temporary(DataType::kFloat32, given->shape);
        cast(Call::current()->context, {given->data, given->type, given->shape}, floats);
        given = Strided::of(floats);
      }
      bias = bias ? added(workspace, *bias, *given) : given;
    }
    if (bias) options.bias = mask_view(workspace, *bias, queries, keys.shape[2]);
    write_attention(frame, io.output(), true, queries, keys, values, options);
  }

  NodeIo io;
  std::int64_t heads;

 private:
  // ONNX Runtime lets the last query see all keys, also those after its position.
  static Strided causal_bias(Workspace& workspace, std::int64_t queries, std::int64_t keys,
                             std::int64_t past) {
    Strided bias = workspace.make(DataType::kFloat32, {queries, keys});
    for (std::int64_t i = 0; i < queries * keys; ++i) {
      const bool is_seen = i / keys == queries - 1 || i % keys <= past + i / keys;
      bias.elements<float>()[i] = is_seen ? 0 : -std::numeric_limits<float>::infinity();
    }
    return bias;
  }

  // The mask has a value for each key, or for each query and key, or else the index after the last
  // key of each batch item, and then perhaps that of the first.
  std::optional<Strided> padding_bias(Frame& frame, Workspace& workspace, const Shape& queries,
                                      std::int64_t keys) const {
    const std::optional<Strided> mask = io.find(frame, mask_);
    const std::int64_t batch = queries[0];
    if (!mask || (mask->rank() == 2 && mask->shape[1] == 1)) return std::nullopt;
    const std::int32_t* const entries = mask->elements<std::int32_t>();
    const std::int64_t count = mask->shape.elements();
    const bool has_ends =
        mask->rank() == 1 && (count == batch || count == 2 * batch || count == 3 * batch + 2);
    if (!has_ends) {
      check_shape("the mask", *mask,
                  mask->rank() == 3 ? Shape{batch, queries[2], keys} : Shape{batch, keys});
    }
    const Strided bias =
        workspace.make(DataType::kFloat32, {batch, 1, mask->rank() == 3 ? queries[2] : 1, keys});
    bool hides_any = false;
    for (std::int64_t i = 0; i < bias.shape.elements(); ++i) {
      const bool is_seen = has_ends
                               ? i % keys < entries[i / keys] &&
                                     (count != 2 * batch || i % keys >= entries[batch + i / keys])
                               : entries[i] > 0;
      bias.elements<float>()[i] = is_seen ? 0 : filter_;
      hides_any = hides_any || !is_seen;
    }
    return hides_any ? std::optional(bias) : std::nullopt;
  }

  int mask_;
  int bias_;
  float filter_;
  std::optional<float> scale_;
  bool is_causal_;
};

class MultiHeadAttention {
 public:
  explicit MultiHeadAttention(Match& match) : core(match, 3, kMask, kScoreBias) {
    core.io.use(match, {kQueries, kKeys, kValues, kBias, kPastKeys, kPastValues}, {core.io.type});
    if (!core.io.has(kKeys) || !core.io.has(kValues)) throw Declined("its inputs are packed");
  }

  void operator()(Frame& frame) const {
    const NodeIo& io = core.io;
    std::array inputs{io.read(frame, kQueries), io.read(frame, kKeys), io.read(frame, kValues)};
    if (inputs[0].rank() != 3)
      check_shape("query", inputs[0], {inputs[0].size(0), inputs[0].size(1), -1});
    if (io.has(kBias)) add_bias(frame, inputs);
    const Strided fresh = split_heads("key", inputs[1], core.heads);
    const Strided keys = io.extended(frame, fresh, kPastKeys, 1);
    const Strided values =
        io.extended(frame, split_heads("value", inputs[2], core.heads), kPastValues, 2);
    core.run(frame, split_heads("query", inputs[0], core.heads), keys, values,
             keys.shape[2] - fresh.shape[2]);
  }

  MaskedAttention core;

 private:
  enum Input : std::uint8_t {
    kQueries,
    kKeys,
    kValues,
    kBias,
    kMask,
    kScoreBias,
    kPastKeys,
    kPastValues
  };

  // Keys and values that come in heads have theirs already.
  void add_bias(Frame& frame, std::array<Strided, 3>& inputs) const {
    const Strided bias = core.io.read(frame, kBias);
    const std::int64_t width = inputs[0].shape[2];
    const std::int64_t of_values = inputs[2].size(-1) * (inputs[2].rank() == 4 ? core.heads : 1);
    check_shape("bias", bias, {2 * width + of_values});
    for (int index = 0; index < 3; ++index) {
      Strided& input = inputs[index];
      if (input.rank() != 3 || input.shape.elements() == 0) continue;
      const Strided part = bias.sliced(0, index * width, input.shape[2]);
      const TensorView sum = frame.temporary(input.type, input.shape);
      activate(Call::current()->context, {input.data, input.type, input.shape}, sum,
               {.bias = ConstTensorView{part.data, part.type, part.shape}});
      input = Strided::of(sum);
    }
  }
};

struct ProjectingAttention {
  void operator()(Frame& frame) const {
    const ConstTensorView tokens = input.read(frame, Call::current()->context, Layout::kOnnx);
    if (tokens.shape.rank() != 3) {
      throw std::invalid_argument("input has shape " + to_string(tokens.shape) +
                                  ", expected [batch, tokens, width]");
    }
    const TensorView projected =
        frame.temporary(DataType::kFloat32, projection.output_shape(tokens.shape));
    std::isfinite(tokens.quantization.scale) ? projection.run(tokens, projected)
                                             : fill_with_nan(projected);
    const auto part = [&](int index) {
      const Strided columns = Strided::of(projected).sliced(2, index * widths[0], widths[index]);
      return split_heads("the projection", columns, core.heads);
    };
    std::array cached{part(1), part(2)};
    const std::optional<Strided> past = core.io.find(frame, past_input);
    const std::int64_t kept = past ? past->size(3) : 0;
    if (past || core.io.output(1) != kNoValue) {
      // Keys and values are the two halves of one tensor.
      const Shape both = spliced(cached[0].shape, 0, 0, {2});
      if (past) check_shape("past", *past, spliced(both, 3, 1, {kept}));
      const Strided present = core.io.write(frame, 1, spliced(both, 3, 1, {kept + both[3]}));
      for (int index = 0; index < 2; ++index) {
        const auto half_of = [&](const Strided& whole) {
          return whole.sliced(0, index, 1).viewed_as(spliced(whole.shape, 0, 1)).value_or(whole);
        };
        join_cache(past ? std::optional(half_of(*past)) : std::nullopt, cached[index],
                   half_of(present));
        cached[index] = half_of(present);
      }
    }
    core.run(frame, part(0), cached[0], cached[1], kept);
  }

  MaskedAttention core;
  int past_input;
  Layer projection;
  Factor input;
  /// Of the queries, the keys and the values.
  Integers widths;
};

}  // namespace

Unit match_multi_head_attention(Match& match) {
  const MultiHeadAttention attention(match);
  return attention.core.io.finish(match, attention);
}

Unit match_projecting_attention(Match& match) {
  constexpr int kNone = 99;
  const Node& node = match.anchor;
  const bool is_operator_form = node.op == "com.microsoft.QAttention";
  if (!is_operator_form && match.producer(node.input(1), "DequantizeLinear") == nullptr)
    throw Declined("its weights are not quantized, and qfuse has no product of floats");
  if (node.integer("do_rotary", 0) != 0 || node.integer("past_present_share_buffer", 0) != 0)
    throw Declined("it has do_rotary or past_present_share_buffer");
  MaskedAttention core(match, 2, is_operator_form ? 5 : 3, is_operator_form ? kNone : 5);
  if (core.io.type != DataType::kFloat32) throw Declined("it is not of float32");
  const int past = is_operator_form ? 8 : 4;
  core.io.use(match, {past}, {DataType::kFloat32});

  Product product(match);
  const Weights& weights = product.read_weights();
  if (weights.shape.rank() != 2) throw Declined("its weights are no matrix");
  const std::int64_t columns = weights.shape[1];
  const Integers widths = node.integers("qkv_hidden_sizes", Integers(3, columns / 3));
  const bool has_cache = core.io.has(past) || core.io.output(1) != kNoValue;
  if (widths.size() != 3 || std::ranges::min(widths) < 1 || std::ranges::max(widths) > columns ||
      widths[0] != widths[1] || 2 * widths[0] + widths[2] != columns ||
      (has_cache && widths[2] != widths[0]))
    throw Declined("its weights are not those of queries, keys and values");
  product.read_own_bias({.count = columns});
  const Declaration declared = match.graph.declaration(product.input.codes.value);
  const Layer layer = product.share({}, [&] {
    return Layer::of(MatMul(match.claims.context,
                            weights.view(weights.shape, weights.axis.value_or(1)),
                            {.bias = product.bias(), .varying_rows = !declared.is_static()}));
  });
  const Shape likely = likely_matrix(declared, weights.shape[0]);
  layer.warm_up({product.input.codes.type, likely},
                {DataType::kFloat32, layer.output_shape(likely)});
  Unit unit = core.io.finish(match, ProjectingAttention{core, past, layer, product.input, widths});
  offer_rows(match.claims, unit, product.input);
  unit.products += static_cast<double>(likely.elements()) * static_cast<double>(columns);
  return unit;
}

}  // namespace qfuse::ort
