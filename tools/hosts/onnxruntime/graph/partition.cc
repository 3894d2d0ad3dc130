#include "tools/hosts/onnxruntime/graph/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace qfuse::ort {
namespace {

// A region ends with so many layers, or units of any kind, or a few milliseconds of work.
constexpr std::ptrdiff_t kLayersInRegion = 8;
constexpr std::size_t kUnitsInRegion = 64;
constexpr double kProductsInRegion = 0x1p29;

// These many walks take about as long as the rest of opening.
constexpr std::ptrdiff_t kFreeRegions = 64;
// A further one must have this much work for each node of the graph.
constexpr double kProductsPerNodeWalked = 64;

bool is_full(const Region& region) {
  const auto is_layer = [](const Unit& unit) { return unit.products > 0; };
  return region.size() >= kUnitsInRegion ||
         std::ranges::count_if(region, is_layer) >= kLayersInRegion ||
         products_of(region) >= kProductsInRegion;
}

}  // namespace

// A value's stage counts how often the longest path to it passes from qfuse to ONNX Runtime. So a
// path between two units of one stage never leaves that stage.
std::vector<Region> partition(const Graph& graph, std::vector<Unit> units) {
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
    for (const ValueId value : unit == kNoUnit ? node.outputs : units[unit].writes) {
      if (value == kNoValue) continue;
      stage_of[value] = stage;
      writer_of[value] = unit;
    }
  }

  std::vector<Region> groups;
  std::map<int, std::size_t> group_of_leader;
  std::vector<int> tied_until(units.size(), kNoUnit);
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    const auto [entry, is_new] = group_of_leader.try_emplace(leader_of(unit), groups.size());
    int& last_tied = tied_until[entry->first];
    if (is_new || (unit > last_tied && is_full(groups[entry->second]))) {
      entry->second = groups.size();
      groups.emplace_back();
    }
    if (units[unit].ties_readers) {
      for (const Node* reader : graph.value(units[unit].writes[0]).readers)
        last_tied = std::max(last_tied, unit_of_node[graph.position(*reader)]);
    }
    groups[entry->second].push_back(std::move(units[unit]));
  }
  return groups;
}

std::size_t put_worthwhile_first(const Graph& graph, std::vector<Region>& regions) {
  if (std::ssize(regions) <= kFreeRegions) return regions.size();
  std::ranges::stable_sort(regions, std::greater(), products_of);
  const double least = kProductsPerNodeWalked * static_cast<double>(graph.nodes().size());
  return std::partition_point(regions.begin() + kFreeRegions, regions.end(),
                              [&](const Region& region) { return products_of(region) >= least; }) -
         regions.begin();
}

std::vector<Layout> layouts_between_regions(const Claims& claims) {
  const Graph& graph = claims.graph;
  const auto is_ours = [&](const Node* node) -> bool {
    return claims.is_taken[graph.position(*node)];
  };
  std::vector<Layout> layouts(graph.value_count(), Layout::kOnnx);
  for (ValueId id = 0; id < std::ssize(layouts); ++id) {
    const Value& value = graph.value(id);
    if (claims.is_channels_last[id] && !value.is_output && is_ours(value.producer) &&
        std::ranges::all_of(value.readers, is_ours))
      layouts[id] = Layout::kChannelsLast;
  }
  return layouts;
}

}  // namespace qfuse::ort
