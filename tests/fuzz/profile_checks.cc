#include "tests/fuzz/profile_checks.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "tests/fuzz/fuzz.h"
#include "tools/profile/profile.h"
#include "tools/profile/render/render.h"

namespace qfuse::test {
namespace {

bool is_printable(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return c < ' ' && c != '\n'; });
}

void check_totals(const profile::Report& report) {
  profile::KeyStats total;
  for (const profile::KeyStats& key : report.keys) {
    total.hits += key.hits;
    total.misses += key.misses;
    total.runs += key.runs;
  }
  require(total.hits.count == report.hits.count && total.misses.count == report.misses.count &&
              total.runs.count == report.runs.count,
          "the keys add up to the totals");
  require(report.first_use_misses + report.evicted_misses + report.cleared_misses ==
              report.misses.count,
          "each miss has one cause");
  require(!report.hit_rate || (*report.hit_rate >= 0 && *report.hit_rate <= 1),
          "the hit rate is a fraction");
}

}  // namespace

void check_event(const profile::Event& event) {
  require(event.duration_ms >= 0 && event.duration_ms <= profile::kMaxNumber && event.bytes >= 0 &&
              event.capacity.value_or(0) >= 0 && event.byte_limit.value_or(0) >= 0,
          "an event's numbers are in range");
}

void check_profile(std::string_view file) {
  profile::Report report;
  try {
    // Small enough for short inputs to reach.
    report = profile::profile_memory(
        file, {.line_bytes = 1024, .unbroken_bytes = 3072, .keys = 32, .contexts = 8});
  } catch (const profile::InputError& error) {
    return require(is_printable(error.what()), "a refusal has no control characters");
  }
  check_totals(report);
  if (file.size() % 8 != 0) return;  // Rendering takes far longer than reading.
  require(is_printable(profile::render_text(report, "file", {})),
          "the summary has no control characters");
  require(nlohmann::json::accept(profile::render_json(report, {0, 1, 3})), "the JSON is valid");
  require(profile::render_html(report, "file", {}).find("<blink") == std::string::npos,
          "the file's text does not become markup");
}

}  // namespace qfuse::test
