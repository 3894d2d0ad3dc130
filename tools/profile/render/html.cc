#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "tools/profile/render/charts.h"
#include "tools/profile/render/phrases.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::size_t kRows = 1000;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2330; --soft: #5b6577; --rule: #dde2ea;
        --panel: #f5f7fa; --blue: #2563c9; --orange: #c2540a; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14181f; --ink: #e4e8ef; --soft: #9aa5b8; --rule: #323a48;
          --panel: #1c222c; --blue: #6ea3f5; --orange: #f29a55; }
}
body { max-width: 1180px; margin: 0 auto; padding: 24px; background: var(--page);
       color: var(--ink); font: 14px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 22px; overflow-wrap: anywhere; }
h2 { margin: 26px 0 2px; font-size: 16px; }
p { margin: 2px 0 8px; color: var(--soft); }
.note { padding: 6px 12px; border-left: 3px solid var(--orange); color: var(--ink); }
.cards, .charts { display: grid; gap: 12px; }
.cards { margin: 16px 0 10px; grid-template-columns: repeat(auto-fit, minmax(170px, 1fr)); }
.charts { grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
.card { padding: 10px 14px; border-radius: 6px; background: var(--panel); }
.card b { display: block; font-size: 24px; }
.card small { color: var(--soft); }
.warn b { color: var(--orange); }
svg text { fill: var(--soft); font-size: 12px; }
.grid { stroke: var(--rule); }
.line { fill: none; stroke: var(--blue); stroke-width: 2; }
.area { fill: var(--blue); opacity: .12; }
.mark { stroke: var(--orange); stroke-dasharray: 4 3; }
circle, .first { fill: var(--blue); color: var(--blue); }
.again { fill: var(--orange); color: var(--orange); }
.scroll { max-height: 330px; overflow: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th, td { padding: 4px 10px; border-bottom: 1px solid var(--rule); text-align: left; }
th { position: sticky; top: 0; background: var(--panel); white-space: nowrap; }
th button { padding: 0; border: 0; background: none; color: inherit; font: inherit; cursor: pointer; }
th[aria-sort=ascending] button::after { content: " \2191"; }
th[aria-sort=descending] button::after { content: " \2193"; }
.number, td[data-value] { text-align: right; white-space: nowrap;
                          font-variant-numeric: tabular-nums; }
code { font-size: 12px; overflow-wrap: break-word; }
</style>
)";

constexpr std::string_view kScript = R"(<script>
for (const head of document.querySelectorAll("th")) {
  head.addEventListener("click", () => {
    const numeric = head.classList.contains("number");
    const was = head.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : numeric;
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const body = head.closest("table").tBodies[0];
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[head.cellIndex]);
      const order = numeric ? a.dataset.value - b.dataset.value
                            : a.textContent.localeCompare(b.textContent, "en", {numeric: true});
      return descending ? -order : order;
    });
    body.append(...rows);
  });
}
</script>
</html>
)";

