#include "tools/profile/command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <new>
#include <system_error>

#include "tools/profile/profile.h"
#include "tools/profile/read/progress.h"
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
  std::error_code ignored;
  const std::string input = options.file == "-" ? "/dev/stdin" : options.file;
  if (std::filesystem::equivalent(input, options.html, ignored)) {
    throw CommandError(fmt::format("--html is {}, which would overwrite the file to profile",
                                   printable_path(options.html)));
  }
}

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

void write_file(const std::string& path, const std::string& text) {
  std::ofstream file(path, std::ios::binary);
  file << text;
  file.close();
  if (!file) throw_file_error("write", path);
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
  // A log of creations alone must not pass for clean.
  if (options.fail_on_reference && report.runs.count == 0) {
    throw CommandError("--fail-on-reference needs executions, and the file has none");
  }
  return passed;
}

}  // namespace

Report read_report(const std::string& path, std::ostream& err) {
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
  return profile([&](std::span<char> buffer) {
    const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), file);
    if (std::ferror(file) != 0) throw_file_error("read", path);
    if (progress) progress->advance(count);
    return count;
  });
}

int run_command(const Options& options, std::ostream& out, std::ostream& err) {
  const std::string name = options.file == "-" ? "standard input" : printable_path(options.file);
  try {
    validate(options);
    const Report report = read_report(options.file, err);
    out << (options.json ? render_json(report, options.capacities)
                         : render_text(report, name, options.capacities));
    if (!out.flush()) throw CommandError("cannot write the report");
    if (!options.html.empty()) {
      write_file(options.html, render_html(report, name, options.capacities));
    }
    return passes_checks(report, options, err) ? 0 : 1;
  } catch (const InputError& error) {
    err << kPrefix << name << ": " << error.what() << '\n' << kHowToRecord;
  } catch (const CommandError& error) {
    err << kPrefix << error.what() << '\n';
  } catch (const std::bad_alloc&) {
    err << kPrefix << name << ": out of memory; profile a part of the file\n";
  }
  return 2;
}

}  // namespace qfuse::profile
