#include "tools/cases/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "tools/cases/limits.h"

namespace qfuse::cases {
namespace {

constexpr std::size_t kExcerptLength = 60;

std::string excerpt(std::string_view text, std::size_t length = kExcerptLength) {
  return std::string(text.substr(0, length)) + (text.size() > length ? "..." : "");
}

std::optional<double> non_finite(std::string_view word) {
  if (word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (word == "Infinity") return std::numeric_limits<double>::infinity();
  if (word == "-Infinity") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '+' || c == '.';
}

/// The name of a bare word that the JSON parser would refuse for not being finite.
std::optional<std::string_view> name_if_not_finite(std::string_view word) {
  if (non_finite(word)) return word;
  const bool may_overflow = word.size() > std::numeric_limits<double>::max_exponent10 ||
                            word.find_first_of("eE") != std::string_view::npos;
  if (!may_overflow) return std::nullopt;
  const std::string terminated(word);
  char* end = nullptr;
  const double value = std::strtod(terminated.c_str(), &end);
  if (*end != '\0' || !std::isinf(value)) return std::nullopt;
  return value > 0 ? "Infinity" : "-Infinity";
}

/// Quotes such words, so that one of them spoils at most its case. Lines stay where they are.
std::string quote_non_finite(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    std::size_t end = at + 1;
    std::optional<std::string_view> name;
    if (text[at] == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      ++end;
    } else if (is_word_character(text[at])) {
      while (end < text.size() && is_word_character(text[end])) ++end;
      name = name_if_not_finite(text.substr(at, end - at));
    }
    if (name) {
      result += json_string(*name);
    } else {
      result += text.substr(at, end - at);
    }
    at = end;
  }
  return result;
}

[[noreturn]] void fail_at(std::string_view text, std::size_t offset, std::string_view why) {
  const auto line = std::ranges::count(text.substr(0, offset), '\n') + 1;
  throw FileError(fmt::format("line {}: {}", line, why));
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(std::string_view text) : text_(text) {}

  Json take() { return std::move(root_); }

  bool null() override { return add({}); }
  bool boolean(bool value) override {
    return add({.kind = Json::Kind::kBool, .number = value ? 1.0 : 0.0});
  }
  bool number_integer(std::int64_t value) override { return number(static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) override { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return number(value); }
  bool string(std::string& value) override {
    const std::optional<double> special = non_finite(value);
    if (special && key_ != "name") return number(*special);
    return add({.kind = Json::Kind::kString, .text = value});
  }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    key_ = name;
    return true;
  }
  bool start_array(std::size_t /*size*/) override { return open(Json::Kind::kList); }
  bool start_object(std::size_t /*size*/) override { return open(Json::Kind::kObject); }
  bool end_array() override { return close(); }
  bool end_object() override {
    std::vector<Json>& members = open_.back().children;
    std::ranges::sort(members, {}, &Json::key);
    const auto twin = std::ranges::adjacent_find(members, {}, &Json::key);
    if (twin != members.end()) {
      throw FileError(fmt::format("an object has the key \"{}\" twice", excerpt(twin->key)));
    }
    return close();
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's own position would count the quotes that were added.
    const std::string_view what = error.what();
    const std::size_t reason = what.find("syntax error");
    fail_at(text_, position - 1,
            excerpt(what.substr(reason == std::string_view::npos ? 0 : reason), 200));
  }

 private:
  bool number(double value) {
    if (open_.empty() || open_.back().kind != Json::Kind::kList) {
      return add({.kind = Json::Kind::kNumber, .number = value});
    }
    open_.back().numbers.push_back(value);
    return true;
  }

  bool open(Json::Kind kind) {
    if (open_.size() == kMaxNesting) {
      throw FileError(fmt::format("nests deeper than the limit of {} levels", kMaxNesting));
    }
    open_.push_back({.kind = kind, .key = std::exchange(key_, {})});
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    key_ = std::move(value.key);
    return add(std::move(value));
  }

  bool add(Json value) {
    if (++values_ > kMaxValues) {
      throw FileError(
          fmt::format("has more than the limit of {} values, not counting the numbers "
                      "in lists",
                      kMaxValues));
    }
    value.key = std::exchange(key_, {});
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().children.push_back(std::move(value));
    }
    return true;
  }

  std::string_view text_;
  Json root_;
  std::vector<Json> open_;
  std::string key_;
  std::size_t values_ = 0;
};

}  // namespace

const Json* Json::find(std::string_view name) const {
  if (kind != Kind::kObject) return nullptr;
  const auto member = std::partition_point(children.begin(), children.end(),
                                           [&](const Json& child) { return child.key < name; });
  return member != children.end() && member->key == name ? &*member : nullptr;
}

std::string Json::describe() const {
  switch (kind) {
    case Kind::kNull:
      return "null";
    case Kind::kBool:
      return number != 0 ? "true" : "false";
    case Kind::kNumber:
      return fmt::format("{}", number);
    case Kind::kString:
      return fmt::format("\"{}\"", excerpt(text));
    case Kind::kList:
      if (children.empty()) return "a list of numbers";
      return "a list that holds " + children.front().describe();
    default:
      return "an object";
  }
}

Json parse_json(std::string_view text) {
  if (text.size() > kMaxFileBytes) {
    throw FileError(fmt::format("is larger than the limit of {} MiB", kMaxFileBytes >> 20));
  }
  // The parser would take this for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail_at(text, zero, "has a zero byte, expected UTF-8 text. Is the file UTF-16 or compressed?");
  }
  const std::string strict = quote_non_finite(text);
  TreeBuilder builder(strict);
  nlohmann::json::sax_parse(strict, &builder);
  return builder.take();
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                   nlohmann::json::error_handler_t::replace);
}

std::string json_number(float value) {
  if (std::isnan(value)) return "\"NaN\"";
  if (std::isinf(value)) return value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
  std::string text = fmt::format("{}", value);
  // Most readers parse a double and round that, which very rarely gives the neighbouring float.
  if (static_cast<float>(std::strtod(text.c_str(), nullptr)) != value) {
    text = fmt::format("{}", static_cast<double>(value));
  }
  // Without a point, -0 would be read as the integer 0.
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace qfuse::cases
