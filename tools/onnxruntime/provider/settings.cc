#include "tools/onnxruntime/provider/settings.h"

#include <charconv>
#include <filesystem>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace qfuse::ort {
namespace {

class Entries {
 public:
  Entries(const OrtApi& api, const OrtSessionOptions* options) : api_(api) {
    check(api, api.GetSessionOptionsConfigEntries(options, &entries_));
  }
  ~Entries() { api_.ReleaseKeyValuePairs(entries_); }
  Entries(const Entries&) = delete;
  Entries& operator=(const Entries&) = delete;

  [[nodiscard]] std::string text(const char* name, const char* absent = "") const {
    const char* value = api_.GetKeyValue(entries_, name);
    return value != nullptr ? value : absent;
  }

  [[nodiscard]] std::size_t count(const char* name) const {
    const std::string digits = text(name, "0");
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size())
      refuse(name, "a whole number");
    return value;
  }

  [[nodiscard]] std::string writable_file(const char* name) const {
    std::string path = text(name);
    if (!path.empty() && !std::ofstream(path, std::ios::app))
      refuse(name, "a file that can be written");
    return path;
  }

  /// The provider may replace this one, so a mistyped path must not lead to any other kind of file.
  [[nodiscard]] std::string replaceable_file(const char* name, std::string_view start) const {
    std::string path = text(name);
    std::error_code missing;
    if (!std::filesystem::exists(path, missing)) return path;
    std::string found(start.size(), '\0');
    std::ifstream file;
    if (std::filesystem::is_regular_file(path, missing)) file.open(path, std::ios::binary);
    found.resize(file.read(found.data(), std::ssize(found)).gcount());
    if (!file.is_open() || !start.starts_with(found))
      refuse(name, "such a file of qfuse's, or a new one");
    return path;
  }

  [[noreturn]] void refuse(const std::string& name, const std::string& expected) const {
    throw std::invalid_argument(name + " is '" + text(name.c_str()) + "', expected " + expected);
  }

 private:
  const OrtApi& api_;
  OrtKeyValuePairs* entries_ = nullptr;
};

}  // namespace

Settings::Settings(const OrtApi& api, const OrtSessionOptions* options) {
  const Entries entries(api, options);
  threads = parse_threads("qfuse.threads", entries.text("qfuse.threads", "0"));
  expected_threads =
      parse_threads("qfuse.expected_threads", entries.text("qfuse.expected_threads", "0"));
  if (entries.text("session.qdq_matmulnbits_accuracy_level", "4") != "4") accuracy_level = 0;
  const std::string lowers = entries.text("qfuse.int8_input_for_blocks", "0");
  if (lowers != "0" && lowers != "1") entries.refuse("qfuse.int8_input_for_blocks", "0 or 1");
  int8_input_for_blocks = lowers == "1";
  context.trace_file = entries.text("qfuse.trace_file");
  context.trace_bytes = entries.count("qfuse.trace_bytes");
  context.tuning_file = entries.text("qfuse.tuning_file");
  context.warmup_file = entries.text("qfuse.warmup_file");
  context.weight_file = entries.replaceable_file("qfuse.weight_file", "qfuse-weights\n");
  context.keep_totals =
      !entries.replaceable_file("qfuse.totals_file", R"({"format":"qfuse-trace")").empty();
  totals_file = entries.writable_file("qfuse.totals_file");
  report_file = entries.writable_file("qfuse.report_file");
}

}  // namespace qfuse::ort