std::string escape(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\'') {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

struct Cell {
  std::string_view column;
  std::string html;
  bool numeric;
};

Cell text_cell(std::string_view column, std::string_view text) {
  return {column, fmt::format("<td>{}</td>", escape(text)), false};
}

Cell code_cell(std::string_view column, std::string_view text) {
  return {column, fmt::format("<td><code>{}</code></td>", escape(text)), false};
}

Cell number_cell(std::string_view column, double value, std::string_view shown) {
  return {column, fmt::format(R"(<td data-value="{}">{}</td>)", value, shown), true};
}

Cell count_cell(std::string_view column, std::int64_t count) {
  return number_cell(column, static_cast<double>(count), std::to_string(count));
}

Cell time_cell(std::string_view column, double ms) {
  return number_cell(column, ms, format_time(ms));
}

/// Takes its headings from the cells of its first row.
class Table {
 public:
  void add(std::initializer_list<Cell> cells) {
    const bool first = head_.empty();
    body_ += "<tr>";
    for (const Cell& cell : cells) {
      body_ += cell.html;
      if (!first) continue;
      head_ += fmt::format("<th{}><button>{}</button></th>",
                           cell.numeric ? R"( class="number")" : "", cell.column);
    }
    body_ += "</tr>\n";
  }

  /// Empty for a table without rows.
  [[nodiscard]] std::string section(std::string_view title, std::string_view caption) const {
    if (head_.empty()) return {};
    return fmt::format(
        "<h2>{}</h2><p>{}</p>\n<div class=\"scroll\"><table><thead><tr>{}</tr></thead><tbody>\n"
        "{}</tbody></table></div>\n",
        title, escape(caption), head_, body_);
  }

 private:
  std::string head_;
  std::string body_;
};

std::string card(std::string_view title, std::string_view figure, std::string_view detail,
                 bool warn = false) {
  return fmt::format("<div class=\"card{}\">{}<b>{}</b><small>{}</small></div>\n",
                     warn ? " warn" : "", title, figure, detail);
}

std::string slow_card(const Report& report, std::string_view title, const Tally& tally,
                      std::string_view noun) {
  if (tally.count == 0) return card(title, "none", "");
  return card(title, format_percent(report.share(tally.ms)),
              fmt::format("of all time: {}, {}", counted(tally.count, noun), format_time(tally.ms)),
              true);
}

std::string cards(const Report& report) {
  std::string html = "<div class=\"cards\">\n";
  const auto time_card = [&](std::string_view title, double ms, std::string_view detail) {
    return std::pair(
        ms, card(title, format_time(ms),
                 fmt::format("{} of all time<br>{}", format_percent(report.share(ms)), detail)));
  };
  std::vector times{time_card("Running", report.runs.ms, counted(report.runs.count, "execution")),
                    time_card("Creating", report.creation_ms(),
                              counted(report.misses.count + report.warms.count, "build"))};
  if (report.packs.count > 0)
    times.push_back(time_card("Packing", report.packs.ms, counted(report.packs.count, "pack")));
  html += costliest_first(times);
  html += card(report.estimated ? "Hit rate (estimate)" : "Hit rate",
               report.hit_rate ? format_percent(*report.hit_rate) : "no look-ups",
               fmt::format("{}, {}<br>{}", counted(report.hits.count, "hit"),
                           counted(report.misses.count, "miss"), describe_misses(report)));
  html += slow_card(report, "Reference kernels", report.reference_runs, "run");
  html += slow_card(report, "Repeated weight reorders", report.repeated_reorders, "reorder");
  html += "</div>\n";
  if (report.memory) html += fmt::format("<p>Memory: {}.</p>\n", describe_memory(*report.memory));
  return html;
}

std::string slow_path(const Report& report, Tally KeyStats::* tally, std::string_view title,
                      std::string_view advice) {
  Table table;
  for (const KeyStats* key : report.top(tally, kRows)) {
    const Tally& own = key->*tally;
    table.add({code_cell("Key", key->key), code_cell("Implementation", key->implementation),
               count_cell("Count", own.count), time_cell("Time", own.ms),
               number_cell("Share", own.ms, format_percent(report.share(own.ms)))});
  }
  return table.section(title, advice);
}

std::string hot_spots(const Report& report, const std::vector<HotSpot>& spots,
                      std::string_view what, std::string_view title) {
  Table table;
  for (const HotSpot& spot : spots) {
    table.add({code_cell(what, spot.name), code_cell("Implementation", spot.implementation),
               count_cell("Runs", spot.runs.count), time_cell("Running", spot.runs.ms),
               number_cell("Share", spot.runs.ms, format_percent(report.share(spot.runs.ms))),
               number_cell("Rate", spot.gmacs().value_or(spot.gigabytes().value_or(0)),
                           describe_rate(spot))});
  }
  return table.section(title, "Click a heading to sort.");
}

std::string against_baseline(const Report& report, const Comparison& baseline) {
  Table table;
  for (std::size_t i = 0; i < std::min(baseline.keys.size(), kRows); ++i) {
    const KeyChange& change = baseline.keys[i];
    table.add({code_cell("Key", change.key), count_cell("Runs", change.now.count),
               time_cell("Each", change.now.mean_ms()),
               time_cell("Baseline", change.before.mean_ms()),
               number_cell("Ratio", change.ratio(), fmt::format("{:.2f}", change.ratio()))});
  }
  return table.section("Against the baseline",
                       fmt::format("{}: {}", baseline.name, describe_comparison(report, baseline)));
}

std::string charts(const Report& report) {
  if (report.has_totals) return {};
  return fmt::format(
      "<div class=\"charts\">\n<section><h2>Miss curve</h2><p>{}</p>{}</section>\n"
      "<section><h2>Timeline of misses</h2><p><span class=\"first\">&#9632;</span> first use "
      "&nbsp; "
      "<span class=\"again\">&#9632;</span> created again</p>{}</section>\n</div>\n",
      describe_recommendation(report), miss_curve_chart(report), timeline_chart(report));
}

std::string rows_shown(std::size_t rows) {
  return rows > kRows ? fmt::format(" These are the costliest {} of {}.", kRows, rows) : "";
}

std::string churn(const Report& report) {
  Table table;
  for (std::size_t i = 0; i < std::min(report.churn.size(), kRows); ++i) {
    const Churn& group = report.churn[i];
    table.add({code_cell("Keys", group.pattern), text_cell("Varies", group.dimension),
               count_cell("Values", group.values), count_cell("Misses", group.misses.count),
               time_cell("Creating", group.misses.ms),
               text_cell("Remedy", describe_rounding(group))});
  }
  return table.section("Churn",
                       "Keys that differ in one dimension." + rows_shown(report.churn.size()));
}

std::string keys(const Report& report) {
  Table table;
  for (std::size_t i = 0; i < std::min(report.keys.size(), kRows); ++i) {
    const KeyStats& key = report.keys[i];
    table.add({code_cell("Key", key.key), code_cell("Implementation", key.implementation),
               count_cell("Hits", key.hits.count), count_cell("Misses", key.misses.count),
               time_cell("Creating", key.misses.ms), count_cell("Runs", key.runs.count),
               time_cell("Running", key.runs.ms)});
  }
  return table.section("Keys", "Click a heading to sort." + rows_shown(report.keys.size()));
}

std::string by_capacity(const Report& report, const std::vector<std::int64_t>& capacities) {
  if (report.has_totals) return {};
  Table table;
  for (const std::int64_t capacity : capacities) {
    const CurvePoint point = report.curve.at(capacity);
    table.add({count_cell("Capacity", capacity), count_cell("Misses", point.misses),
               time_cell("Creating", point.creation_ms)});
  }
  return table.section("Misses by capacity", "What this run would cost with another capacity.");
}

}  // namespace

