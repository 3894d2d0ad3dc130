#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <new>
#include <optional>
#include <ostream>

#include "tools/cases/check.h"
#include "tools/cases/runner.h"
#include "tools/cli/commands.h"
#include "tools/cli/trace_file.h"
#include "tools/profile/text.h"

namespace qfuse::cli {
namespace {

using cases::json_string;
using profile::printable_path;

constexpr std::int64_t kElementsShown = 8;

struct Verdict {
  /// "passed", "failed" or "unchecked". Empty without --check.
  std::string_view word{};
  std::optional<std::string> mismatch{};
};

struct Tally {
  int passed = 0;
  int failed = 0;
  int unchecked = 0;

  Verdict judge(const cases::Case& test_case, const cases::Result& result) {
    if (auto mismatch = cases::find_mismatch(test_case, result)) {
      ++failed;
      return {"failed", std::move(mismatch)};
    }
    const bool checked = cases::has_expectation(test_case);
    ++(checked ? passed : unchecked);
    return {checked ? "passed" : "unchecked"};
  }
};

void print_elements(const cases::Tensor& tensor, std::int64_t count, const char* separator,
                    std::ostream& out) {
  for (std::int64_t i = 0; i < count; ++i) out << (i > 0 ? separator : "") << tensor.text_at(i);
}

void print_json(const std::string& name, const cases::Result& result, const Verdict& verdict,
                std::ostream& out) {
  out << R"({"name":)" << json_string(name);
  if (result.error) {
    out << R"(,"error":{"argument":)" << json_string(result.error->argument()) << R"(,"message":)"
        << json_string(result.error->what()) << '}';
  } else {
    out << R"(,"outputs":{)";
    const char* separator = "";
    for (const auto& [output, tensor] : result.outputs) {
      out << std::exchange(separator, ",") << json_string(output) << R"(:{"dtype":")"
          << to_string(tensor.dtype()) << R"(","shape":)" << to_string(tensor.shape())
          << R"(,"data":[)";
      print_elements(tensor, tensor.size(), ",", out);
      out << "]}";
    }
    out << R"(},"implementation":)" << json_string(result.implementation);
  }
  if (!verdict.word.empty()) out << R"(,"check":)" << json_string(verdict.word);
  if (verdict.mismatch) out << R"(,"mismatch":)" << json_string(*verdict.mismatch);
  out << "}\n";
}

void print_text(const std::string& name, const cases::Result& result, const Verdict& verdict,
                std::ostream& out) {
  if (!verdict.word.empty()) {
    out << fmt::format("{:<9} {}", verdict.word, printable_path(name))
        << (verdict.mismatch ? ": " + printable_path(*verdict.mismatch) : "") << '\n';
  } else if (result.error) {
    out << printable_path(name) << ": refused: " << printable_path(result.error->what()) << '\n';
  } else {
    out << printable_path(name) << ": " << result.implementation << '\n';
    for (const auto& [output, tensor] : result.outputs) {
      out << "  " << output << ": " << to_string(tensor.dtype()) << ' ' << to_string(tensor.shape())
          << " = ";
      print_elements(tensor, std::min(tensor.size(), kElementsShown), ", ", out);
      out << (tensor.size() > kElementsShown ? ", ...\n" : "\n");
    }
  }
}

std::optional<cases::CaseFile> read_or_report(const std::string& path, std::ostream& err) {
  std::string why;
  try {
    return cases::read_case_file(path);
  } catch (const cases::FileError& error) {
    why = error.what();
  } catch (const std::bad_alloc&) {
    why = "not enough memory to read it";
  }
  err << "qfuse run: " << printable_path(path + ": " + why) << '\n';
  return std::nullopt;
}

/// `--trace *.json` would otherwise empty the first of those files.
void protect_case_files(const RunArguments& arguments) {
  const std::string& trace = arguments.context.trace_file;
  std::error_code missing;
  if (!std::filesystem::is_regular_file(trace, missing)) return;
  try {
    cases::read_case_file(trace);
  } catch (const cases::FileError&) {
    const auto is_trace = [&](const auto& file) {
      return std::filesystem::equivalent(file, trace, missing);
    };
    if (std::ranges::none_of(arguments.files, is_trace)) return;
  }
  throw std::runtime_error("--trace would overwrite the case file " + trace);
}

}  // namespace

int run_command(const RunArguments& arguments, std::ostream& out, std::ostream& err) {
  protect_case_files(arguments);
  start_trace(arguments.context.trace_file);
  cases::Runner runner(arguments.context);
  Tally tally;
  bool all_read = true;
  for (const std::string& path : arguments.files) {
    const std::optional<cases::CaseFile> file = read_or_report(path, err);
    if (!file) {
      all_read = false;
      continue;
    }
    if (!arguments.json) out << "# " << file->op << " (" << printable_path(path) << ")\n";
    for (const cases::Case& test_case : file->cases) {
      const cases::Result result = runner.run(*file, test_case);
      const Verdict verdict = arguments.check ? tally.judge(test_case, result) : Verdict{};
      (arguments.json ? print_json : print_text)(test_case.name, result, verdict, out);
      out.flush();
    }
  }
  if (arguments.check) {
    (arguments.json ? err : out) << tally.passed << " passed, " << tally.failed << " failed"
                                 << (tally.unchecked > 0
                                         ? fmt::format(", {} with nothing to check\n",
                                                       tally.unchecked)
                                         : "\n");
  }
  finish_trace(arguments.context.trace_file, runner.context());
  if (!all_read) return kBadUsage;
  return tally.failed > 0 ? kCheckFailed : kSuccess;
}

}  // namespace qfuse::cli
