#include "tools/hosts/onnxruntime/settings.h"

#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <stdexcept>
#include <string_view>

#include "qfuse/limits.h"

namespace qfuse::ort {
namespace {

// ONNX Runtime turns a provider option into a session entry with this in front.
constexpr std::string_view kOptionPrefix = "ep.qfuseexecutionprovider.";
constexpr std::string_view kEntryPrefix = "qfuse.";

class Entries {
 public:
  Entries(const OrtApi& api, const OrtSessionOptions* options) {
    const Owned<OrtKeyValuePairs> pairs = own(api, api.ReleaseKeyValuePairs, [&](auto** made) {
      return api.GetSessionOptionsConfigEntries(options, made);
    });
    const char* const* keys = nullptr;
    const char* const* values = nullptr;
    std::size_t size = 0;
    api.GetKeyValuePairs(pairs.get(), &keys, &values, &size);
    for (std::size_t i = 0; i < size; ++i) {
      std::string key = keys[i];
      if (key.starts_with(kOptionPrefix)) {
        key.erase(0, kOptionPrefix.size());
        values_[key.starts_with(kEntryPrefix) ? key : std::string(kEntryPrefix) + key] = values[i];
      } else {
        values_.try_emplace(key, values[i]);
      }
    }
  }

  [[nodiscard]] std::string text(const char* name, const char* absent = "") const {
    read_.emplace(name);
    return values_.contains(name) ? values_.at(name) : absent;
  }

  [[nodiscard]] std::size_t count(const char* name, std::size_t most = SIZE_MAX) const {
    const std::string digits = text(name, "0");
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || value > most)
      refuse(name,
             most == SIZE_MAX ? "a whole number" : "a number from 0 to " + std::to_string(most));
    return value;
  }

  /// Those of qfuse's that nothing has asked for.
  [[nodiscard]] std::vector<std::string> unread() const {
    std::vector<std::string> names;
    for (const auto& [name, value] : values_) {
      if (name.starts_with(kEntryPrefix) && !read_.contains(name)) names.push_back(name);
    }
    return names;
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
  std::map<std::string, std::string> values_;
  mutable std::set<std::string> read_;
};

}  // namespace

Settings::Settings(const OrtApi& api, const OrtSessionOptions* options) {
  const Entries entries(api, options);
  threads = static_cast<int>(entries.count("qfuse.threads", limits::kMaxThreads));
  expected_threads = static_cast<int>(entries.count("qfuse.expected_threads", limits::kMaxThreads));
  if (entries.text("session.qdq_matmulnbits_accuracy_level", "4") != "4") accuracy_level = 0;
  int8_input_for_blocks = entries.count("qfuse.int8_input_for_blocks", 1) == 1;
  per_token = entries.count("qfuse.per_token", 1) == 1;
  saves_context_model = entries.text("ep.context_enable") == "1";
  context.trace_file = entries.text("qfuse.trace_file");
  context.trace_bytes = entries.count("qfuse.trace_bytes");
  context.tuning_file = entries.text("qfuse.tuning_file");
  context.warmup_file = entries.text("qfuse.warmup_file");
  context.weight_file = entries.replaceable_file("qfuse.weight_file", "qfuse-weights\n");
  context.keep_totals =
      !entries.replaceable_file("qfuse.totals_file", R"({"format":"qfuse-trace")").empty();
  totals_file = entries.writable_file("qfuse.totals_file");
  report_file = entries.writable_file("qfuse.report_file");
  unknown = entries.unread();
}

SuppliedInitializers::SuppliedInitializers(const OrtApi& api, const OrtSessionOptions* options)
    : api_(api),
      options_(clone(api, options)),
      stand_in_(own(api, api.ReleaseValue, [&](auto** value) {
        return api.CreateTensorWithDataAsOrtValue(cpu_memory(api).get(), &byte_, 1, nullptr, 0,
                                                  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, value);
      })) {}

// The API cannot list them, but it refuses to add a name twice.
bool SuppliedInitializers::contains(const std::string& name) {
  const auto [entry, is_new] = known_.try_emplace(name);
  if (is_new) {
    const Owned<OrtStatus> refusal(
        api_.AddInitializer(options_.get(), name.c_str(), stand_in_.get()), api_.ReleaseStatus);
    entry->second = refusal != nullptr;
  }
  return entry->second;
}

}  // namespace qfuse::ort
