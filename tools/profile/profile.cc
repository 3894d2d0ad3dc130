#include "tools/profile/profile.h"

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>

#include "tools/profile/analyse/analysis.h"
#include "tools/profile/read/line_reader.h"
#include "tools/profile/read/onednn_parser.h"
#include "tools/profile/read/trace_parser.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

/// Hands each line to the right parser, and accounts for the lines that are not events.
class Reading {
 public:
  Reading(ByteSource bytes, const Limits& limits, const Listener& listener)
      : limits_(limits), listener_(listener), lines_(as_utf8(std::move(bytes)), limits) {}

  Report read() {
    while (const std::optional<std::string_view> line = lines_.next()) add_line(*line);
    if (!analysis_ || analysis_->empty()) throw InputError(why_no_events());
    if (analysis_->source() == Source::kTrace) {
      for (const Event& event : trace_.closing_events()) analysis_->add(event);
    }

    Report report = std::move(*analysis_).finish();
    report.skipped_lines = foreign_ + damaged_ + other_source_ + lines_.long_lines();
    if (damaged_ > 0) {
      report.notes.push_back(fmt::format("Skipped {}, cut off or garbled; the first is line {}.",
                                         counted(damaged_, "line"), first_damaged_));
    }
    if (lines_.long_lines() > 0) {
      report.notes.push_back(fmt::format("Skipped {} longer than {} bytes.",
                                         counted(lines_.long_lines(), "line"), limits_.line_bytes));
    }
    if (unknown_kind_ > 0) {
      report.notes.push_back(fmt::format("Ignored {} of a kind that this qfuse does not know.",
                                         counted(unknown_kind_, "event")));
    }
    if (other_source_ > 0) {
      report.notes.push_back(fmt::format(
          "The file mixes a qfuse trace with a oneDNN log. Skipped {} of the one that came second.",
          counted(other_source_, "line")));
    }
    return report;
  }

 private:
  Parsed parse(Source source, std::string_view line) {
    return source == Source::kTrace ? trace_.parse(line, event_) : parse_onednn_line(line, event_);
  }

  void add_line(std::string_view line) {
    Source source = analysis_ ? analysis_->source() : Source::kOneDnn;
    Parsed parsed = parse(source, line);
    if (parsed == Parsed::kForeign) {
      source = source == Source::kTrace ? Source::kOneDnn : Source::kTrace;
      parsed = parse(source, line);
    }
    switch (parsed) {
      case Parsed::kEvent:
        if (!analysis_) analysis_.emplace(source, limits_);
        if (source == analysis_->source()) {
          analysis_->add(event_);
          if (listener_) listener_(source, event_);
        } else {
          ++other_source_;
        }
        break;
      case Parsed::kNoEvent:
        ++(source == Source::kTrace ? unknown_kind_ : without_event_);
        break;
      case Parsed::kDamaged:
        if (damaged_++ == 0) first_damaged_ = lines_.line_number();
        break;
      case Parsed::kForeign:
        if (line.find_first_not_of(" \t") != std::string_view::npos) ++foreign_;
        saw_nul_ = saw_nul_ || line.find('\0') != std::string_view::npos;
        break;
    }
  }

  [[nodiscard]] std::string why_no_events() const {
    if (damaged_ > 0) {
      return fmt::format(
          "no events: line {} looks like one, but is cut off, garbled or from before oneDNN 1.1",
          first_damaged_);
    }
    if (analysis_ && analysis_->source() == Source::kTrace) {
      return "no events: the trace has a header, but the program ran no op";
    }
    if (analysis_ || without_event_ > 0) {
      return "no events: oneDNN logged no creation or execution of a primitive";
    }
    if (saw_nul_) {
      return "no events: the file is binary, or UTF-16 without a byte order mark (for that: "
             "iconv -f UTF-16LE -t UTF-8 FILE | qfuse profile -)";
    }
    const std::int64_t lines = foreign_ + lines_.long_lines();
    if (lines == 0) return "the file is empty";
    return fmt::format("no events: found {}, and none from a qfuse trace or a oneDNN log",
                       counted(lines, "line"));
  }

  Limits limits_;
  const Listener& listener_;
  LineReader lines_;
  TraceParser trace_;
  Event event_;
  std::optional<Analysis> analysis_;  // The first header or event decides the source.
  std::int64_t foreign_ = 0;
  std::int64_t damaged_ = 0;
  std::int64_t first_damaged_ = 0;
  std::int64_t other_source_ = 0;
  std::int64_t without_event_ = 0;
  std::int64_t unknown_kind_ = 0;
  bool saw_nul_ = false;
};

}  // namespace

Report profile(ByteSource bytes, const Limits& limits, const Listener& listener) {
  return Reading(std::move(bytes), limits, listener).read();
}

Report profile_memory(std::string_view bytes, const Limits& limits) {
  return profile(from_memory(bytes), limits);
}

}  // namespace qfuse::profile
