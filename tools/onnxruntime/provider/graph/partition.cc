#include "tools/onnxruntime/provider/graph/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace qfuse::ort {

// A value's stage counts how often the longest path to it passes from qfuse to ONNX Runtime. So a
// path between two units of one stage never leaves that stage.
std::vector<std::vector<Unit>> partition(const Graph& graph, std::vector<Unit> units) {
  constexpr int kNoUnit = -1;
  std::ranges::sort(units, {}, [](const Unit& unit) { return unit.nodes.back(); });
  std::vector<int> unit_of_node(graph.nodes().size(), kNoUnit);
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    for (const std::size_t position : units[unit].nodes) unit_of_node[position] = unit;
  }
  std::vector<int> leader(units.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto leader_of = [&](int unit) {
    while (leader[unit] != unit) unit = leader[unit] = leader[leader[unit]];
    return unit;
  };

  std::vector<int> stage_of(graph.value_count());
  std::vector<int> writer_of(graph.value_count(), kNoUnit);
  for (const Node& node : graph.nodes()) {
    const int unit = unit_of_node[graph.position(node)];
    if (unit != kNoUnit && units[unit].nodes.back() != graph.position(node)) continue;
    const std::vector<ValueId>& reads = unit == kNoUnit ? node.reads : units[unit].reads;
    int stage = 0;
    for (const ValueId value : reads) {
      stage = std::max(stage, stage_of[value] + (unit == kNoUnit && writer_of[value] != kNoUnit));
    }
    for (const ValueId value : reads) {
      if (unit == kNoUnit || writer_of[value] == kNoUnit || stage_of[value] != stage) continue;
      leader[leader_of(unit)] = leader_of(writer_of[value]);
    }
    for (const ValueId value : node.outputs) {
      if (value == kNoValue) continue;
      stage_of[value] = stage;
      writer_of[value] = unit;
    }
  }

  std::vector<std::vector<Unit>> groups;
  std::map<int, std::size_t> group_of_leader;
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    const auto [entry, is_new] = group_of_leader.try_emplace(leader_of(unit), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(std::move(units[unit]));
  }
  return groups;
}

}  // namespace qfuse::ort