std::string render_html(const Report& report, std::string_view name,
                        const std::vector<std::int64_t>& capacities) {
  std::string html(kHead);
  html += fmt::format("<title>{0} - qfuse profile</title>\n<h1>{0}</h1><p>{1}</p>\n", escape(name),
                      describe_source(report));
  html += cards(report);
  for (const std::string& note : report.notes) {
    html += fmt::format("<p class=\"note\">{}</p>\n", escape(note));
  }
  if (report.baseline) html += against_baseline(report, *report.baseline);
  html += costliest_first(
      {{report.reference_runs.ms,
        slow_path(report, &KeyStats::reference_runs, "Reference kernels",
                  "No optimized kernel took these. ONEDNN_VERBOSE=dispatch says why.")},
       {report.repeated_reorders.ms,
        slow_path(report, &KeyStats::repeated_reorders, "Repeated weight reorders",
                  "If these weights are constant, pack them once and keep the result.")},
       {report.ordinary_running_ms(),
        hot_spots(report, report.hottest_ops, "Op", "Running, by op") +
            hot_spots(report, report.hottest_layers, "Layer", "Running, by layer")},
       {report.creation_ms(), charts(report) + churn(report)}});
  html += keys(report);
  html += by_capacity(report, capacities.empty() ? report.default_capacities() : capacities);
  html += kScript;
  return html;
}

}  // namespace qfuse::profile
