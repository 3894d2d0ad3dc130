#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "lib/support/text_file.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Reads the `name=value` words of a cache key. What is garbled reads as anything, so a caller must
/// check that what it has read is valid, and is described by the same text.
class KeyWords {
 public:
  explicit KeyWords(std::string_view key) : key_(key) {}

  [[nodiscard]] std::string_view op() const { return key_.substr(0, key_.find(' ')); }
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }

  [[nodiscard]] std::string_view text(std::string_view name) const {
    for (std::string_view rest = key_; !rest.empty();) {
      std::string_view value = take(rest, ' ');
      if (take(value, '=') == name) return value;
    }
    return {};
  }

  /// Each is `absent` if the word is.
  template <std::size_t kCount>
  [[nodiscard]] std::array<std::int64_t, kCount> numbers(std::string_view name, char separator,
                                                         std::int64_t absent = 0) const {
    std::array<std::int64_t, kCount> values;
    std::string_view rest = text(name);
    for (std::int64_t& value : values) value = number_in(take(rest, separator), absent);
    return values;
  }

  [[nodiscard]] std::int64_t number(std::string_view name, std::int64_t absent = 0) const {
    return number_in(text(name), absent);
  }

  [[nodiscard]] DataType type(std::string_view name) const {
    using enum DataType;
    for (const DataType type : {kInt8, kInt32, kFloat32, kBFloat16, kFloat16}) {
      if (text(name) == to_string(type)) return type;
    }
    return kUInt8;
  }

  template <typename Number>
  static Number number_in(std::string_view digits, Number otherwise) {
    std::from_chars(digits.data(), digits.data() + digits.size(), otherwise);
    return otherwise;
  }

 private:
  std::string_view key_;
};

}  // namespace qfuse::detail
