#include "tools/profile/analyse/onednn_key.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

using Words = std::vector<std::string_view>;
using NamedSizes = std::map<std::string_view, std::int64_t>;

constexpr std::string_view kDigits = "-0123456789";

struct Tensor {
  std::string_view role;
  std::string_view type;
  std::string_view layout;
};

struct Key {
  std::string_view engine, kind, propagation, attributes, auxiliary, problem;
  std::vector<Tensor> tensors;
};

/// "src:u8:a:blocked:acdb::f0", or before oneDNN 3.6 "src_u8:a:blocked:acdb::f0".
Tensor parse_tensor(std::string_view text) {
  Words parts = split(text, ':');
  const std::size_t underscore = parts[0].rfind('_');
  const auto is_type = [](std::string_view word) {
    return word == "undef" || word.find_first_of("0123456789") != std::string_view::npos;
  };
  if (underscore != std::string_view::npos && (parts.size() < 2 || !is_type(parts[1]))) {
    // Types such as f8_e5m2 have an underscore of their own.
    const std::size_t cut = std::min({parts[0].find("_f8_"), parts[0].find("_f4_"), underscore});
    parts.insert(parts.begin() + 1, parts[0].substr(cut + 1));
    parts[0] = parts[0].substr(0, cut);
  }
  parts.resize(5);
  return {.role = parts[0], .type = parts[1], .layout = parts[4]};
}

Key parse_key(std::string_view text) {
  Words fields = split(text, ',');
  if (fields.size() == 7) fields.insert(fields.begin() + 5, std::string_view());  // GEMM in 2.7.
  fields.resize(std::max<std::size_t>(fields.size(), 8));
  Key key{.engine = fields[0],
          .kind = fields[1],
          .propagation = fields[3],
          .attributes = fields[5],
          .auxiliary = fields[fields.size() - 2],
          .problem = fields.back(),
          .tensors = {}};
  for (const std::string_view word : split(fields[4], ' ')) {
    const Tensor tensor = parse_tensor(word);
    if (!tensor.type.empty() && tensor.type != "undef") key.tensors.push_back(tensor);
  }
  return key;
}

/// "g16mb2_ic16oc16_ih24...". Empty if the problem has another form.
NamedSizes parse_named_sizes(std::string_view problem) {
  NamedSizes sizes;
  while (!problem.empty()) {
    if (problem.front() == '_') problem.remove_prefix(1);
    const std::size_t start = std::min(problem.find_first_of(kDigits), problem.size());
    const std::size_t end = std::min(problem.find_first_not_of(kDigits, start), problem.size());
    if (start == 0 || start == end) return {};
    // Only padding can be negative, and it is not shown.
    sizes[problem.substr(0, start)] = parse_count(problem.substr(start, end - start)).value_or(0);
    problem.remove_prefix(end);
  }
  return sizes;
}

std::int64_t size_or(const NamedSizes& sizes, std::string_view name, std::int64_t fallback) {
  const auto found = sizes.find(name);
  return found == sizes.end() ? fallback : found->second;
}

/// " kernel=3x3" from kd, kh and kw. oneDNN counts dilation from 0, hence the offset.
std::string spatial_word(const NamedSizes& sizes, std::string_view name, char letter, int offset) {
  std::vector<std::int64_t> values;
  for (const char axis : {'d', 'h', 'w'}) {
    const std::int64_t value = size_or(sizes, std::string{letter, axis}, -1);
    if (value >= 0) values.push_back(value + offset);
  }
  const bool trivial = std::all_of(values.begin(), values.end(), [](auto v) { return v == 1; });
  if (values.empty() || (trivial && letter != 'k')) return {};
  std::string word = fmt::format(" {}=", name);
  for (const std::int64_t value : values) word += fmt::format("{}x", value);
  word.pop_back();
  return word;
}

std::string describe_named_sizes(const Key& key, const NamedSizes& sizes) {
  const bool product = key.kind == "inner_product";
  const std::array<std::pair<std::string_view, std::string_view>, 7> names{{
      {"mb", product ? "M" : "N"},
      {"id", "D"},
      {"ih", "H"},
      {"iw", "W"},
      {"ic", product ? "K" : "C"},
      {"oc", product ? "N" : "OC"},
      {"g", "groups"},
  }};
  std::string text;
  for (const auto& [theirs, ours] : names) {
    if (sizes.contains(theirs)) text += fmt::format(" {}={}", ours, sizes.at(theirs));
  }
  const bool windowed = sizes.contains("kh") || sizes.contains("kw");
  if (!windowed) text += spatial_word(sizes, "output", 'o', 0);
  return text + spatial_word(sizes, "kernel", 'k', 0) + spatial_word(sizes, "strides", 's', 0) +
         spatial_word(sizes, "dilations", 'd', 1);
}

/// Sizes without names of their own, such as those of a recurrent layer.
std::string describe_other_sizes(const NamedSizes& sizes) {
  std::string text;
  for (const auto& [name, value] : sizes) {
    text += ' ';
    for (const char c : name) text += c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    text += fmt::format("={}", value);
  }
  return text;
}

/// "6x64:64x96", with batch dimensions in front.
std::optional<std::string> describe_matmul(const Words& operands) {
  if (operands.size() < 2) return std::nullopt;
  const Words src = split(operands[0], 'x');
  const Words weights = split(operands[1], 'x');
  if (src.size() < 2 || src.size() != weights.size()) return std::nullopt;
  const std::size_t batches = src.size() - 2;
  std::string text;
  for (std::size_t i = 0; i < batches; ++i) {
    text += fmt::format(" B{}={}", i, src[i] == "1" ? weights[i] : src[i]);
  }
  return text + fmt::format(" M={} K={} N={}", src[batches], src.back(), weights.back());
}

