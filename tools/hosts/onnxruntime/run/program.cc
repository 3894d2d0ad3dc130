#include "tools/hosts/onnxruntime/run/program.h"

#include <algorithm>
#include <utility>

namespace qfuse::ort {

// About as long as it takes to gather the threads and to let them go.
constexpr double kProductsOfTeam = 250'000;

Program::Program(const Graph& graph, std::vector<Unit> units, const std::vector<Layout>& layouts)
    : units_(std::move(units)),
      repays_a_team_(products_of(units_) >= kProductsOfTeam),
      dead_(units_.size()) {
  std::map<ValueId, std::size_t> last_user;
  for (std::size_t index = 0; index < units_.size(); ++index) {
    for (const ValueId value : units_[index].reads) last_user[value] = index;
    for (const ValueId value : units_[index].writes) last_user[value] = index;
  }
  for (const auto& [value, index] : last_user) {
    values_.push_back(value);
    borders_.push_back({.layout = layouts[value]});
    dead_[index].push_back(value);
    ids_[graph.value(value).name] = value;
  }
}

void Program::bind(const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs) {
  for (const std::string& name : inputs)
    inputs_.push_back(ids_.contains(name) ? ids_.at(name) : kNoValue);
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const auto slot = std::ranges::lower_bound(values_, ids_.at(outputs[index])) - values_.begin();
    borders_[slot].output = index;
  }
  ids_.clear();
}

void Program::run(const Call& call, const OrtMemoryInfo* memory) const {
  Frame frame(call, memory, values_, borders_);
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index] != kNoValue) frame.borrow(inputs_[index], call.input(index));
  }
  const LayerScope restores_name("");
  for (std::size_t index = 0; index < units_.size(); ++index) {
    const Unit& unit = units_[index];
    for (const Unit::KeptConstant& kept : unit.constants)
      frame.borrow(kept.value, {kept.bytes->data(), kept.type, kept.shape});
    set_layer_name(unit.name);
    unit.run(frame);
    frame.end_unit(unit.writes, dead_[index]);
  }
}

}  // namespace qfuse::ort
