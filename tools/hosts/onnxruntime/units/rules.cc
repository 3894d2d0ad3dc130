#include "tools/hosts/onnxruntime/units/rules.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <string_view>

#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/roles.h"

namespace qfuse::ort {
namespace {

using Rule = Unit (*)(Match&);

// In the order in which they are tried.
std::vector<Rule> rules_for(const Node& node) {
  static const std::multimap<std::string_view, Rule> rules{
      {"Conv", match_convolution},
      {"ConvTranspose", match_convolution},
      {"ConvInteger", match_convolution},
      {"QLinearConv", match_convolution},
      {"com.microsoft.QLinearConv", match_convolution},
      {"MatMul", match_matmul},
      {"Gemm", match_matmul},
      {"MatMulInteger", match_matmul},
      {"QLinearMatMul", match_matmul},
      {"com.microsoft.QGemm", match_matmul},
      {"com.microsoft.MatMulIntegerToFloat", match_matmul},
      {"com.microsoft.DynamicQuantizeMatMul", match_matmul},
      {"com.microsoft.MatMulNBits", match_nbits_matmul},
      {"Add", match_pair},
      {"Add", match_float_pair},
      {"Mul", match_pair},
      {"Mul", match_spelled_norm},
      {"Mul", match_float_activation},
      {"Mul", match_float_pair},
      {"Pow", match_spelled_norm},
      {"Pow", match_float_activation},
      {"Div", match_float_activation},
      {"HardSigmoid", match_float_activation},
      {"Relu", match_float_activation},
      {"LeakyRelu", match_float_activation},
      {"Clip", match_float_activation},
      {"ReduceMean", match_spelled_norm},
      {"LayerNormalization", match_norm},
      {"RMSNormalization", match_norm},
      {"SimplifiedLayerNormalization", match_norm},
      {"com.microsoft.SkipLayerNormalization", match_skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", match_skip_norm},
      {"Softmax", match_softmax},
      {"com.microsoft.QLinearSoftmax", match_softmax},
      {"RotaryEmbedding", match_rotary_embedding},
      {"com.microsoft.RotaryEmbedding", match_rotary_embedding},
      {"Resize", match_resize},
      {"Reshape", match_reshape},
      {"Transpose", match_transpose},
      {"QuantizeLinear", match_quantize},
      {"Cast", match_cast},
      {"com.microsoft.QLinearAdd", match_pair},
      {"com.microsoft.QLinearMul", match_pair},
      {"Concat", match_concat},
      {"com.microsoft.QLinearConcat", match_concat},
      {"MaxPool", match_pool},
      {"com.microsoft.NhwcMaxPool", match_pool},
      {"AveragePool", match_pool},
      {"com.microsoft.QLinearAveragePool", match_pool},
      {"GlobalAveragePool", match_global_pool},
      {"com.microsoft.QLinearGlobalAveragePool", match_global_pool}};
  std::vector<Rule> found;
  if (has_table(node)) found.push_back(match_table);
  if (smooth_activation_of(node)) found.push_back(match_float_activation);
  for (auto [entry, end] = rules.equal_range(node.op); entry != end; ++entry)
    found.push_back(entry->second);
  return found;
}

Rule attention_rule_for(const Node& node) {
  static const std::map<std::string_view, Rule> rules{
      {"Softmax", match_spelled_attention},
      {"Attention", match_standard_attention},
      {"com.microsoft.Attention", match_projecting_attention},
      {"com.microsoft.QAttention", match_projecting_attention},
      {"com.microsoft.MultiHeadAttention", match_multi_head_attention},
      {"com.microsoft.GroupQueryAttention", match_group_query_attention}};
  return rules.contains(node.op) ? rules.at(node.op) : nullptr;
}

bool is_quantized(const Node& node) {
  return std::ranges::any_of(
      std::array{"uantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention"},
      [&](const char* part) { return node.op.find(part) != std::string::npos; });
}

Unit decline_float_model(Match& /*match*/) { throw Declined("its graph has no quantized node"); }

}  // namespace

Choice choose_units(Claims& claims) {
  const Graph& graph = claims.graph;
  Choice choice{.units = {}, .reasons = std::vector<std::string>(graph.nodes().size())};
  const auto offer = [&](const Node& node, Rule rule) {
    Match match(claims, node);
    if (!match.is_free(node)) return;
    std::string& reason = choice.reasons[graph.position(node)];
    // Whatever is wrong with a node, ONNX Runtime either runs it or refuses the model in its words.
    try {
      const std::string& name = node.name.empty() && node.output() != kNoValue
                                    ? graph.value(node.output()).name
                                    : node.name;
      const LayerScope layer(name);
      choice.units.emplace_back(rule(match)).name = name;
    } catch (const std::exception& refusal) {
      // Where a later rule says only that the node is not its kind, an earlier one may know more.
      if (reason.empty() || dynamic_cast<const OtherPattern*>(&refusal) == nullptr)
        reason = refusal.what();
    }
  };
  // Attention comes first, since other rules would take its nodes one by one.
  const bool has_quantized_node = std::ranges::any_of(graph.nodes(), is_quantized);
  for (const Node& node : graph.nodes()) {
    if (const Rule rule = attention_rule_for(node))
      offer(node, has_quantized_node ? rule : decline_float_model);
  }
  for (const Node& node : graph.nodes()) {
    for (const Rule rule : rules_for(node)) offer(node, rule);
  }
  // These follow their readers, which are only known now.
  for (const Node& node : graph.nodes()) {
    if (node.op == "DynamicQuantizeLinear") offer(node, match_dynamic_quantization);
    if (node.op == "DequantizeLinear") offer(node, match_dequantize);
  }
  drop_stray_units(claims, choice);
  for (const Node& node : graph.nodes()) {
    if (is_shape_step(claims, node)) offer(node, match_shape_step);
  }
  for (const Node& node : graph.nodes()) {
    std::string& reason = choice.reasons[graph.position(node)];
    if (reason.empty()) reason = "qfuse has no " + node.op;
  }
  for (const Unit& unit : choice.units) {
    for (const std::size_t position : unit.nodes) choice.reasons[position].clear();
  }
  return choice;
}

}  // namespace qfuse::ort
