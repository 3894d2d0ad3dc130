#include <fmt/format.h>

#include <algorithm>

#include "tools/profile/render/phrases.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kSummaryRows = 3;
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
  if (total.count == 0) return fmt::format("{}: none\n", title);
  std::string text = fmt::format("{}: {}\n", title, describe_share(report, total, noun));
  for (const KeyStats* key : report.top(tally, kSummaryRows)) {
    text += row(fmt::format("  {:>8} {:>6}x  {}  {}", format_time((key->*tally).ms),
                            (key->*tally).count, shorten(key->implementation, 24), key->key));
  }
  return text;
}

std::string totals(const Report& report) {
  std::string text = fmt::format("Cache   {}, {} ({})", counted(report.hits.count, "hit"),
                                 counted(report.misses.count, "miss"), describe_misses(report));
  if (report.hit_rate) {
    text += fmt::format(", {}hit rate {}", report.estimated ? "estimated " : "",
                        format_percent(*report.hit_rate));
  }
  text += fmt::format("\nTime    {} creating ({}), ", format_time(report.creation_ms()),
                      format_percent(report.share(report.creation_ms())));
  if (report.packs.count > 0) text += fmt::format("{} packing, ", format_time(report.packs.ms));
  text += fmt::format("{} running ({})\n", format_time(report.runs.ms),
                      counted(report.runs.count, "execution"));
  if (report.memory) text += fmt::format("Memory  {}\n", describe_memory(*report.memory));
  return text;
}

std::string curve(const Report& report, std::vector<std::int64_t> capacities) {
  if (capacities.empty()) {
    capacities = report.default_capacities();
    if (capacities.size() > kColumns)
      capacities.erase(capacities.begin(), capacities.end() - kColumns);
  }
  std::string text = wrapped(describe_recommendation(report), "");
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

std::string churn_lines(const Report& report) {
  if (report.churn.empty()) return {};
  std::string text = "\nChurn";
  if (report.churn.size() > kSummaryRows)
    text += fmt::format(" ({} of {})", kSummaryRows, report.churn.size());
  text += '\n';
  for (std::size_t i = 0; i < std::min(report.churn.size(), kSummaryRows); ++i) {
    const Churn& group = report.churn[i];
    std::string line = fmt::format("  {}: {} took {} values", shorten(group.subject, 52),
                                   group.dimension, group.values);
    if (group.misses.count > 0) line += fmt::format(", {} creating", format_time(group.misses.ms));
    if (const std::string advice = describe_rounding(group); !advice.empty()) {
      line += (line.size() + advice.size() + 2 > kWidth ? ";\n    " : "; ") + advice;
    }
    text += line + '\n';
  }
  return text;
}

std::string costliest_lines(const Report& report) {
  const bool created = report.misses.count > 0;
  Tally KeyStats::* const tally = created ? &KeyStats::misses : &KeyStats::runs;
  std::string text = fmt::format("\nCostliest keys to {}\n", created ? "create" : "run");
  for (const KeyStats* key : report.top(tally, kSummaryRows)) {
    text += row(fmt::format("  {:>8} {:>6}x  {}", format_time((key->*tally).ms),
                            (key->*tally).count, key->key));
  }
  return text;
}

}  // namespace

std::string render_text(const Report& report, std::string_view name,
                        const std::vector<std::int64_t>& capacities) {
  std::string text = fmt::format("{}: {}\n\n", name, describe_source(report));
  text += slow_path(report, "Reference kernels", report.reference_runs, &KeyStats::reference_runs,
                    "run");
  text += slow_path(report, "Repeated weight reorders", report.repeated_reorders,
                    &KeyStats::repeated_reorders, "reorder");
  text += fmt::format("\n{}\n{}", totals(report), curve(report, capacities));
  text += churn_lines(report);
  text += costliest_lines(report);
  if (!report.notes.empty()) text += '\n';
  for (const std::string& note : report.notes) text += wrapped("Note: " + note, "      ");
  return text;
}

}  // namespace qfuse::profile
