#include <fmt/format.h>

#include <algorithm>

#include "tools/profile/render/phrases.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kSummaryRows = 3;
constexpr std::size_t kLayerRows = 5;
// To fit a screen, rows need this share of all time, and a section needs that one for its details.
constexpr double kLeastRowShare = 0.005;
constexpr double kLeastDetailShare = 0.1;
constexpr std::size_t kColumns = 8;

std::string row(const std::string& text) { return shorten(text, kWidth) + '\n'; }

/// Breaks at blanks, and indents the lines after the first.
std::string wrapped(std::string_view text, std::string_view indent) {
  std::string result;
  std::size_t width = kWidth;
  while (text.size() > width) {
    const std::size_t blank = text.rfind(' ', width);
    if (blank == std::string_view::npos || blank <= indent.size()) break;
    result += fmt::format("{}\n{}", text.substr(0, blank), indent);
    text.remove_prefix(blank + 1);
    width = kWidth - indent.size();
  }
  return result + fmt::format("{}\n", text);
}

std::string slow_path(const Report& report, std::string_view title, const Tally& total,
                      Tally KeyStats::* tally, std::string_view noun) {
  if (total.count == 0) return {};
  std::string text = fmt::format("{}: {}\n", title, describe_share(report, total, noun));
  const bool has_details = report.share(total.ms) >= kLeastDetailShare;
  for (const KeyStats* key : report.top(tally, has_details ? kSummaryRows : 1)) {
    text += row(fmt::format("  {:>8} {:>6}x  {}  {}", format_time((key->*tally).ms),
                            (key->*tally).count, shorten(key->implementation, 24), key->key));
  }
  return text;
}

std::string hot_rows(const Report& report, const std::vector<HotSpot>& spots, std::string_view by,
                     std::size_t most) {
  most = std::min(most, spots.size());
  while (most > 1 && report.share(spots[most - 1].runs.ms) < kLeastRowShare) --most;
  std::string text = spots.size() > most
                         ? fmt::format("  by {} ({} of {}{})\n", by, most, spots.size(),
                                       spots.size() == kMostHotSpots ? " or more" : "")
                         : fmt::format("  by {}\n", by);
  for (std::size_t i = 0; i < most; ++i) {
    const HotSpot& spot = spots[i];
    text += row(fmt::format("  {:>8} {:>6} {:>7}x {:>12}  {}", format_time(spot.runs.ms),
                            format_percent(report.share(spot.runs.ms)), spot.runs.count,
                            describe_rate(spot), spot.name));
  }
  return text;
}

std::string running(const Report& report) {
  if (report.runs.count == 0) return {};
  return fmt::format("Running: {}\n", describe_share(report, report.runs, "execution")) +
         hot_rows(report, report.hottest_ops, "op", kSummaryRows) +
         hot_rows(report, report.hottest_layers, "layer", kLayerRows);
}

std::string packing(const Report& report) {
  std::string text = slow_path(report, "Repeated weight reorders", report.repeated_reorders,
                               &KeyStats::repeated_reorders, "reorder");
  if (report.packs.count == 0) return text;
  return fmt::format("Packing: {}\n{}", describe_share(report, report.packs, "pack"), text);
}

std::string cache_line(const Report& report) {
  std::string text = fmt::format("  {}, {} ({})", counted(report.hits.count, "hit"),
                                 counted(report.misses.count, "miss"), describe_misses(report));
  if (report.hit_rate) {
    text += fmt::format(", {}hit rate {}", report.estimated ? "estimated " : "",
                        format_percent(*report.hit_rate));
  }
  return wrapped(text, "  ");
}

