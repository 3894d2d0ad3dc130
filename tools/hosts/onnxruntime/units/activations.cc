#include "tools/hosts/onnxruntime/units/activations.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

namespace qfuse::ort {
namespace {

using Nodes = std::vector<const Node*>;

bool is_about(std::optional<float> value, double expected) {
  return value && std::abs(*value - expected) <= 1e-6 * expected;
}

// Whether the node combines `value` with a constant of about `expected`.
bool applies(const Match& match, const Node* node, ValueId value, double expected) {
  return node != nullptr && is_about(match.graph.scalar(node->other_input(value)), expected);
}

// The free node of this kind that combines `value` with a constant of about `expected`.
const Node* reader_with(const Match& match, ValueId value, std::string_view op, double expected) {
  for (const Node* node : match.graph.value(value).readers) {
    const bool commutes = op == "Mul" || op == "Add";
    if (node->op == op && match.is_free(*node) && (commutes || node->input(0) == value) &&
        applies(match, node, value, expected))
      return node;
  }
  return nullptr;
}

// erf(x / sqrt(2)). This and the next two end in null where they find nothing.
Nodes spelled_erf(const Match& match, ValueId x) {
  const Node* scaling = reader_with(match, x, "Div", std::numbers::sqrt2);
  if (scaling == nullptr) scaling = reader_with(match, x, "Mul", 1 / std::numbers::sqrt2);
  return {scaling, scaling ? match.only_reader(scaling->output(), "Erf") : nullptr};
}

// tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))
Nodes spelled_tanh(const Match& match, ValueId x) {
  const Node* cube = reader_with(match, x, "Pow", 3);
  const Node* term = cube ? reader_with(match, cube->output(), "Mul", 0.044715) : nullptr;
  const Node* sum = term ? match.only_reader(term->output(), "Add") : nullptr;
  if (sum == nullptr || sum->other_input(term->output()) != x) return {nullptr};
  const Node* scaling = reader_with(match, sum->output(), "Mul", std::sqrt(2 / std::numbers::pi));
  return {cube, term, sum, scaling,
          scaling ? match.only_reader(scaling->output(), "Tanh") : nullptr};
}

// x * (1 + the result of `nodes`) * 0.5, with the three factors in any order.
Nodes spelled_gelu(const Match& match, ValueId x, Nodes nodes) {
  const Node* gate = nodes.back() ? reader_with(match, nodes.back()->output(), "Add", 1) : nullptr;
  const Node* first = gate ? match.only_reader(gate->output(), "Mul") : nullptr;
  if (first == nullptr) return {nullptr};
  const ValueId factor = first->other_input(gate->output());
  const Node* half = reader_with(match, x, "Mul", 0.5);
  if (half != nullptr && half->output() == factor) {
    nodes.insert(nodes.end(), {gate, half, first});
    return nodes;
  }
  const Node* second = match.only_reader(first->output(), "Mul");
  const bool completes = factor == x
                             ? applies(match, second, first->output(), 0.5)
                             : second != nullptr && is_about(match.graph.scalar(factor), 0.5) &&
                                   second->other_input(first->output()) == x;
  nodes.insert(nodes.end(), {gate, first, completes ? second : nullptr});
  return nodes;
}

// x * gate(x)
Nodes self_gated(const Match& match, ValueId x, const Node* gate) {
  const Node* product = gate ? match.only_reader(gate->output(), "Mul") : nullptr;
  return {gate,
          product != nullptr && product->other_input(gate->output()) == x ? product : nullptr};
}

}  // namespace

std::optional<Activation> smooth_activation_of(const Node& node) {
  if (node.op == "Sigmoid") return Activation::sigmoid();
  if (node.op == "Tanh") return Activation::tanh();
  if (node.op == "HardSwish") return Activation::hard_swish();
  if (node.op == "com.microsoft.FastGelu") return Activation::gelu_tanh();
  if (node.op == "com.microsoft.BiasGelu") return Activation::gelu();
  if (node.op == "com.microsoft.QuickGelu" && node.real("alpha", 1.702F) == 1)
    return Activation::silu();
  if (node.op != "Gelu" && node.op != "com.microsoft.Gelu") return std::nullopt;
  return node.text("approximate", "none") == "tanh" ? Activation::gelu_tanh() : Activation::gelu();
}

std::optional<Activation> clip_of(const Graph& graph, const Node& node) {
  if (node.op == "Relu") return Activation::relu();
  if (node.op != "Clip") return std::nullopt;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  // Before opset 11 the bounds are attributes.
  const auto bound = [&](int input, const char* attribute, float absent) {
    return node.input(input) == kNoValue ? node.real(attribute, absent)
                                         : graph.scalar(node.input(input));
  };
  const std::optional<float> low = bound(1, "min", -kInfinity);
  const std::optional<float> high = bound(2, "max", kInfinity);
  if (!low || !high || !(*low <= *high) || *low == kInfinity || *high == -kInfinity)
    return std::nullopt;
  return Activation::clip(*low, *high);
}

Activation cover_clip(Match& match, ValueId& real) {
  const Node* node = match.only_reader(real);
  const std::optional<Activation> clip = node ? clip_of(match.graph, *node) : std::nullopt;
  if (!clip) return Activation::none();
  match.cover(*node);
  real = node->output();
  return *clip;
}

Activation cover_spelled_activation(Match& match, ValueId& real, const Node* with) {
  const ValueId x = real;
  const auto covers = [&](const Nodes& nodes) {
    if ((with != nullptr && std::ranges::count(nodes, with) == 0) || !match.try_cover(nodes))
      return false;
    real = nodes.back()->output();
    return true;
  };
  if (covers(spelled_gelu(match, x, spelled_erf(match, x)))) return Activation::gelu();
  if (covers(spelled_gelu(match, x, spelled_tanh(match, x)))) return Activation::gelu_tanh();
  if (covers(self_gated(match, x, match.reader(x, "Sigmoid")))) return Activation::silu();
  const Node* ramp = match.reader(x, "HardSigmoid");
  const bool is_swish = ramp != nullptr && is_about(ramp->real("alpha", 0.2F), 1. / 6) &&
                        ramp->real("beta", 0.5F) == 0.5F;
  return is_swish && covers(self_gated(match, x, ramp)) ? Activation::hard_swish()
                                                        : Activation::none();
}

Activation cover_activation(Match& match, ValueId& real) {
  const Node* node = match.only_reader(real);
  if (node == nullptr) return cover_spelled_activation(match, real);
  const std::optional<Activation> smooth = smooth_activation_of(*node);
  if (!smooth || node->input(1) != kNoValue) return cover_clip(match, real);
  match.cover(*node);
  real = node->output();
  return *smooth;
}

}  // namespace qfuse::ort
