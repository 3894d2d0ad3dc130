#include "tools/hosts/onnxruntime/units/ending.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/hosts/onnxruntime/units/activations.h"

namespace qfuse::ort {
namespace {

using Covered = std::vector<const Node*>;

bool casts_to(const Node* node, ONNXTensorElementDataType type) {
  if (node == nullptr) return false;
  node->ignore({"saturate", "round_mode"});  // They are for 8-bit floats.
  return node->integer("to", 0) == type;
}

bool is_dynamic_scale(const Graph& graph, ValueId value) {
  const Node* node = graph.value(value).producer;
  if (node == nullptr) return graph.is_outer_scalar(value);
  return node->op == "DynamicQuantizeLinear" && node->output(1) == value;
}

// The factor is the weights' scales, a dynamic scale, or their product.
bool read_factor(const Match& match, ValueId factor, const Channels& channels, Rescaling& rescaling,
                 Covered& nodes) {
  const Graph& graph = match.graph;
  std::optional<std::vector<float>> scales = per_channel(graph, factor, channels);
  if (is_dynamic_scale(graph, factor)) {
    rescaling.input_scale = factor;
    scales.emplace(channels.count, 1);
  } else if (const Node* product = match.producer(factor, "Mul")) {
    rescaling.input_scale = product->input(is_dynamic_scale(graph, product->input(0)) ? 0 : 1);
    if (!is_dynamic_scale(graph, rescaling.input_scale)) return false;
    scales = per_channel(graph, product->other_input(rescaling.input_scale), channels);
    nodes.push_back(product);
  }
  if (!scales || std::ranges::min(*scales) < 0) return false;
  rescaling.weight_scales = *std::move(scales);
  return true;
}

bool has_one_factor(const Match& match, ValueId factor) {
  const Node* product = match.producer(factor, "Mul");
  return std::ranges::all_of(product ? product->inputs : std::vector{factor},
                             [&](ValueId value) { return match.graph.has_one_element(value); });
}

// Some quantizers add floor(bias / factor) to the sums. The bias itself is closer to float.
bool read_floored_bias(const Match& match, ValueId codes, ValueId factor, const Channels& channels,
                       Rescaling& rescaling, Covered& nodes) {
  const Graph& graph = match.graph;
  if (const Node* reshape = match.producer(codes, "Reshape")) {
    const std::optional<Constant> shape = graph.constant(reshape->input(1));
    if (!shape || shape->size() <= channels.trailing ||
        shape->size() > (channels.trailing > 0 ? channels.rank : 1))
      return false;
    reshape->ignore({"allowzero"});  // No size is 0.
    for (std::int64_t axis = 0; axis < shape->size(); ++axis) {
      const std::int64_t size = shape->integer(axis);
      const bool has_channels = axis == shape->size() - 1 - channels.trailing;
      if (has_channels ? size != -1 && size != channels.count : size != 1) return false;
    }
    nodes.push_back(reshape);
    codes = reshape->input(0);
  } else if (channels.trailing > 0) {
    return false;
  }
  const Node* cast = match.producer(codes, "Cast");
  const Node* floor = casts_to(cast, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32)
                          ? match.producer(cast->input(0), "Floor")
                          : nullptr;
  const Node* division = floor ? match.producer(floor->input(0), "Div") : nullptr;
  if (division == nullptr || division->input(1) != factor) return false;
  // A factor for each channel of an image would broadcast against the bias to a matrix.
  if (channels.trailing > 0 && !has_one_factor(match, factor)) return false;
  rescaling.bias = per_channel(graph, division->input(0), {.count = channels.count, .rank = 1})
                       .value_or(std::vector<float>());
  nodes.insert(nodes.end(), {cast, floor, division});
  return !rescaling.bias.empty();
}

// Whether the model leaves it open or says that the two have one shape.
bool may_have_one_shape(const Declaration& a, const Declaration& b) {
  if (!a.has_rank || !b.has_rank) return true;
  return std::ranges::equal(
      a.shape, b.shape, [](std::int64_t x, std::int64_t y) { return x == y || x < 0 || y < 0; });
}

Codes use_residual(Match& match, ValueId added) {
  try {
    Match attempt = match;
    attempt.dequantized(added, "the residual");
    return match.dequantized(added, "the residual");
  } catch (const Declined&) {
    return {added, match.use(added, {DataType::kFloat32})};
  }
}

// A residual that turns out to broadcast is slower, so one that is declared to is left alone.
std::optional<Codes> cover_residual(Match& match, ValueId& real) {
  const Node* sum = match.only_reader(real, "Add");
  const ValueId other = sum ? sum->other_input(real) : real;
  if (other == real ||
      !may_have_one_shape(match.graph.declaration(real), match.graph.declaration(other)))
    return std::nullopt;
  const Codes residual = use_residual(match, other);
  match.cover(*sum);
  real = sum->output();
  return residual;
}

// A clip that the output's range makes as well needs no step of its own.
bool skip_implied_clip(Match& match, ValueId real, Ending& ending) {
  Match attempt = match;
  ValueId clipped = real;
  const Activation clip = cover_clip(attempt, clipped);
  const Codes output = cover_output(attempt, clipped);
  if (output.type == DataType::kFloat32) return false;
  const Quantization& q = output.quantization;
  const auto lowest =
      static_cast<float>((output.type == DataType::kInt8 ? -128 : 0) - q.zero_point);
  if (std::nearbyint(clip.low / q.scale) > lowest ||
      std::nearbyint(clip.high / q.scale) < lowest + 255)
    return false;
  cover_clip(match, real);
  ending.output = cover_output(match, real);
  return true;
}

void add_to_bias(const std::vector<float>& terms, std::vector<float>& bias) {
  bias.resize(terms.size());
  std::ranges::transform(bias, terms, bias.begin(), std::plus());
}

// BiasGelu, or FastGelu with a bias.
bool cover_biased_gelu(Match& match, ValueId real, const Channels& channels, Ending& ending) {
  const Node* node = match.only_reader(real);
  if (node == nullptr || node->input(0) != real || channels.trailing > 0) return false;
  const std::optional<Activation> gelu = smooth_activation_of(*node);
  const std::optional<std::vector<float>> terms =
      gelu ? per_channel(match.graph, node->input(1), channels) : std::nullopt;
  if (!terms || match.graph.declaration(node->input(1)).shape != Shape{channels.count})
    return false;
  add_to_bias(*terms, ending.bias);
  match.cover(*node);
  ending.activation = *gelu;
  ending.output = cover_output(match, node->output());
  return true;
}

}  // namespace

std::optional<std::vector<float>> per_channel(const Graph& graph, ValueId value,
                                              const Channels& channels) {
  const std::optional<Constant> constant = graph.constant(value);
  if (!constant || !constant->is_real() || constant->shape.rank() > channels.rank)
    return std::nullopt;
  const std::span<const float> values = constant->reals();
  if (!std::ranges::all_of(values, [](float each) { return std::isfinite(each); }))
    return std::nullopt;
  if (values.size() == 1) return std::vector(channels.count, values[0]);
  const int axis = constant->shape.rank() - 1 - channels.trailing;
  if (axis < 0 || constant->shape[axis] != channels.count || constant->size() != channels.count)
    return std::nullopt;
  return std::vector(values.begin(), values.end());
}

std::optional<Rescaling> cover_rescaling(Match& match, ValueId sums, const Channels& channels) {
  const Node* sum = match.only_reader(sums, "Add");
  const Node* cast = match.only_reader(sum ? sum->output() : sums, "Cast");
  if (!casts_to(cast, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)) return std::nullopt;
  const Node* scaling = match.only_reader(cast->output(), "Mul");
  if (scaling == nullptr) return std::nullopt;
  const ValueId factor = scaling->other_input(cast->output());
  Rescaling rescaling{.real = scaling->output()};
  Covered nodes{cast};
  if (!read_factor(match, factor, channels, rescaling, nodes)) return std::nullopt;
  if (sum != nullptr) {
    if (!read_floored_bias(match, sum->other_input(sums), factor, channels, rescaling, nodes))
      return std::nullopt;
    nodes.push_back(sum);
  }
  nodes.push_back(scaling);
  return match.try_cover(nodes) ? std::optional(std::move(rescaling)) : std::nullopt;
}

void cover_bias(Match& match, ValueId& real, const Channels& channels, std::vector<float>& bias) {
  while (const Node* sum = match.only_reader(real, "Add")) {
    const std::optional<std::vector<float>> terms =
        per_channel(match.graph, sum->other_input(real), channels);
    if (!terms) return;
    add_to_bias(*terms, bias);
    match.cover(*sum);
    real = sum->output();
  }
}

Codes cover_output(Match& match, ValueId real) {
  try {
    return match.quantized(real);
  } catch (const Declined&) {
    return {real, DataType::kFloat32};
  }
}

Ending cover_ending(Match& match, ValueId real, const Channels& channels, std::vector<float> bias,
                    ValueId own_residual) {
  cover_bias(match, real, channels, bias);
  Ending ending{.bias = std::move(bias)};
  ending.residual =
      own_residual != kNoValue ? use_residual(match, own_residual) : cover_residual(match, real);
  if (skip_implied_clip(match, real, ending) || cover_biased_gelu(match, real, channels, ending))
    return ending;
  ending.activation = cover_activation(match, real);
  ending.output = cover_output(match, real);
  return ending;
}

}  // namespace qfuse::ort
