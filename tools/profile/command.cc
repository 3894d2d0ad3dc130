#include "tools/profile/command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>
#include <new>
#include <system_error>

#include "tools/profile/analyse/comparison.h"
#include "tools/profile/output_file.h"
#include "tools/profile/read/progress.h"
#include "tools/profile/render/chrome_trace.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::string_view kPrefix = "qfuse profile: ";
constexpr std::string_view kHowToRecord =
    "To record a qfuse trace:  QFUSE_TRACE=trace.jsonl PROGRAM\n"
    "To record a oneDNN log:   ONEDNN_VERBOSE=2 PROGRAM > onednn.log\n";

/// A fault in the options, or in opening or writing a file.
class CommandError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_file_error(std::string_view action, std::string_view path) {
  const std::string cause = std::generic_category().message(errno);
  throw CommandError(fmt::format("cannot {} {}: {}", action, printable_path(path), cause));
}

void check_outputs(const Options& options) {
  const std::array<std::pair<std::string_view, std::string>, 4> outputs{
      {{"--json", options.json ? "-" : ""},
       {"--html", options.html},
       {"--warmup", options.warmup},
       {"--timeline", options.timeline}}};
  for (const auto& [flag, path] : outputs) {
    if (path.empty()) continue;
    if (path != "-" && (is_same_file(options.file, path) || is_same_file(options.baseline, path))) {
      throw CommandError(fmt::format("{} is {}, which would overwrite the file to profile", flag,
                                     printable_path(path)));
    }
    for (const auto& [earlier, other] : outputs) {
      if (earlier == flag) break;
      if (other != path && (other == "-" || !is_same_file(other, path))) continue;
      throw CommandError(fmt::format("{} and {} would both write to {}", earlier, flag,
                                     path == "-" ? "standard output" : printable_path(path)));
    }
  }
}

void validate(const Options& options) {
  for (const std::int64_t capacity : options.capacities) {
    if (capacity < 0) {
      throw CommandError(fmt::format("--capacity is {}, expected 0 or more", capacity));
    }
  }
  if (const auto rate = options.min_hit_rate; rate && !(*rate >= 0 && *rate <= 1)) {
    throw CommandError(
        fmt::format("--min-hit-rate is {}, expected a fraction from 0 to 1, such as 0.95", *rate));
  }
  if (const auto limit = options.max_slowdown; limit && !(*limit >= 1 && *limit <= kMaxNumber)) {
    throw CommandError(
        fmt::format("--max-slowdown is {}, expected a ratio of 1 or more, such as 1.2", *limit));
  }
  if (options.max_slowdown && options.baseline.empty())
    throw CommandError("--max-slowdown needs --baseline");
  if (options.file == "-" && options.baseline == "-")
    throw CommandError("FILE and --baseline are both -, expected at most one of them");
  check_outputs(options);
}

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

// A key that takes less of the time has too few calls, or too short ones, to be judged alone.
constexpr double kLeastJudgedShare = 0.01;

bool is_fast_enough(const Comparison& baseline, double limit, std::ostream& err) {
  if (baseline.keys.empty())
    throw CommandError("--max-slowdown needs a key that ran in both files, and there is none");
  bool passed = true;
  const auto judge = [&](double ratio, std::string_view what) {
    if (ratio <= limit) return;
    err << fmt::format("{}{} took {:.3g} times as long, above --max-slowdown {}\n", kPrefix, what,
                       ratio, limit);
    passed = false;
  };
  judge(baseline.now_ms / baseline.before_ms, "the common keys together");
  for (const KeyChange& change : baseline.keys) {
    if (change.now.ms >= kLeastJudgedShare * baseline.now_ms) judge(change.ratio(), change.key);
  }
  return passed;
}

/// The files that a command asks for. All are opened before the input is read.
class Outputs {
 public:
  Outputs(const Options& options, std::ostream& out) {
    if (!options.html.empty()) page_.emplace(options.html, out);
    if (!options.warmup.empty()) warmup_.emplace(options.warmup, out);
    if (!options.timeline.empty())
      chrome_.emplace(timeline_.emplace(options.timeline, out).stream());
  }

