#include "tools/profile/render/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

// The plot's edges, within a picture of 560 by 250.
constexpr double kLeft = 58;
constexpr double kRight = 540;
constexpr double kTop = 22;
constexpr double kBottom = 206;

/// 1, 2 or 5 times a power of ten, so that about four steps cover `range`.
double tick_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 4)));
  for (const double factor : {1, 2, 5}) {
    if (power * factor * 5 >= range) return power * factor;
  }
  return power * 10;
}

std::string tick_label(double value) {
  if (value >= 1e6) return fmt::format("{:g}M", value / 1e6);
  if (value >= 1e4) return fmt::format("{:g}k", value / 1e3);
  return fmt::format("{:g}", value);
}

/// A frame whose vertical axis counts misses from 0.
class Chart {
 public:
  Chart(std::string_view title, std::string_view x_label, std::int64_t most_misses) {
    const double most = std::max(static_cast<double>(most_misses), 1.0);
    const double step = std::max(tick_step(most), 1.0);
    const auto ticks = static_cast<int>(std::ceil(most / step));
    top_value_ = ticks * step;
    svg_ = fmt::format(R"(<svg viewBox="0 0 560 250" role="img" aria-label="{}">)", title);
    for (int i = 0; i <= ticks; ++i) {
      svg_ += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y(i * step), kRight);
      text(kLeft - 8, y(i * step) + 4, "end", tick_label(i * step));
    }
    text(kLeft - 8, kTop - 12, "end", "misses");
    text(x(0.5), kBottom + 38, "middle", x_label);
  }

  static double x(double fraction) { return kLeft + fraction * (kRight - kLeft); }
  [[nodiscard]] double y(double misses) const {
    return kBottom - misses / top_value_ * (kBottom - kTop);
  }

  void add(std::string_view element) { svg_ += element; }
  void text(double at_x, double at_y, std::string_view anchor, std::string_view words) {
    svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", at_x, at_y,
                        anchor, words);
  }
  void x_tick(double at_x, std::string_view label) {
    svg_ += fmt::format(R"(<path class="grid" d="M{:.1f} {}v5"/>)", at_x, kBottom);
    text(at_x, kBottom + 19, "middle", label);
  }
  [[nodiscard]] std::string finish() const { return svg_ + "</svg>"; }

 private:
  std::string svg_;
  double top_value_;
};

}  // namespace

std::string miss_curve_chart(const Report& report) {
  const MissCurve& curve = report.curve;
  const auto octaves = static_cast<int>(report.default_capacities().size());
  const auto x = [&](std::int64_t capacity) {
    return Chart::x(std::log2(static_cast<double>(capacity)) / octaves);
  };
  Chart chart("Misses at each capacity", "capacity (entries)", curve.at(1).misses);
  const auto y = [&](std::int64_t capacity) {
    return chart.y(static_cast<double>(curve.at(capacity).misses));
  };

  std::string path = fmt::format("M{} {:.1f}", kLeft, y(1));
  double drawn_to = kLeft;
  for (const CurvePoint& step : curve.steps()) {
    // Steps within half a pixel are drawn as one.
    if (step.capacity < 2 ||
        (x(step.capacity) < drawn_to + 0.5 && &step != &curve.steps().back())) {
      continue;
    }
    drawn_to = x(step.capacity);
    path += fmt::format("H{:.1f}V{:.1f}", drawn_to, y(step.capacity));
  }
  chart.add(fmt::format(R"(<path class="area" d="{}H{}V{}H{}Z"/>)", path, kRight, kBottom, kLeft));
  chart.add(fmt::format(R"(<path class="line" d="{}H{}"/>)", path, kRight));

  for (int octave = 0; octave <= octaves; octave += octaves / 11 + 1) {
    const std::int64_t capacity = std::int64_t{1} << octave;
    chart.x_tick(x(capacity), std::to_string(capacity));
    chart.add(fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>capacity {}: {}</title></circle>)",
        x(capacity), y(capacity), capacity, counted(curve.at(capacity).misses, "miss")));
  }
  if (const std::int64_t best = curve.recommended_capacity(); best > 0) {
    chart.add(fmt::format(R"(<path class="mark" d="M{:.1f} {}V{}"/>)", x(best), kTop, kBottom));
    chart.text(std::max(x(best), kLeft + 40), kTop - 6, "middle", fmt::format("99% at {}", best));
  }
  return chart.finish();
}

std::string timeline_chart(const Report& report) {
  const std::vector<Timeline::Interval>& intervals = report.timeline.intervals();
  std::int64_t most = 0;
  for (const auto& each : intervals) most = std::max(most, each.first_use + each.repeated);
  const auto count = static_cast<double>(intervals.size());
  const double length = count * report.timeline.width();
  const bool seconds = report.timeline_in_ms && length >= 5000;
  const std::string_view time_label = seconds ? "time (s)" : "time (ms)";
  Chart chart("Misses over the run", report.timeline_in_ms ? time_label : "position (events)",
              most);

  const double bar_width = (kRight - kLeft) / count * 0.85;
  for (std::size_t i = 0; i < intervals.size(); ++i) {
    const auto bar = [&](std::string_view style, std::string_view cause, std::int64_t base,
                         std::int64_t misses) {
      if (misses == 0) return;
      const double top = chart.y(static_cast<double>(base + misses));
      chart.add(
          fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">)"
                      "<title>{} {}</title></rect>",
                      style, Chart::x(static_cast<double>(i) / count), top, bar_width,
                      chart.y(static_cast<double>(base)) - top, misses, cause));
    };
    bar("first", "first use", 0, intervals[i].first_use);
    bar("again", "created again", intervals[i].first_use, intervals[i].repeated);
  }
  const double step = report.timeline_in_ms ? tick_step(length) : std::max(tick_step(length), 1.0);
  for (int i = 0; i * step <= length; ++i) {
    chart.x_tick(Chart::x(i * step / length), tick_label(i * step / (seconds ? 1000 : 1)));
  }
  return chart.finish();
}

}  // namespace qfuse::profile
