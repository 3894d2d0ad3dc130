// Finds attention as exporters spell it out: MatMul, Softmax and MatMul, with the nodes that scale
// and mask the scores, split and join the heads, grow a cache, and compute shapes for all those.

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "tools/hosts/onnxruntime/attention/scores.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

// In the graph's order, since its nodes lie in one array.
using Steps = std::map<const Node*, Step>;

bool is_any_of(const Node* node, std::initializer_list<std::string_view> ops) {
  return node != nullptr && std::ranges::count(ops, node->op) > 0;
}

bool only_moves_elements(const Node* node) {
  return is_any_of(node, {"Identity", "Reshape", "Transpose", "Unsqueeze", "Squeeze", "Expand",
                          "Slice", "Split", "Gather"});
}

class AttentionFinder {
 public:
  explicit AttentionFinder(Match& match) : match_(match), graph_(match.graph) {}

  Unit find() {
    const Node& softmax = match_.anchor;
    if (match_.carried_type(softmax.output()) != DataType::kFloat32)
      throw Declined("it is not of float32");
    core_[&softmax] = score_step_for(match_, softmax, softmax.input(0), false);
    const Node* first = trace_back(softmax.input(0), kLongestChain);
    const Node* second = first ? trace_forward(softmax.output()) : nullptr;
    if (second == nullptr) throw Declined("it is not between the two products of attention");
    if (is_weight(first->input(1)) || is_weight(second->input(1)))
      throw Declined("its keys or values are constants");
    core_[first] = first_product_step();
    core_[second] = second_product_step();
    if (!is_likely_attention(*first, *second))
      throw Declined("its axis or its shapes are not those of attention");
    if (!is_one_chain()) throw Declined("its scores are used twice");
    for (std::vector<const Node*> tail = tail_after(*second); !tail.empty(); tail.pop_back()) {
      if (tail.back()->op == "DequantizeLinear" || !gather(*first, tail)) continue;
      Unit unit = finish_steps(match_, {steps_.begin(), steps_.end()});
      unit.products = kProductsOfShortAttention;
      return unit;
    }
    throw Declined("its scores are needed elsewhere");
  }

 private:
  static constexpr int kLongestChain = 24;

  [[nodiscard]] const Node* producer_of(ValueId value) const {
    const Node* node = value == kNoValue ? nullptr : graph_.value(value).producer;
    return node != nullptr && match_.is_free(*node) ? node : nullptr;
  }

  [[nodiscard]] bool is_weight(ValueId value) const {
    while (is_any_of(producer_of(value), {"DequantizeLinear", "QuantizeLinear", "Transpose"}))
      value = producer_of(value)->input(0);
    return graph_.constant(value).has_value();
  }

  // Whether it comes from shapes and small constants alone.
  bool is_small(ValueId value) {
    constexpr std::int64_t kMostElements = 8;
    if (const auto known = is_small_.find(value); known != is_small_.end()) return known->second;
    const Node* node = graph_.value(value).producer;
    const std::optional<Constant> constant = graph_.constant(value);
    return is_small_[value] = constant ? constant->size() <= kMostElements
                                       : node != nullptr && node->op != "Expand" &&
                                             (node->op == "Shape" ||
                                              (step_for(match_, *node) &&
                                               std::ranges::all_of(node->reads, [&](ValueId id) {
                                                 return is_small(id);
                                               })));
  }

  bool scales(const Node& node, ValueId value) {
    return is_any_of(&node, {"Mul", "Div"}) && is_small(node.other_input(value));
  }

  // A score that is scaled after a mask, for one, would take the plain loops in every run.
  const Node* trace_back(ValueId value, int left, bool is_scaled_later = false) {
    const Node* node = producer_of(value);
    if (node == nullptr || left == 0) return nullptr;
    if (node->op == "MatMul") return is_weight(node->input(1)) ? nullptr : node;
    if (is_any_of(node, {"Softmax", "IsNaN"})) return nullptr;
    if (is_scaled_later && is_any_of(node, {"Add", "Where"})) return nullptr;
    const bool multiplies = is_any_of(node, {"Mul", "Div"});
    for (const ValueId input : node->inputs) {
      if (input == kNoValue || (multiplies && !scales(*node, input))) continue;
      if (graph_.declaration(input).type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL) continue;
      Step step = score_step_for(match_, *node, input, false);
      if (!step || !dead_ends_.insert(input).second) continue;
      if (const Node* first = trace_back(input, left - 1, is_scaled_later || multiplies)) {
        core_[node] = std::move(step);
        return first;
      }
    }
    return nullptr;
  }

