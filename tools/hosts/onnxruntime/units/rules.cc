#include "tools/hosts/onnxruntime/units/rules.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <string_view>

namespace qfuse::ort {
namespace {

using Rule = Unit (*)(Match&);

bool reads_dequantized(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.reads, [&](ValueId value) {
    const Node* producer = graph.value(value).producer;
    return producer != nullptr && producer->op == "DequantizeLinear";
  });
}

Rule rule_for(const Graph& graph, const Node& node) {
  static const std::map<std::string_view, Rule> rules{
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
      {"Mul", match_pair},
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
  const bool is_step =
      node.op == "Add" || node.op == "Relu" || node.op == "LeakyRelu" || node.op == "Clip";
  if (is_step && !reads_dequantized(graph, node)) return match_real_step;
  if (has_table(node)) return match_table;
  return rules.contains(node.op) ? rules.at(node.op) : nullptr;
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

std::string reason_without_rule(const Node& node) {
  if (node.op == "QuantizeLinear" || node.op == "DequantizeLinear") {
    return "it converts to or from floats, which ONNX Runtime does as fast";
  }
  return "qfuse has no " + node.op;
}

}  // namespace

Choice choose_units(Claims& claims) {
  const Graph& graph = claims.graph;
  Choice choice{.units = {}, .reasons = std::vector<std::string>(graph.nodes().size())};
  const auto offer = [&](const Node& node, Rule rule) {
    Match match(claims, node);
    if (!match.is_free(node)) return;
    std::string& reason = choice.reasons[graph.position(node)];
    if (rule == nullptr) {
      if (reason.empty()) reason = reason_without_rule(node);
      return;
    }
    // Whatever is wrong with a node, ONNX Runtime either runs it or refuses the model in its words.
    try {
      const std::string& name = node.name.empty() && node.output() != kNoValue
                                    ? graph.value(node.output()).name
                                    : node.name;
      const LayerScope layer(name);
      choice.units.emplace_back(rule(match)).name = name;
    } catch (const std::exception& refusal) {
      reason = refusal.what();
    }
  };
  // Attention comes first, since other rules would take its nodes one by one.
  const bool has_quantized_node = std::ranges::any_of(graph.nodes(), is_quantized);
  for (const Node& node : graph.nodes()) {
    if (const Rule rule = attention_rule_for(node))
      offer(node, has_quantized_node ? rule : decline_float_model);
  }
  for (const Node& node : graph.nodes()) offer(node, rule_for(graph, node));
  // These follow their readers, which are only known now.
  for (const Node& node : graph.nodes()) {
    if (node.op == "DynamicQuantizeLinear") offer(node, match_dynamic_quantization);
  }
  for (const Node& node : graph.nodes()) {
    if (is_shape_step(claims, node)) offer(node, match_shape_step);
  }
  for (const Unit& unit : choice.units) {
    for (const std::size_t position : unit.nodes) choice.reasons[position].clear();
  }
  return choice;
}

}  // namespace qfuse::ort
