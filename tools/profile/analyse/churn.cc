#include "tools/profile/analyse/churn.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

// Fewer values than this are usually a model's different layers.
constexpr std::size_t kMinValues = 4;
constexpr std::size_t kMaxAxes = 12;
constexpr std::int64_t kUsualMultiple = 16;

using Value = std::pair<std::int64_t, std::int64_t>;

/// What may vary within a group: one word of a key, or the two words of an image's size.
struct Axis {
  std::size_t word;
  std::size_t length;
};

std::string_view name_of(std::string_view word) { return word.substr(0, word.find('=')); }

std::optional<std::int64_t> dimension_value(std::string_view word) {
  const std::size_t equals = word.find('=');
  if (equals == std::string_view::npos || word[0] < 'A' || word[0] > 'Z') return std::nullopt;
  return parse_count(word.substr(equals + 1));
}

class ParsedKey {
 public:
  explicit ParsedKey(std::string_view key) : words_(split(key, ' ')) {
    for (std::size_t i = 1; i < words_.size() && axes_.size() < kMaxAxes; ++i) {
      if (!dimension_value(words_[i])) continue;
      axes_.push_back({i, 1});
      if (name_of(words_[i]) == "W" && name_of(words_[i - 1]) == "H") axes_.push_back({i - 1, 2});
    }
  }

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }

  [[nodiscard]] Value value(Axis axis) const {
    return {dimension_value(words_[axis.word]).value_or(0),
            axis.length == 2 ? dimension_value(words_[axis.word + 1]).value_or(0) : 0};
  }

  [[nodiscard]] std::string name(Axis axis) const {
    return axis.length == 2 ? "HxW" : std::string(name_of(words_[axis.word]));
  }

  /// The key with "*" for the axis's value.
  [[nodiscard]] std::string pattern(Axis axis) const {
    std::string text(words_[0]);
    for (std::size_t i = 1; i < words_.size(); ++i) {
      text += ' ';
      text += covers(axis, i) ? name_of(words_[i]) : words_[i];
      if (covers(axis, i)) text += "=*";
    }
    return text;
  }

  /// The op and its other dimensions.
  [[nodiscard]] std::string subject(Axis axis) const {
    std::string text(words_[0]);
    for (std::size_t i = 1; i < words_.size(); ++i) {
      if (!covers(axis, i) && dimension_value(words_[i])) text += fmt::format(" {}", words_[i]);
    }
    return text;
  }

 private:
  static bool covers(Axis axis, std::size_t word) {
    return word >= axis.word && word < axis.word + axis.length;
  }

  std::vector<std::string_view> words_;
  std::vector<Axis> axes_;
};

/// A key as a candidate for one group. Patterns are hashed, since their text for every axis of
/// every key would take many times the memory of the keys.
struct Member {
  std::size_t pattern_hash;
  std::uint32_t key;
  std::uint16_t axis;
  std::uint16_t axis_length;
};

std::int64_t count_rounded(std::vector<Value> values, std::int64_t multiple) {
  for (auto& [first, second] : values) {
    first = (first + multiple - 1) / multiple;
    second = (second + multiple - 1) / multiple;
  }
  std::sort(values.begin(), values.end());
  return std::unique(values.begin(), values.end()) - values.begin();
}

/// Tries 16, then larger powers of two until half of the values are gone. It stays below half of
/// the largest value, since rounding pads the work.
void suggest_rounding(const std::vector<Value>& values, Churn& churn) {
  std::int64_t largest = 0;
  for (const auto& [first, second] : values) largest = std::max({largest, first, second});
  const auto limit = std::max<std::int64_t>(
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(largest / 2))), 2);
  churn.values_after_rounding = churn.values;
  for (std::int64_t multiple = std::min(kUsualMultiple, limit);
       multiple <= limit && churn.values_after_rounding * 2 > churn.values; multiple *= 2) {
    if (const std::int64_t left = count_rounded(values, multiple);
        left < churn.values_after_rounding) {
      churn.multiple = multiple;
      churn.values_after_rounding = left;
    }
  }
}

std::optional<Churn> claim_group(std::span<const Member> members, const std::vector<KeyStats>& keys,
                                 std::vector<bool>& claimed) {
  Churn churn;
  std::vector<Value> values;
  for (const Member& member : members) {
    if (claimed[member.key]) continue;
    const ParsedKey key(keys[member.key].key);
    values.push_back(key.value(key.axes()[member.axis]));
    churn.misses += keys[member.key].misses;
  }
  churn.values = count_rounded(values, 1);
  if (churn.values < std::int64_t{kMinValues}) return std::nullopt;

  for (const Member& member : members) claimed[member.key] = true;
  const ParsedKey key(keys[members[0].key].key);
  const Axis axis = key.axes()[members[0].axis];
  churn.pattern = key.pattern(axis);
  churn.subject = key.subject(axis);
  churn.dimension = key.name(axis);
  suggest_rounding(values, churn);
  return churn;
}

}  // namespace

std::vector<Churn> find_churn(const std::vector<KeyStats>& keys) {
  std::vector<Member> members;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    if (!keys[i].cacheable) continue;
    const ParsedKey key(keys[i].key);
    for (std::size_t axis = 0; axis < key.axes().size(); ++axis) {
      members.push_back({std::hash<std::string>{}(key.pattern(key.axes()[axis])), i,
                         static_cast<std::uint16_t>(axis),
                         static_cast<std::uint16_t>(key.axes()[axis].length)});
    }
  }
  std::sort(members.begin(), members.end(), [](const Member& a, const Member& b) {
    return std::tie(a.pattern_hash, a.key) < std::tie(b.pattern_hash, b.key);
  });

  std::vector<std::span<const Member>> groups;
  for (std::size_t start = 0, end = 0; start < members.size(); start = end) {
    while (end < members.size() && members[end].pattern_hash == members[start].pattern_hash) ++end;
    if (end - start >= kMinValues) groups.emplace_back(&members[start], end - start);
  }
  // The largest groups choose first; between equals, one dimension explains more than two.
  std::sort(groups.begin(), groups.end(), [](const auto& a, const auto& b) {
    return std::tuple(b.size(), a[0].axis_length, a[0].axis, a[0].key) <
           std::tuple(a.size(), b[0].axis_length, b[0].axis, b[0].key);
  });

  std::vector<Churn> found;
  std::vector<bool> claimed(keys.size());
  for (const std::span<const Member> group : groups) {
    if (std::optional<Churn> churn = claim_group(group, keys, claimed)) {
      found.push_back(std::move(*churn));
    }
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const Churn& a, const Churn& b) { return a.misses.ms > b.misses.ms; });
  return found;
}

}  // namespace qfuse::profile
