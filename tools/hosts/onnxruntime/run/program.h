#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/hosts/onnxruntime/run/frame.h"

namespace qfuse::ort {

/// The units of one fused node. Once it is bound, threads may run it at once.
class Program {
 public:
  /// `layouts` has, by a value's id, the layout in which it enters or leaves.
  Program(const Graph& graph, std::vector<Unit> units, const std::vector<Layout>& layouts);

  /// Learns the order that ONNX Runtime has given the fused node's inputs and outputs.
  void bind(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs);
  /// Otherwise any op that turns out to be large starts threads of its own.
  [[nodiscard]] bool repays_a_team() const { return repays_a_team_; }
  void run(const Call& call, const OrtMemoryInfo* memory) const;

 private:
  std::vector<Unit> units_;
  bool repays_a_team_;
  /// For each unit, the values that it is the last to use.
  std::vector<std::vector<ValueId>> dead_;
  /// As Frame takes them.
  std::vector<ValueId> values_;
  std::vector<Frame::Border> borders_;
  /// kNoValue for one that no unit reads.
  std::vector<ValueId> inputs_;
  /// Only until it is bound.
  std::map<std::string, ValueId> ids_;
};

}  // namespace qfuse::ort
