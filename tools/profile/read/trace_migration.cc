#include "tools/profile/read/trace_migration.h"

#include <unordered_map>

#include "tools/profile/analyse/key_facts.h"
#include "tools/profile/text.h"

namespace qfuse::profile {

void TraceMigration::migrate(Event& event, bool names_op) {
  if (event.kind == EventKind::kStart && !event.start_us) old_contexts_.emplace(event.context);
  migrate_key(event);
  if (!names_op && !event.is_total) count_use(event);
}

void TraceMigration::migrate_key(Event& event) {
  const bool may_be_depthwise = event.key.starts_with("convolution ") &&
                                event.key.find(" pairs=safe") != std::string_view::npos &&
                                old_contexts_.contains(event.context);
  if (!may_be_depthwise && event.key.find(" transposed_rows=") == std::string_view::npos) return;
  key_.clear();
  std::string_view channels;
  bool is_depthwise = false;
  for (const std::string_view word : split(event.key, ' ')) {
    const std::string_view value = word.substr(word.find('=') + 1);
    if (word.starts_with("C=")) channels = value;
    if (word.starts_with("groups=")) is_depthwise = value == channels;
    // That release called all depthwise weights safe, whatever their values.
    if (is_depthwise && word == "pairs=safe") continue;
    key_.append(key_.empty() ? "" : " ");
    key_.append(word.starts_with("transposed_rows=") ? "src_order=transposed" : word);
  }
  event.key = key_;
}

void TraceMigration::count_use(const Event& event) {
  const bool is_pack = event.kind == EventKind::kPack;
  if (!is_pack && (event.kind != EventKind::kRun || uses_.empty())) return;
  auto found = uses_.find(event.key);
  if (found == uses_.end()) found = uses_.emplace(event.key, Uses()).first;
  Uses& uses = found->second;
  if (!is_pack) {
    ++uses.runs;
  } else if (!uses.packed_in.emplace(event.context).second) {
    ++uses.later_packs;
    uses.later_packs_ms += event.duration_ms;
  }
}

// Layers of one shape share a key, and each rightly packs once. They run far more often than that,
// if not at the size that they were packed for.
std::vector<Event> TraceMigration::closing_events() const {
  const auto surplus = [](const Uses& uses) { return uses.runs - (uses.later_packs + 1) * 2; };
  std::unordered_map<std::string, std::int64_t> surplus_of_layer;
  for (const auto& [key, uses] : uses_) surplus_of_layer[layer_of(key)] += surplus(uses);
  std::vector<Event> events;
  for (const auto& [key, uses] : uses_) {
    if (uses.later_packs == 0 || surplus(uses) > 0 || surplus_of_layer[layer_of(key)] > 0) continue;
    Event& event = events.emplace_back();
    event.kind = EventKind::kRepeatedPacks;
    event.key = key;
    event.count = uses.later_packs;
    event.duration_ms = uses.later_packs_ms;
  }
  return events;
}

}  // namespace qfuse::profile
