#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lib/store/key_words.h"
#include "lib/support/integers.h"
#include "qfuse/activation.h"
#include "qfuse/limits.h"

// The kinds of field that a key's words stand for. Each refers to its value, and has three methods.
// `text()` is empty if the word is left out. `read(text)` undoes that, and tells whether the text
// was valid. `mixed_into(hash)` adds the value to a hash.

namespace qfuse::detail {

template <typename Number>
bool read_whole(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

inline constexpr std::int64_t kAlways = -1;

/// As "3x3".
template <typename T, std::size_t kCount>
struct Numbers {
  [[nodiscard]] std::string text() const {
    if (std::ranges::all_of(values, [&](const T* value) { return std::cmp_equal(*value, usual); }))
      return {};
    std::string all;
    for (const T* value : values) all += fmt::format("{}{}", *value, separator);
    all.pop_back();
    return all;
  }
  [[nodiscard]] bool read(std::string_view text) const {
    if (text.empty()) return usual != kAlways;
    const auto read_next = [&](T* value) {
      return read_whole(take(text, separator), *value) && std::cmp_greater_equal(*value, 0) &&
             std::cmp_less_equal(*value, limits::kMaxElements);
    };
    return std::ranges::all_of(values, read_next) && text.empty();
  }
  [[nodiscard]] std::uint64_t mixed_into(std::uint64_t hash) const {
    for (const T* value : values) hash = mix_into_hash(hash, *value);
    return hash;
  }

  std::array<T*, kCount> values;
  /// The word is left out if all have this value, which must be the one that they start with.
  std::int64_t usual = kAlways;
  char separator = 'x';
};
template <typename T, std::size_t kCount, typename... Rest>
Numbers(std::array<T*, kCount>, Rest...) -> Numbers<T, kCount>;

/// An enum, or any number that has a name for each value.
template <typename T, std::size_t kCount>
struct OneOf {
  [[nodiscard]] std::string text() const { return names.at(static_cast<std::size_t>(value)); }
  [[nodiscard]] bool read(std::string_view text) const {
    const auto found = std::find(names.begin(), names.end(), text);
    if (found != names.end()) value = static_cast<T>(found - names.begin());
    return found != names.end();
  }
  [[nodiscard]] std::uint64_t mixed_into(std::uint64_t hash) const {
    return mix_into_hash(hash, static_cast<std::int64_t>(value));
  }

  T& value;
  std::array<const char*, kCount> names;
};
template <typename T, std::size_t kCount>
OneOf(T&, std::array<const char*, kCount>) -> OneOf<T, kCount>;

inline OneOf<bool, 2> flag(bool& value, const char* if_set) { return {value, {"", if_set}}; }

/// A position in a list plus 1, or 0 for none.
struct PositionField {
  [[nodiscard]] std::string text() const { return std::string(value == 0 ? "" : names[value - 1]); }
  [[nodiscard]] bool read(std::string_view text) const {
    const auto found = std::ranges::find(names, text);
    if (found != names.end()) value = static_cast<std::uint8_t>(found - names.begin() + 1);
    return text.empty() || found != names.end();
  }
  [[nodiscard]] std::uint64_t mixed_into(std::uint64_t hash) const {
    return mix_into_hash(hash, value);
  }

  std::uint8_t& value;
  std::span<const std::string_view> names;
};

/// 0 for rows without gaps, and -1 for any gaps.
struct StrideField {
  [[nodiscard]] std::string text() const { return value < 0 ? "any" : as_number().text(); }
  [[nodiscard]] bool read(std::string_view text) const {
    if (text == "any") value = -1;
    return text == "any" || as_number().read(text);
  }
  [[nodiscard]] std::uint64_t mixed_into(std::uint64_t hash) const {
    return mix_into_hash(hash, value);
  }
  [[nodiscard]] Numbers<std::int64_t, 1> as_number() const { return {{&value}, 0}; }

  std::int64_t& value;
};

/// With the bits of its bounds, which must start as those of Activation::none().
struct ActivationField {
  [[nodiscard]] std::string text() const {
    const Activation value{kind, std::bit_cast<float>(low), std::bit_cast<float>(high)};
    if (value == Activation::relu()) return "relu";
    if (kind != Activation::Kind::kClip || value == Activation::none()) return as_kind().text();
    return fmt::format("clip({},{})", value.low, value.high);
  }
  [[nodiscard]] bool read(std::string_view text) const {
    if (text == "relu") text = "clip(0,inf)";
    if (!text.starts_with("clip(")) return as_kind().read(text);
    take(text, '(');
    Activation clip;
    const bool is_valid = read_whole(take(text, ','), clip.low) && text.ends_with(')') &&
                          read_whole(text.substr(0, text.size() - 1), clip.high);
    low = std::bit_cast<std::uint32_t>(clip.low);
    high = std::bit_cast<std::uint32_t>(clip.high);
    return is_valid;
  }
  [[nodiscard]] std::uint64_t mixed_into(std::uint64_t hash) const {
    return mix_into_hash(mix_into_hash(as_kind().mixed_into(hash), low), high);
  }
  [[nodiscard]] OneOf<Activation::Kind, 7> as_kind() const {
    return {kind, {"", "gelu", "hard_swish", "silu", "gelu_tanh", "sigmoid", "tanh"}};
  }

  Activation::Kind& kind;
  std::uint32_t& low;
  std::uint32_t& high;
};

}  // namespace qfuse::detail