  [[nodiscard]] Listener listener() {
    if (!chrome_) return {};
    return [&chrome = *chrome_](Source source, const Event& event) { chrome.add(source, event); };
  }

  void finish(const Report& report, std::string_view name, const Options& options) {
    if (warmup_ && report.source != Source::kTrace) {
      throw CommandError("--warmup needs a qfuse trace, and the file is a oneDNN log");
    }
    if (page_) page_->stream() << render_html(report, name, options.capacities);
    if (warmup_) warmup_->stream() << render_warmup(report);
    if (chrome_) chrome_->finish();
    for (std::optional<OutputFile>* file : {&page_, &warmup_, &timeline_}) {
      if (*file) (*file)->commit();
    }
  }

 private:
  std::optional<OutputFile> page_;
  std::optional<OutputFile> warmup_;
  std::optional<OutputFile> timeline_;
  std::optional<ChromeTrace> chrome_;
};

std::string name_of_input(const std::string& path) {
  return path == "-" ? "standard input" : printable_path(path);
}

bool passes_checks(const Report& report, const Options& options, std::ostream& err) {
  bool passed = true;
  if (options.min_hit_rate && report.hit_rate && *report.hit_rate < *options.min_hit_rate) {
    err << fmt::format("{}the {}hit rate is {:.6g}, below --min-hit-rate {}\n", kPrefix,
                       report.estimated ? "estimated " : "", *report.hit_rate,
                       *options.min_hit_rate);
    passed = false;
  }
  if (options.fail_on_reference && report.reference_runs.count > 0) {
    err << fmt::format("{}--fail-on-reference: {} used a reference kernel\n", kPrefix,
                       counted(report.reference_runs.count, "execution"));
    passed = false;
  }
  if (options.max_slowdown && report.baseline)
    passed = is_fast_enough(*report.baseline, *options.max_slowdown, err) && passed;
  // A log of creations alone must not pass for clean.
  if (options.fail_on_reference && report.runs.count == 0) {
    throw CommandError("--fail-on-reference needs executions, and the file has none");
  }
  return passed;
}

}  // namespace

Report read_report(const std::string& path, std::ostream& err, const Listener& listener) {
  std::unique_ptr<std::FILE, CloseFile> opened;
  std::uintmax_t size = 0;
  if (path != "-") {
    opened.reset(std::fopen(path.c_str(), "rb"));
    if (!opened) throw_file_error("open", path);
    std::error_code unknown;
    size = std::filesystem::file_size(path, unknown);
    if (unknown) size = 0;
  }
  std::FILE* const file = opened ? opened.get() : stdin;
  std::optional<Progress> progress;
  if (&err == &std::cerr && isatty(STDERR_FILENO) != 0) {
    progress.emplace(err, size, std::chrono::milliseconds(250));
  }
  return profile(
      [&](std::span<char> buffer) {
        const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), file);
        if (std::ferror(file) != 0) throw_file_error("read", path);
        if (progress) progress->advance(count);
        return count;
      },
      {}, listener);
}

int run_command(const Options& options, std::ostream& out, std::ostream& err) {
  std::string name = name_of_input(options.baseline);
  try {
    validate(options);
    Outputs outputs(options, out);
    std::optional<Report> baseline;
    if (!options.baseline.empty()) baseline = read_report(options.baseline, err);
    name = name_of_input(options.file);
    Report report = read_report(options.file, err, outputs.listener());
    if (baseline) report.baseline = compare(report, *baseline, name_of_input(options.baseline));
    outputs.finish(report, name, options);
    if (options.html != "-" && options.warmup != "-" && options.timeline != "-") {
      out << (options.json ? render_json(report, options.capacities)
                           : render_text(report, name, options.capacities));
    }
    if (!out.flush()) throw CommandError("cannot write the report");
    return passes_checks(report, options, err) ? 0 : 1;
  } catch (const InputError& error) {
    err << kPrefix << name << ": " << error.what() << '\n' << kHowToRecord;
  } catch (const std::runtime_error& error) {
    err << kPrefix << error.what() << '\n';
  } catch (const std::bad_alloc&) {
    err << kPrefix << name << ": out of memory; profile a part of the file\n";
  }
  return 2;
}

}  // namespace qfuse::profile
