#include "tools/profile/render/phrases.h"

#include <fmt/format.h>

#include "tools/profile/text.h"

namespace qfuse::profile {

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

std::string describe_rounding(const Churn& churn) {
  if (churn.multiple == 0) return {};
  return fmt::format("rounding {} up to a multiple of {} leaves {}", churn.dimension,
                     churn.multiple, counted(churn.values_after_rounding, "key"));
}

}  // namespace qfuse::profile
