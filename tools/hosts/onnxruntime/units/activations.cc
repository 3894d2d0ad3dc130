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

// x * (1 + erf(x / sqrt(2))) * 0.5, with the three factors in any order.
Nodes spelled_gelu(const Match& match, ValueId x) {
  for (const Node* scaling : match.graph.value(x).readers) {
    const bool divides = scaling->op == "Div" && scaling->input(0) == x;
    if (!match.is_free(*scaling) || (!divides && scaling->op != "Mul")) continue;
    if (!applies(match, scaling, x, divides ? std::numbers::sqrt2 : 1 / std::numbers::sqrt2))
      continue;
    const Node* erf = match.only_reader(scaling->output(), "Erf");
    const Node* gate = erf ? match.only_reader(erf->output(), "Add") : nullptr;
    if (gate == nullptr || !applies(match, gate, erf->output(), 1)) continue;
    const Node* first = match.only_reader(gate->output(), "Mul");
    if (first == nullptr) continue;
    const ValueId factor = first->other_input(gate->output());
    const Node* half = match.producer(factor, "Mul");
    if (applies(match, half, x, 0.5) && (half->input(0) == x || half->input(1) == x))
      return {scaling, erf, gate, half, first};
    const Node* second = match.only_reader(first->output(), "Mul");
    if (second == nullptr) continue;
    if (factor == x ? applies(match, second, first->output(), 0.5)
                    : is_about(match.graph.scalar(factor), 0.5) &&
                          second->other_input(first->output()) == x) {
      return {scaling, erf, gate, first, second};
    }
  }
  return {nullptr};
}

// x * gate(x)
Nodes self_gated(const Match& match, ValueId x, const Node* gate) {
  const Node* product = gate ? match.only_reader(gate->output(), "Mul") : nullptr;
  return {gate,
          product != nullptr && product->other_input(gate->output()) == x ? product : nullptr};
}

}  // namespace

std::optional<Activation> smooth_activation_of(const Node& node) {
  if (node.op == "HardSwish") return Activation::hard_swish();
  if (node.op == "com.microsoft.FastGelu" && node.input(1) == kNoValue)
    return Activation::gelu_tanh();
  if (node.op != "Gelu" && node.op != "com.microsoft.Gelu") return std::nullopt;
  return node.text("approximate", "none") == "tanh" ? Activation::gelu_tanh() : Activation::gelu();
}

double activate(const Activation& activation, double x) {
  using enum Activation::Kind;
  if (activation.kind == kClip) return std::clamp<double>(x, activation.low, activation.high);
  if (activation.kind == kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation.kind == kHardSwish) return x * std::clamp(x / 6 + 0.5, 0., 1.);
  const double gate =
      activation.kind == kSilu ? x : std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-gate));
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

Activation cover_activation(Match& match, ValueId& real) {
  const auto covers = [&](const Nodes& nodes) {
    if (!match.try_cover(nodes)) return false;
    real = nodes.back()->output();
    return true;
  };
  if (const Node* node = match.only_reader(real)) {
    const std::optional<Activation> smooth = smooth_activation_of(*node);
    return smooth && covers({node}) ? *smooth : cover_clip(match, real);
  }
  if (covers(spelled_gelu(match, real))) return Activation::gelu();
  if (covers(self_gated(match, real, match.reader(real, "Sigmoid")))) return Activation::silu();
  const Node* ramp = match.reader(real, "HardSigmoid");
  const bool is_swish = ramp != nullptr && is_about(ramp->real("alpha", 0.2F), 1. / 6) &&
                        ramp->real("beta", 0.5F) == 0.5F;
  return is_swish && covers(self_gated(match, real, ramp)) ? Activation::hard_swish()
                                                           : Activation::none();
}

}  // namespace qfuse::ort
