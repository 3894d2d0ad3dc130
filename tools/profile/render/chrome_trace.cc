#include "tools/profile/render/chrome_trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ostream>
#include <utility>

#include "tools/profile/analyse/key_facts.h"
#include "tools/profile/analyse/onednn_key.h"

namespace qfuse::profile {
namespace {

std::string as_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

// Null for what takes no time of its own.
const char* category_of(EventKind kind) {
  if (kind == EventKind::kRun) return "run";
  if (kind == EventKind::kMiss) return "create";
  if (kind == EventKind::kWarm) return "warm";
  return kind == EventKind::kPack || kind == EventKind::kRepack ? "pack" : nullptr;
}

}  // namespace

ChromeTrace::ChromeTrace(std::ostream& out) : out_(out) {
  out_ << R"({"displayTimeUnit":"ns","traceEvents":[)";
}

void ChromeTrace::add(Source source, const Event& event) {
  if (event.is_total) {
    throw InputError("--timeline needs a trace of each event, and the file has totals");
  }
  auto clock = clocks_.find(event.context);
  if (clock == clocks_.end() || event.kind == EventKind::kStart) {
    // Where a header does not tell, each context is shown as a process with its own clock.
    const Clock own{event.process.value_or(++processes_), event.start_us.value_or(0)};
    clock = clocks_.insert_or_assign(std::string(event.context), own).first;
  }
  const char* category = category_of(event.kind);
  if (category == nullptr) return;

  const double duration_us = event.duration_ms * 1000;
  double start_us = event.time_ms ? *event.time_ms * 1000 + clock->second.start_us : end_us_;
  end_us_ = start_us + duration_us;
  // A log's times count from 1970, which would leave a double too few digits.
  if (source == Source::kOneDnn) {
    // A later line may have started earlier, and viewers drop what starts before 0.
    constexpr double kHourUs = 3600e6;
    if (!origin_us_) origin_us_ = std::max(start_us - kHourUs, 0.0);
    start_us -= *origin_us_;
  }
  const Slice slice{std::round(start_us * 1000), std::round((start_us + duration_us) * 1000)};
  // A log names no threads, so a slice within another is no part of it.
  const std::int64_t track =
      tracks_.place(clock->second.process, event.thread, slice, source == Source::kTrace);
  const std::string key =
      source == Source::kTrace ? std::string(event.key) : readable_onednn_key(event.key);
  std::string name(event.layer.empty() ? op_of(key) : event.layer);
  if (event.kind != EventKind::kRun) name = fmt::format("{}: {}", category, name);
  out_ << std::exchange(separator_, ",")
       << fmt::format(
              "\n"
              R"({{"name":{},"cat":"{}","ph":"X","ts":{:.3f},"dur":{:.3f},"pid":{},"tid":{},)"
              R"("args":{{"key":{},"implementation":{}}}}})",
              as_json(name), category, slice.start / 1000, (slice.end - slice.start) / 1000,
              clock->second.process, track, as_json(key), as_json(event.implementation));
}

void ChromeTrace::finish() { out_ << "\n]}\n"; }

}  // namespace qfuse::profile
