#include <algorithm>
#include <map>
#include <memory>

#include "tools/hosts/onnxruntime/attention/steps.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

class StepUnit {
 public:
  StepUnit(Match& match, const std::vector<std::pair<const Node*, Step>>& steps) {
    const Graph& graph = match.graph;
    std::map<ValueId, int> slots{{kNoValue, StepRun::Slots::kAbsent}};
    const auto add_slot = [&](ValueId value) {
      initial_.emplace_back();
      return slots[value] = static_cast<int>(initial_.size()) - 1;
    };
    const auto is_step = [&](const Node* node) {
      return std::ranges::count(steps, node, &std::pair<const Node*, Step>::first) > 0;
    };
    for (const auto& [node, step] : steps) {
      match.cover(*node);
      StepRun::Slots& own = steps_.emplace_back(step, StepRun::Slots()).second;
      for (const ValueId value : node->inputs) {
        if (!slots.contains(value)) take(match, value, add_slot(value), node->op == "Shape");
        if (node->op != "Shape" && reads_.contains(value)) reads_.at(value).needs_data = true;
        own.inputs.push_back(slots.at(value));
      }
      for (const ValueId value : node->outputs) {
        own.outputs.push_back(value == kNoValue ? StepRun::Slots::kAbsent : add_slot(value));
        if (value == kNoValue || (!graph.value(value).is_output &&
                                  std::ranges::all_of(graph.value(value).readers, is_step)))
          continue;
        results.push_back({value, match.carried_type(value)});
        writes_.emplace_back(value, slots.at(value));
        if (value == node->output()) own.written = value;
      }
    }
  }

  void run(Frame& frame) const {
    StepRun run(frame, initial_);
    for (const auto& [value, read] : reads_) {
      run.tensors[read.slot] =
          read.needs_data ? Strided::of(frame.read(value)) : Strided{.shape = frame.shape(value)};
    }
    for (const auto& [step, slots] : steps_) {
      run.slots = &slots;
      step(run);
    }
    for (const auto& [value, slot] : writes_) {
      if (std::ranges::count(run.delivered, value) > 0) continue;
      const Strided tensor = run.ungrouped(run.tensors[slot]);
      const DataType type = tensor.is_scaled ? DataType::kFloat32 : tensor.type;
      copy_values(tensor, Strided::of(frame.write(value, type, tensor.shape)));
    }
  }

  std::vector<Codes> results;

 private:
  struct Read {
    int slot;
    bool needs_data;
  };

  void take(Match& match, ValueId value, int slot, bool is_only_measured) {
    if (std::optional<Unit::KeptConstant> kept = match.keep(value)) {
      initial_[slot] = Strided::of({kept->bytes->data(), kept->type, kept->shape});
      constants_.push_back(*std::move(kept));
    } else {
      match.use(value, {match.carried_type(value)});
      reads_[value] = {slot, !is_only_measured};
    }
  }

  std::vector<Strided> initial_;
  std::vector<Unit::KeptConstant> constants_;
  std::map<ValueId, Read> reads_;
  std::vector<std::pair<Step, StepRun::Slots>> steps_;
  std::vector<std::pair<ValueId, int>> writes_;
};

}  // namespace

Shape StepRun::integers(int index) {
  const Strided tensor = dense(given(index));
  if (tensor.type != kInt64) throw std::logic_error("a step takes sizes that are not int64");
  return Shape(std::span(tensor.elements<const std::int64_t>(), tensor.shape.elements()));
}

void StepRun::give(const Strided& tensor, int index) {
  if (slots->outputs[index] != Slots::kAbsent) tensors[slots->outputs[index]] = tensor;
}

Strided StepRun::give_new(DataType type, const Shape& shape) {
  const ValueId value = slots->written;
  if (value != kNoValue) delivered.push_back(value);
  Strided tensor =
      value == kNoValue ? make(type, shape) : Strided::of(frame.write(value, type, shape));
  give(tensor);
  return tensor;
}

Unit finish_steps(Match& match, const std::vector<std::pair<const Node*, Step>>& steps) {
  match.carries_any_type = true;
  const auto unit = std::make_shared<const StepUnit>(match, steps);
  return match.finish(unit->results, Layout::kOnnx, [unit](Frame& frame) { unit->run(frame); });
}

Unit match_shape_step(Match& match) {
  const Node& node = match.anchor;
  const Step step = step_for(match, node);
  if (!step) throw Declined("qfuse has no such " + node.op);
  return finish_steps(match, {{&node, step}});
}

bool is_shape_step(const Claims& claims, const Node& node) {
  const Graph& graph = claims.graph;
  const auto is_ours = [&](ValueId value) {
    const Node* producer = graph.value(value).producer;
    return producer != nullptr && claims.is_taken[graph.position(*producer)];
  };
  const auto is_size = [&](ValueId value) {
    return graph.declaration(value).type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  };
  if (std::ranges::none_of(node.reads, is_ours)) return false;
  if (node.op == "Shape") return true;
  if (node.op == "Reshape") return is_ours(node.input(0)) && is_ours(node.input(1));
  return std::ranges::all_of(node.reads, is_size) && node.op != "Expand";
}

}  // namespace qfuse::ort
