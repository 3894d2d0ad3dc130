#include "tools/profile/analyse/hot_spots.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

namespace qfuse::profile {
namespace {

/// Adds up runs under names.
class Grouping {
 public:
  void add(std::string name, const KeyStats& key, const Tally& runs) {
    if (runs.count == 0) return;
    auto& [spot, most_ms] = groups_[std::move(name)];
    if (spot.runs.count == 0 || runs.ms > most_ms) {
      spot.key = key.key;
      spot.implementation = key.implementation;
      most_ms = runs.ms;
    }
    spot.add(key.work, runs);
  }

  std::vector<HotSpot> hottest() && {
    std::vector<HotSpot> spots;
    for (auto& [name, group] : groups_) spots.emplace_back(std::move(group.first)).name = name;
    std::ranges::stable_sort(spots, std::greater(),
                             [](const HotSpot& spot) { return spot.runs.ms; });
    spots.resize(std::min(spots.size(), kMostHotSpots));
    return spots;
  }

 private:
  std::map<std::string, std::pair<HotSpot, double>> groups_;
};

}  // namespace

void find_hot_spots(std::span<const NamedRuns> named, Report& report) {
  Grouping ops;
  Grouping layers;
  std::unordered_map<const KeyStats*, Tally> with_names;
  for (const NamedRuns& each : named) {
    layers.add(each.layer, *each.key, each.runs);
    with_names[each.key] += each.runs;
  }
  for (const KeyStats& key : report.keys) {
    ops.add(std::string(op_of(key.key)), key, key.runs);
    const auto found = with_names.find(&key);
    const Tally taken = found == with_names.end() ? Tally() : found->second;
    layers.add(layer_of(key.key), key,
               {key.runs.count - taken.count, std::max(key.runs.ms - taken.ms, 0.0)});
  }
  report.hottest_ops = std::move(ops).hottest();
  report.hottest_layers = std::move(layers).hottest();
  for (const KeyStats* key : report.top(&KeyStats::runs, kMostHotSpots)) {
    HotSpot& spot =
        report.hottest_keys.emplace_back(HotSpot{key->key, key->key, key->implementation});
    spot.add(key->work, key->runs);
  }
}

}  // namespace qfuse::profile
