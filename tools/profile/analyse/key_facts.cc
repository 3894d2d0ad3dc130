#include "tools/profile/analyse/key_facts.h"

#include <cmath>
#include <initializer_list>
#include <map>
#include <vector>

#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

class KeyValues {
 public:
  explicit KeyValues(std::string_view key) {
    for (const std::string_view word : split(key, ' ')) {
      const std::size_t equals = word.find('=');
      if (equals != std::string_view::npos)
        values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }

  /// Number `index` of a word such as "kernel=3x3".
  [[nodiscard]] double at(std::string_view name, std::size_t index, double absent,
                          char separator = 'x') const {
    const std::vector<std::string_view> parts = split(text(name), separator);
    return index < parts.size() ? parse_number(parts[index]).value_or(absent) : absent;
  }

  /// The product of all numbers of these words.
  [[nodiscard]] double product(std::initializer_list<std::string_view> names) const {
    double result = 1;
    for (const std::string_view name : names) {
      for (const std::string_view part : split(text(name), 'x'))
        result *= parse_number(part).value_or(1);
    }
    return result;
  }

  [[nodiscard]] double bytes_per_element() const {
    const std::string_view type = text(has("type") ? "type" : has("data") ? "data" : "src");
    const std::string_view name = type.substr(0, type.find(':'));
    return name.ends_with("32") ? 4 : name.ends_with("16") ? 2 : name.ends_with('8') ? 1 : 0;
  }

 private:
  [[nodiscard]] std::string_view text(std::string_view name) const {
    return has(name) ? values_.at(name) : std::string_view();
  }

  std::map<std::string_view, std::string_view> values_;
};

double output_pixels(const KeyValues& key) {
  double pixels = 1;
  for (const std::size_t axis : {0, 1}) {
    const double padded = key.at(axis == 0 ? "H" : "W", 0, 1) +
                          key.at("padding", 2 * axis, 0, ',') +
                          key.at("padding", 2 * axis + 1, 0, ',');
    const double span = (key.at("kernel", axis, 1) - 1) * key.at("dilations", axis, 1) + 1;
    pixels *= std::floor((padded - span) / key.at("strides", axis, 1)) + 1;
  }
  return pixels;
}

Work unchecked_work_of(std::string_view text) {
  const KeyValues key(text);
  if (key.has("K") && key.has("M")) {
    return {key.product({"B", "B0", "B1", "B2", "M", "K", "N", "bs"}) * (key.has("gated") ? 2 : 1)};
  }
  if (op_of(text).ends_with("convolution")) {
    return {output_pixels(key) * key.product({"N", "C", "OC", "kernel"}) / key.product({"groups"})};
  }
  if (!key.has("N") && !key.has("input") && !key.has("D0")) return {};
  return {.bytes = key.bytes_per_element() * key.product({"input", "N", "C", "D", "H", "W", "D0",
                                                          "D1", "D2", "D3", "D4", "D5"})};
}

}  // namespace

Work work_of(std::string_view key) {
  const Work work = unchecked_work_of(key);
  constexpr double kMostWork = 1e30;
  const double amount = work.multiply_adds + work.bytes;
  return amount > 0 && amount < kMostWork ? work : Work();
}

}  // namespace qfuse::profile
