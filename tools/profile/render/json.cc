#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/profile/render/render.h"

namespace qfuse::profile {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kJsonRows = 100;

/// Rounds to a nanosecond, below which a sum of times has only noise.
double tidy(double ms) { return std::round(ms * 1e6) / 1e6; }

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json slow_path(const Report& report, Tally KeyStats::* tally) {
  Json rows = Json::array();
  for (const KeyStats* key : report.top(tally, kJsonRows)) {
    rows.push_back({{"key", key->key},
                    {"implementation", key->implementation},
                    {"count", (key->*tally).count},
                    {"time_ms", tidy((key->*tally).ms)},
                    {"share", report.share((key->*tally).ms)}});
  }
  return rows;
}

Json memory(const std::optional<Memory>& memory) {
  if (!memory) return {};
  const auto bytes = [](double value) { return std::llround(std::min(value, 1e18)); };
  return {{"peak_cache_bytes", bytes(memory->peak_cache)},
          {"all_keys_bytes", bytes(memory->all_keys)},
          {"packed_weights_bytes", bytes(memory->packed_weights)},
          {"peak_workspace_bytes", bytes(memory->peak_workspace)}};
}

Json misses_at(const Report& report, const std::vector<std::int64_t>& capacities) {
  Json misses = Json::object();
  if (report.has_totals) return misses;
  for (const std::int64_t capacity : capacities) {
    misses[std::to_string(capacity)] = report.curve.at(capacity).misses;
  }
  return misses;
}

Json curve(const Report& report) {
  Json rows = Json::array();
  for (const CurvePoint& step : report.curve.steps()) {
    rows.push_back({{"capacity", step.capacity},
                    {"misses", step.misses},
                    {"creation_ms", tidy(step.creation_ms)}});
  }
  return rows;
}

Json costliest_json(const Report& report) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < std::min(report.keys.size(), kJsonRows); ++i) {
    const KeyStats& key = report.keys[i];
    rows.push_back({{"key", key.key},
                    {"implementation", key.implementation},
                    {"hits", key.hits.count},
                    {"misses", key.misses.count},
                    {"executions", key.runs.count},
                    {"creation_ms", tidy(key.misses.ms)},
                    {"execution_ms", tidy(key.runs.ms)}});
  }
  return rows;
}

Json hot_json(const Report& report, const std::vector<HotSpot>& spots, const char* name) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < std::min(spots.size(), kJsonRows); ++i) {
    const HotSpot& spot = spots[i];
    Json& row = rows.emplace_back(Json::object());
    row[name] = spot.name;
    row.update({{"key", spot.key},
                {"implementation", spot.implementation},
                {"executions", spot.runs.count},
                {"execution_ms", tidy(spot.runs.ms)},
                {"share", report.share(spot.runs.ms)},
                {"gmac_per_s", or_null(spot.gmacs())},
                {"gb_per_s", or_null(spot.gigabytes())}});
  }
  return rows;
}

Json baseline_json(const std::optional<Comparison>& baseline) {
  if (!baseline) return {};
  Json rows = Json::array();
  for (std::size_t i = 0; i < std::min(baseline->keys.size(), kJsonRows); ++i) {
    const KeyChange& change = baseline->keys[i];
    rows.push_back({{"key", change.key},
                    {"executions", change.now.count},
                    {"mean_ms", tidy(change.now.mean_ms())},
                    {"baseline_mean_ms", tidy(change.before.mean_ms())},
                    {"ratio", tidy(change.ratio())}});
  }
  return {{"ratio", rows.empty() ? Json() : Json(baseline->now_ms / baseline->before_ms)},
          {"common_keys", baseline->keys.size()},
          {"new_keys", baseline->only_now},
          {"missing_keys", baseline->only_before},
          {"misses", baseline->misses},
          {"creation_ms", tidy(baseline->creation_ms)},
          {"packing_ms", tidy(baseline->packing_ms)},
          {"keys", rows}};
}

Json churn_json(const Report& report) {
  Json rows = Json::array();
  for (std::size_t i = 0; i < std::min(report.churn.size(), kJsonRows); ++i) {
    const Churn& group = report.churn[i];
    rows.push_back({{"pattern", group.pattern},
                    {"dimension", group.dimension},
                    {"values", group.values},
                    {"misses", group.misses.count},
                    {"creation_ms", tidy(group.misses.ms)},
                    {"round_up_to", group.multiple > 0 ? Json(group.multiple) : Json()},
                    {"values_after_rounding", group.values_after_rounding}});
  }
  return rows;
}

}  // namespace

std::string render_json(const Report& report, const std::vector<std::int64_t>& capacities) {
  Json json;
  json["source"] = report.source == Source::kTrace ? "qfuse" : "onednn";
  json["estimated"] = report.estimated;
  json["contexts"] = report.contexts;
  json["distinct_keys"] = report.keys.size();
  json["skipped_lines"] = report.skipped_lines;
  json["executions"] = report.runs.count;
  json["hits"] = report.hits.count;
  json["misses"] = report.misses.count;
  json["misses_by_cause"] = {{"first_use", report.first_use_misses},
                             {"evicted", report.evicted_misses},
                             {"cleared", report.cleared_misses}};
  json["hit_rate"] = or_null(report.hit_rate);
  json["reference_executions"] = report.reference_runs.count;
  json["repeated_reorders"] = report.repeated_reorders.count;
  json["creation_ms"] = tidy(report.creation_ms());
  json["packing_ms"] = tidy(report.packs.ms);
  json["execution_ms"] = tidy(report.runs.ms);
  json["reference_ms"] = tidy(report.reference_runs.ms);
  json["repeated_reorder_ms"] = tidy(report.repeated_reorders.ms);
  json["memory"] = memory(report.memory);
  json["recorded_capacity"] = or_null(report.recorded_capacity);
  json["recommended_capacity"] =
      report.has_totals ? Json() : Json(report.curve.recommended_capacity());
  json["misses_at_capacity"] =
      misses_at(report, capacities.empty() ? report.default_capacities() : capacities);
  json["notes"] = report.notes;
  json["reference_keys"] = slow_path(report, &KeyStats::reference_runs);
  json["reordered_keys"] = slow_path(report, &KeyStats::repeated_reorders);
  json["churn"] = churn_json(report);
  json["costliest_keys"] = costliest_json(report);
  json["miss_curve"] = report.has_totals ? Json::array() : curve(report);
  json["warmed"] = report.warms.count;
  json["hottest_ops"] = hot_json(report, report.hottest_ops, "op");
  json["hottest_layers"] = hot_json(report, report.hottest_layers, "layer");
  json["hottest_keys"] = hot_json(report, report.hottest_keys, "key");
  json["baseline"] = baseline_json(report.baseline);
  return json.dump() + '\n';
}

}  // namespace qfuse::profile
