#include "tools/profile/render/phrases.h"

#include <fmt/format.h>

#include <algorithm>

#include "tools/profile/text.h"

namespace qfuse::profile {

std::string costliest_first(std::vector<std::pair<double, std::string>> parts) {
  std::ranges::stable_sort(parts, std::greater(), [](const auto& part) { return part.first; });
  std::string text;
  for (const auto& [ms, part] : parts) text += part;
  return text;
}

std::string describe_source(const Report& report) {
  const bool trace = report.source == Source::kTrace;
  std::string text = trace ? "qfuse trace" : "oneDNN log";
  if (report.contexts > 1) text += ", " + counted(report.contexts, trace ? "context" : "process");
  text += ", " + counted(static_cast<std::int64_t>(report.keys.size()), "key");
  if (report.skipped_lines > 0) {
    text += fmt::format(", {} skipped", counted(report.skipped_lines, "line"));
  }
  return text;
}

std::string describe_misses(const Report& report) {
  std::string text = fmt::format("{} first use, {} evicted earlier", report.first_use_misses,
                                 report.evicted_misses);
  if (report.cleared_misses > 0) text += fmt::format(", {} after a clear", report.cleared_misses);
  if (report.warms.count > 0) text += fmt::format("; {} warmed", report.warms.count);
  return text;
}

std::string describe_share(const Report& report, const Tally& tally, std::string_view noun) {
  return fmt::format("{}, {}, {} of all time", counted(tally.count, noun), format_time(tally.ms),
                     format_percent(report.share(tally.ms)));
}

std::string describe_memory(const Memory& memory) {
  return fmt::format("cache peak {} (all keys {}), weights packed {}, workspace peak {}",
                     format_bytes(memory.peak_cache), format_bytes(memory.all_keys),
                     format_bytes(memory.packed_weights), format_bytes(memory.peak_workspace));
}

std::string describe_recommendation(const Report& report) {
  const std::int64_t capacity = report.curve.recommended_capacity();
  if (capacity == 0) return "No key was looked up twice, so no capacity avoids a miss.";
  std::string text = fmt::format("Capacity {} removes 99% of the avoidable {}", capacity,
                                 report.misses.ms > 0 ? "creation time" : "misses");
  if (report.estimated) text += " (an estimate)";
  if (report.recorded_capacity) text += fmt::format("; the run had {}", *report.recorded_capacity);
  return text + '.';
}

std::string describe_rate(const HotSpot& spot) {
  if (const std::optional<double> rate = spot.gmacs()) return three_digits(*rate, "GMAC/s");
  if (const std::optional<double> rate = spot.gigabytes()) return three_digits(*rate, "GB/s");
  return {};
}

std::string describe_comparison(const Report& report, const Comparison& baseline) {
  std::string text = "no key ran in both";
  if (!baseline.keys.empty()) {
    text =
        fmt::format("the {} in both took {:.2f} times as long, {} against {}",
                    counted(std::ssize(baseline.keys), "key"), baseline.now_ms / baseline.before_ms,
                    format_time(baseline.now_ms), format_time(baseline.before_ms));
  }
  if (baseline.only_now + baseline.only_before > 0) {
    text += fmt::format("; {} ran only here, and {} only there", baseline.only_now,
                        baseline.only_before);
  }
  return text +
         fmt::format(". Misses {} against {}, creating {} against {}, packing {} against {}.",
                     report.misses.count, baseline.misses, format_time(report.creation_ms()),
                     format_time(baseline.creation_ms), format_time(report.packs.ms),
                     format_time(baseline.packing_ms));
}

std::string describe_rounding(const Churn& churn) {
  if (churn.multiple == 0) return {};
  return fmt::format("rounding {} up to a multiple of {} leaves {}", churn.dimension,
                     churn.multiple, counted(churn.values_after_rounding, "key"));
}

}  // namespace qfuse::profile