  // Plain loops would finish the others, but far more slowly than ONNX Runtime.
  [[nodiscard]] bool is_likely_attention(const Node& first, const Node& second) const {
    const Declaration normalized = graph_.declaration(match_.anchor.output());
    const std::int64_t axis =
        match_.anchor.integer("axis", match_.anchor.since_version < 13 ? 1 : -1);
    if (axis < -1 || (axis >= 0 && normalized.has_rank && axis != normalized.shape.rank() - 1))
      return false;
    const Declaration scores = graph_.declaration(first.output());
    const Declaration weights = graph_.declaration(second.input(0));
    const Declaration result = graph_.declaration(second.output());
    if (!scores.is_static() || !weights.is_static() || !result.is_static()) return true;
    const auto rows_of = [](const Shape& shape) {
      return shape.rank() < 2 ? Shape() : spliced(shape, shape.rank() - 1, 1);
    };
    const auto matrix = [](const Shape& shape) {
      return spliced(shape, 0, std::max(shape.rank() - 2, 0));
    };
    return scores.shape.elements() == weights.shape.elements() &&
           matrix(scores.shape) == matrix(weights.shape) &&
           rows_of(weights.shape) == rows_of(result.shape);
  }

  [[nodiscard]] bool is_one_chain() const {
    const auto is_scores = [&](ValueId value) {
      const Node* node = producer_of(value);
      return core_.contains(node) && node->op != "IsNaN";
    };
    return std::ranges::all_of(core_, [&](const auto& step) {
      return std::ranges::count_if(step.first->inputs, is_scores) <= 1;
    });
  }

  // The one that reads its elements, if it is the only such.
  [[nodiscard]] const Node* next_after(ValueId value) const {
    const Node* next = nullptr;
    for (const Node* reader : graph_.value(value).readers) {
      if (is_any_of(reader, {"Shape", "IsNaN"})) continue;
      if (next != nullptr || !match_.is_free(*reader)) return nullptr;
      next = reader;
    }
    return next;
  }

  const Node* trace_forward(ValueId value) {
    for (const Node* node = next_after(value); node != nullptr; node = next_after(value)) {
      if (node->op == "MatMul") return node->input(1) != value ? node : nullptr;
      const Node* test = node->op == "Where" ? match_.producer(node->input(0), "IsNaN") : nullptr;
      if (test != nullptr ? test->input(0) != value
                          : is_any_of(node, {"Softmax", "Add", "Mul", "Div", "Where"}))
        return nullptr;
      if (test != nullptr) core_[test] = score_step_for(match_, *test, value, true);
      core_[node] = score_step_for(match_, *node, value, true);
      if (!core_[node]) return nullptr;
      value = node->output();
    }
    return nullptr;
  }

  // The second product, and the nodes that join its heads.
  [[nodiscard]] std::vector<const Node*> tail_after(const Node& second) const {
    std::vector<const Node*> tail{&second};
    while (!graph_.value(tail.back()->output()).is_output) {
      const Node* next = next_after(tail.back()->output());
      if (!is_any_of(next, {"Reshape", "Transpose", "QuantizeLinear", "DequantizeLinear"}) ||
          next->input(0) != tail.back()->output() || !step_for(match_, *next))
        break;
      tail.push_back(next);
    }
    return tail;
  }

  // x * cos + concat(-x2, x1) * sin
  [[nodiscard]] bool rotates(const Node& sum) const {
    const auto is_product = [&](ValueId term) { return is_any_of(producer_of(term), {"Mul"}); };
    const auto swaps_halves = [&](ValueId term) {
      const Node* join = producer_of(producer_of(term)->input(0));
      return is_any_of(join, {"Concat"}) && is_any_of(producer_of(join->input(0)), {"Neg"});
    };
    return sum.op == "Add" && std::ranges::all_of(sum.inputs, is_product) &&
           std::ranges::any_of(sum.inputs, swaps_halves);
  }

