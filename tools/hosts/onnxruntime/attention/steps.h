#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tools/hosts/onnxruntime/attention/strided.h"
#include "tools/hosts/onnxruntime/graph/match.h"

// A unit that runs its nodes one by one on strided tensors: shape arithmetic, reshapes, and the
// small sums and products around attention.

namespace qfuse::ort {

/// Attention's scores, as long as only their formula is known.
struct PendingScores {
  Strided queries;
  /// As the second operand of MatMul.
  Strided keys;
  float scale = 1;
  std::optional<Strided> bias{};
  bool is_normalized = false;
  bool hides_nan = false;
};

/// One run of such a unit, at one of its nodes.
class StepRun : public Workspace {
 public:
  /// Where a node has its inputs and outputs among the unit's tensors, or kAbsent.
  struct Slots {
    static constexpr int kAbsent = -1;
    std::vector<int> inputs;
    std::vector<int> outputs;
    /// Its first output, if others read that.
    ValueId written = kNoValue;
  };

  StepRun(Frame& of_frame, std::vector<Strided> initial)
      : Workspace(of_frame), frame(of_frame), tensors(std::move(initial)) {}

  [[nodiscard]] int input_count() const { return static_cast<int>(slots->inputs.size()); }
  [[nodiscard]] bool has(int index) const {
    return index < input_count() && slots->inputs[index] != Slots::kAbsent;
  }
  /// An input as it is, perhaps with a group.
  [[nodiscard]] const Strided& given(int index) const {
    return tensors.at(slots->inputs.at(index));
  }
  Strided input(int index) { return ungrouped(given(index)); }
  /// The values of an int64 input.
  Shape integers(int index);
  void give(const Strided& tensor, int index = 0);
  /// Gives a new tensor as the first output, in the place where its readers need it.
  Strided give_new(DataType type, const Shape& shape);

  Frame& frame;
  std::vector<Strided> tensors;
  const Slots* slots = nullptr;
  std::optional<PendingScores> scores;
  /// What give_new() has put into the frame.
  std::vector<ValueId> delivered;
};

using Step = std::function<void(StepRun&)>;

/// Empty for a node that cannot be a step.
Step step_for(const Match& match, const Node& node);

/// Covers the nodes, which are in the graph's order, and makes a unit of their steps.
Unit finish_steps(Match& match, const std::vector<std::pair<const Node*, Step>>& steps);

/// The value of a float tensor of one element.
float only_value(Workspace& workspace, const Strided& tensor);
/// Mul of floats if `divides` is false, and else Div. A scalar factor is left pending.
Strided multiplied(Workspace& workspace, const Strided& a, const Strided& b, bool divides);
Strided added(Workspace& workspace, const Strided& a, const Strided& b);
Strided selected(Workspace& workspace, const Strided& condition, const Strided& a,
                 const Strided& b);

}  // namespace qfuse::ort