/// "2x16x8x8", or "2x16x8x8:1x16x1x1". A size shared with the first operand shows as "_", so that
/// it does not hide churn.
std::string describe_operands(const Words& operands) {
  const Words first = split(operands[0], 'x');
  std::string text;
  for (std::size_t i = 0; i < first.size(); ++i) text += fmt::format(" D{}={}", i, first[i]);
  for (std::size_t operand = 1; operand < operands.size(); ++operand) {
    const Words sizes = split(operands[operand], 'x');
    text += " with=";
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (i > 0) text += 'x';
      text += i < first.size() && sizes[i] == first[i] && sizes[i] != "1" ? "_" : sizes[i];
    }
  }
  return text;
}

std::string describe_problem(const Key& key) {
  if (key.problem.empty()) return {};
  if (const NamedSizes sizes = parse_named_sizes(key.problem); !sizes.empty()) {
    return sizes.contains("ic") ? describe_named_sizes(key, sizes) : describe_other_sizes(sizes);
  }
  if (key.problem.find_first_not_of("0123456789x:*") != std::string_view::npos) {
    return fmt::format(" problem={}", key.problem);
  }
  const Words operands = split(key.problem, ':');
  if (key.kind == "matmul" || key.kind == "gemm_api" || key.kind == "brgemm") {
    if (const std::optional<std::string> text = describe_matmul(operands)) return *text;
  }
  return describe_operands(operands);
}

/// "attr-post-ops:eltwise_relu" becomes " post-ops=eltwise_relu".
std::string describe_settings(std::string_view settings) {
  std::string text;
  for (std::string_view word : split(settings, ' ')) {
    if (word.starts_with("attr-")) word.remove_prefix(5);
    if (word.empty() || word.starts_with("scratchpad") || word == "alg:convolution_direct")
      continue;
    const std::size_t colon = word.find(':');
    text += colon == std::string_view::npos
                ? fmt::format(" {}", word)
                : fmt::format(" {}={}", word.substr(0, colon), word.substr(colon + 1));
  }
  return text;
}

double element_count(std::string_view shape) {
  double count = 1;
  for (const std::string_view size : split(shape, 'x')) count *= parse_number(size).value_or(0);
  return count;
}

double weight_count(const Key& key) {
  const NamedSizes sizes = parse_named_sizes(key.problem);
  if (sizes.empty()) {
    const Words operands = split(key.problem, ':');
    return operands.size() > 1 ? element_count(operands[1]) : 0;
  }
  const auto size = [&](std::string_view name) {
    return static_cast<double>(std::max<std::int64_t>(size_or(sizes, name, 1), 1));
  };
  const double window = key.kind == "inner_product" ? size("id") * size("ih") * size("iw")
                                                    : size("kd") * size("kh") * size("kw");
  return size("ic") * size("oc") * window / size("g");
}

/// A log has no addresses, so a tensor is known by its type, layout and number of elements.
std::string signature(const Tensor& tensor, double elements) {
  return fmt::format("{} {} {}", tensor.type, tensor.layout, elements);
}

}  // namespace

std::string readable_onednn_key(std::string_view text) {
  const Key key = parse_key(text);
  std::string result = std::string(key.kind) + describe_problem(key);
  for (const Tensor& tensor : key.tensors) {
    result += fmt::format(" {}={}", tensor.role, tensor.type);
    if (key.kind == "reorder") result += fmt::format(":{}", tensor.layout);
  }
  if (key.propagation.starts_with("backward")) result += fmt::format(" pass={}", key.propagation);
  if (key.engine != "cpu") result += fmt::format(" engine={}", key.engine);
  return result + describe_settings(key.auxiliary) + describe_settings(key.attributes);
}

double convolution_multiply_adds(std::string_view text) {
  const Key key = parse_key(text);
  if (!key.kind.ends_with("convolution")) return 0;
  const NamedSizes sizes = parse_named_sizes(key.problem);
  double count = weight_count(key) * static_cast<double>(size_or(sizes, "mb", 1));
  for (const char axis : {'d', 'h', 'w'}) {
    count *= static_cast<double>(
        size_or(sizes, std::string{key.kind == "convolution" ? 'o' : 'i', axis}, 1));
  }
  return count;
}

std::vector<bool> find_weight_reorders(const std::vector<KeyStats>& keys) {
  std::vector<std::pair<std::size_t, std::string>> reorders;
  std::unordered_map<std::string, std::int64_t> runs_by_weights;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Key key = parse_key(keys[i].key);
    for (const Tensor& tensor : key.tensors) {
      if (key.kind == "reorder" && tensor.role == "dst") {
        reorders.emplace_back(i, signature(tensor, element_count(key.problem)));
      } else if (tensor.role == "wei") {
        runs_by_weights[signature(tensor, weight_count(key))] += keys[i].runs.count;
      }
    }
  }
  std::vector<bool> found(keys.size());
  for (const auto& [index, output] : reorders) {
    const auto user = runs_by_weights.find(output);
    found[index] = user != runs_by_weights.end() && keys[index].runs.count * 2 >= user->second;
  }
  return found;
}

}  // namespace qfuse::profile