  // The inputs through which heads reach the node, if it is one that prepares them.
  std::vector<ValueId> sources_of(const Node& node, bool is_rotating) {
    const Node* before = producer_of(node.input(0));
    if (only_moves_elements(&node) || is_any_of(&node, {"DequantizeLinear", "Neg"}) ||
        (is_rotating && node.op == "Mul"))
      return {node.input(0)};
    // Otherwise it belongs to the unit that computes its input.
    if (node.op == "QuantizeLinear" && before && !sources_of(*before, false).empty())
      return {node.input(0)};
    if (rotates(node) || (node.op == "Concat" && !is_any_of(before, {"DequantizeLinear"})))
      return node.inputs;
    for (const ValueId input : node.inputs) {
      // After a Cast it gives real values to a layer's sums.
      if (scales(node, input) && !is_any_of(producer_of(input), {"Cast"})) return {input};
    }
    return {};
  }

  bool add(const Node* node) {
    if (node == nullptr || node > last_ || steps_.contains(node)) return false;
    Step step = step_for(match_, *node);
    return step && steps_.emplace(node, std::move(step)).second;
  }

  void add_heads(ValueId value, bool is_rotating = false) {
    const Node* node = producer_of(value);
    const std::vector<ValueId> sources = node ? sources_of(*node, is_rotating) : std::vector<int>();
    if (sources.empty() || !add(node)) return;
    for (const ValueId source : sources) add_heads(source, node->op == "Add");
  }

  // The arithmetic of their shapes, and whatever reads their results before the unit ends.
  void add_neighbours() {
    std::vector<const Node*> unvisited;
    for (const auto& [node, step] : steps_) unvisited.push_back(node);
    while (!unvisited.empty()) {
      const Node* node = unvisited.back();
      unvisited.pop_back();
      for (const ValueId value : node->reads) {
        if (node->op != "Shape" && is_small(value) && add(producer_of(value)))
          unvisited.push_back(producer_of(value));
      }
      for (const ValueId value : node->outputs) {
        if (value == kNoValue) continue;
        for (const Node* reader : graph_.value(value).readers) {
          if ((!has_scores(node) || reader->op == "Shape") && add(reader))
            unvisited.push_back(reader);
        }
      }
    }
  }

  [[nodiscard]] bool has_scores(const Node* node) const {
    return core_.contains(node) && node != core_.rbegin()->first;
  }

  // The unit runs in the place of its last node, so only later nodes can read what it writes.
  [[nodiscard]] bool can_stay(const Node& node) const {
    // A DequantizeLinear that others read too is of more use to their units.
    const bool is_private = has_scores(&node) || node.op == "DequantizeLinear";
    return std::ranges::all_of(node.outputs, [&](ValueId value) {
      if (value == kNoValue) return true;
      return !(is_private && graph_.value(value).is_output) &&
             std::ranges::all_of(graph_.value(value).readers, [&](const Node* reader) {
               return steps_.contains(reader) || (!is_private && reader > last_);
             });
    });
  }

  bool gather(const Node& first, const std::vector<const Node*>& tail) {
    last_ = tail.back();
    steps_ = core_;
    for (const Node* node : tail) add(node);
    for (const ValueId operand : {first.input(0), first.input(1), tail[0]->input(1)})
      add_heads(operand);
    add_neighbours();
    for (auto step = steps_.end(); step != steps_.begin();) {
      if (can_stay(*(--step)->first)) continue;
      if (core_.contains(step->first) || std::ranges::count(tail, step->first) > 0) return false;
      step = steps_.erase(step);
    }
    return true;
  }

  Match& match_;
  const Graph& graph_;
  /// From the first product to the second.
  Steps core_;
  Steps steps_;
  const Node* last_ = nullptr;
  std::set<ValueId> dead_ends_;
  std::map<ValueId, bool> is_small_;
};

}  // namespace

Unit match_spelled_attention(Match& match) { return AttentionFinder(match).find(); }

}  // namespace qfuse::ort
