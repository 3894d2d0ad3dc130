#include "tools/cases/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include "tools/tf_ops/refuse.h"

namespace qfuse::cases {

using tf_ops::refuse;

namespace {

/// Arguments that can contradict each other, besides the two ends of a range.
constexpr auto kRivals = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"a", "b"},
    {"input", "filter"},
    {"input", "ksize"},
    {"mode", "axis"},
    {"mode", "round_mode"},
    {"values:0", "values:1"},
    {"input_quantization_axis", "output_quantization_axis"},
});

bool can_contradict(std::string_view first, std::string_view second) {
  if (const std::size_t at = first.find("min"); at != std::string_view::npos) {
    if (std::string(first).replace(at, 3, "max") == second) return true;
  }
  return std::ranges::find(kRivals, std::pair(first, second)) != kRivals.end();
}

const Json* field(const Case& test_case, std::string_view name) {
  const Json* value = test_case.fields.find(name);
  return value != nullptr && value->kind != Json::Kind::kNull ? value : nullptr;
}

double tolerance(const Json& expected, std::string_view name) {
  const Json* value = expected.find(name);
  if (value == nullptr) return 0;
  if (value->kind != Json::Kind::kNumber || !std::isfinite(value->number) || value->number < 0) {
    refuse(expected.key, "has the {} {}, expected a finite number of at least 0", name,
           value->describe());
  }
  return value->number;
}

std::optional<std::string> compare(const Tensor& actual, const Json& json) {
  const Tensor expected = read_tensor(json.key, json);
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return fmt::format("{} is {} {}, expected {} {}", json.key, to_string(actual.dtype()),
                       qfuse::to_string(actual.shape()), to_string(expected.dtype()),
                       qfuse::to_string(expected.shape()));
  }
  const double atol = tolerance(json, "atol");
  const double rtol = tolerance(json, "rtol");
  std::int64_t wrong = 0;
  std::int64_t first = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.at(i);
    const double want = expected.at(i);
    const bool right = std::isfinite(want) ? std::abs(got - want) <= atol + rtol * std::abs(want)
                                           : got == want || (std::isnan(got) && std::isnan(want));
    if (!right && wrong++ == 0) first = i;
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{}[{}] is {}, expected {} (atol {}, rtol {}); {} of {} elements differ",
                     json.key, first, actual.text_at(first), expected.text_at(first), atol, rtol,
                     wrong, expected.size());
}

std::optional<std::string> compare_outputs(const Result& result, const Json& outputs) {
  if (outputs.kind != Json::Kind::kObject || outputs.children.empty()) {
    return "outputs must be an object with at least one tensor";
  }
  for (const Json& expected : outputs.children) {
    const auto actual = std::ranges::find(result.outputs, expected.key, &Output::name);
    if (actual == result.outputs.end()) return expected.key + " is not an output of this op";
    try {
      if (auto mismatch = compare(actual->tensor, expected)) return mismatch;
    } catch (const Error& error) {
      return fmt::format("the expected {}", error.what());
    }
  }
  return std::nullopt;
}

}  // namespace

bool has_expectation(const Case& test_case) {
  return field(test_case, "outputs") != nullptr || field(test_case, "error") != nullptr;
}

std::optional<std::string> find_mismatch(const Case& test_case, const Result& result) {
  if (const Json* error = field(test_case, "error")) {
    if (!result.error) return fmt::format("ran, expected a refusal of {}", error->describe());
    const std::string_view blamed = result.error->argument();
    if (blamed == error->text || can_contradict(blamed, error->text) ||
        can_contradict(error->text, blamed)) {
      return std::nullopt;
    }
    return fmt::format("refused \"{}\", expected {}: {}", blamed, error->describe(),
                       result.error->what());
  }
  if (result.error) return fmt::format("refused: {}", result.error->what());
  const Json* outputs = field(test_case, "outputs");
  return outputs != nullptr ? compare_outputs(result, *outputs) : std::nullopt;
}

}  // namespace qfuse::cases