std::string curve(const Report& report, std::vector<std::int64_t> capacities) {
  if (capacities.empty()) {
    capacities = report.default_capacities();
    if (capacities.size() > kColumns)
      capacities.erase(capacities.begin(), capacities.end() - kColumns);
  }
  std::string text = wrapped("  " + describe_recommendation(report), "  ");
  for (std::size_t start = 0; start < capacities.size(); start += kColumns) {
    std::string heads = "  capacity";
    std::string misses = "  misses  ";
    std::string times = "  creating";
    for (std::size_t i = start; i < std::min(start + kColumns, capacities.size()); ++i) {
      const CurvePoint point = report.curve.at(capacities[i]);
      heads += fmt::format(" {:>9}", point.capacity);
      misses += fmt::format(" {:>9}", point.misses);
      times += fmt::format(" {:>9}", format_time(point.creation_ms));
    }
    text += fmt::format("{}\n{}\n", heads, misses);
    if (report.misses.ms > 0) text += times + '\n';
  }
  return text;
}

std::string churn_lines(const Report& report, std::size_t most) {
  if (report.churn.empty()) return {};
  std::string text = "  Churn";
  if (report.churn.size() > most) text += fmt::format(" ({} of {})", most, report.churn.size());
  text += '\n';
  for (std::size_t i = 0; i < std::min(report.churn.size(), most); ++i) {
    const Churn& group = report.churn[i];
    std::string line = fmt::format("    {}: {} took {} values", shorten(group.subject, 52),
                                   group.dimension, group.values);
    if (group.misses.count > 0) line += fmt::format(", {} creating", format_time(group.misses.ms));
    if (const std::string advice = describe_rounding(group); !advice.empty()) {
      line += (line.size() + advice.size() + 2 > kWidth ? ";\n      " : "; ") + advice;
    }
    text += line + '\n';
  }
  return text;
}

std::string creating(const Report& report, const std::vector<std::int64_t>& capacities) {
  std::string text =
      fmt::format("Creating: {}, {} of all time\n{}", format_time(report.creation_ms()),
                  format_percent(report.share(report.creation_ms())), cache_line(report));
  if (!report.has_totals) text += curve(report, capacities);
  const bool has_details = report.share(report.misses.ms) >= kLeastDetailShare;
  text += churn_lines(report, has_details ? kSummaryRows : 1);
  if (!has_details) return text;
  text += "  Costliest keys to create\n";
  for (const KeyStats* key : report.top(&KeyStats::misses, kSummaryRows)) {
    text += row(fmt::format("  {:>8} {:>6}x  {}", format_time(key->misses.ms), key->misses.count,
                            key->key));
  }
  return text;
}

std::string changes(const Report& report, const Comparison& baseline) {
  std::string text = wrapped(
      fmt::format("Against {}: {}", baseline.name, describe_comparison(report, baseline)), "  ");
  for (std::size_t i = 0; i < std::min(baseline.keys.size(), kLayerRows); ++i) {
    const KeyChange& change = baseline.keys[i];
    text += row(fmt::format("  {:>6.2f}x {:>8} against {:>8}  {}", change.ratio(),
                            format_time(change.now.mean_ms()), format_time(change.before.mean_ms()),
                            change.key));
  }
  return text;
}

}  // namespace

std::string render_text(const Report& report, std::string_view name,
                        const std::vector<std::int64_t>& capacities) {
  const auto apart = [](const std::string& section) {
    return section.empty() ? section : '\n' + section;
  };
  std::string text = fmt::format("{}: {}\n", name, describe_source(report));
  if (report.baseline) text += '\n' + changes(report, *report.baseline);
  text += costliest_first(
      {{report.reference_runs.ms,
        apart(slow_path(report, "Reference kernels", report.reference_runs,
                        &KeyStats::reference_runs, "run"))},
       {report.ordinary_running_ms(), apart(running(report))},
       {std::max(report.packs.ms, report.repeated_reorders.ms), apart(packing(report))},
       {report.creation_ms(), apart(creating(report, capacities))}});
  std::string rest;
  if (report.reference_runs.count == 0) rest += "Reference kernels: none\n";
  if (report.repeated_reorders.count == 0) rest += "Repeated weight reorders: none\n";
  if (report.memory) rest += wrapped("Memory: " + describe_memory(*report.memory), "  ");
  text += apart(rest);
  if (!report.notes.empty()) text += '\n';
  for (const std::string& note : report.notes) text += wrapped("Note: " + note, "      ");
  return text;
}

}  // namespace qfuse::profile
