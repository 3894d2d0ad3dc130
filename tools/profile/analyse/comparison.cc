#include "tools/profile/analyse/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace qfuse::profile {

Comparison compare(const Report& run, const Report& baseline, std::string baseline_name) {
  std::map<std::string, KeyChange> by_key;
  const auto add = [&](const Report& report, Tally KeyChange::* side) {
    for (const KeyStats& key : report.keys) {
      if (key.runs.count == 0) continue;
      by_key[key_up_to(key.key, KeyPart::kCall)].*side += key.runs;
    }
  };
  add(run, &KeyChange::now);
  add(baseline, &KeyChange::before);

  Comparison result{.name = std::move(baseline_name),
                    .misses = baseline.misses.count,
                    .creation_ms = baseline.creation_ms(),
                    .packing_ms = baseline.packs.ms};
  for (auto& [key, change] : by_key) {
    if (change.now.count == 0) {
      ++result.only_before;
    } else if (change.before.ms == 0) {
      ++result.only_now;
    } else {
      result.now_ms += change.now.ms;
      result.before_ms += change.now.ms - change.added_ms();
      result.keys.emplace_back(std::move(change)).key = key;
    }
  }
  std::ranges::stable_sort(result.keys, std::greater(),
                           [](const KeyChange& change) { return std::abs(change.added_ms()); });
  return result;
}

}  // namespace qfuse::profile
