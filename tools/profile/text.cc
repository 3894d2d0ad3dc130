#include "tools/profile/text.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <charconv>

#include "tools/profile/read/event.h"

namespace qfuse::profile {
namespace {

std::string escape(std::string_view text, bool keep_utf8) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are control codes too.
    const bool c1_control =
        byte == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (byte < 0x20 || byte == 0x7f || (byte > 0x7f && !keep_utf8)) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (c1_control) {
      result += fmt::format("\\xc2\\x{:02x}", static_cast<unsigned char>(text[++i]));
    } else {
      result += text[i];
    }
  }
  return result;
}

template <typename Number>
std::optional<Number> parse(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool in_range = value >= 0 && value <= static_cast<Number>(kMaxNumber);
  if (error != std::errc{} || stop != text.data() + text.size() || !in_range) return std::nullopt;
  return value;
}

}  // namespace

std::string printable(std::string_view text) { return escape(text, false); }

std::string printable_path(std::string_view path) { return escape(path, true); }

std::string printable_name(std::string_view name) {
  // These start the blocks of Unicode that have marks of direction, and line separators.
  const bool steers = name.find("\xe2\x80") != name.npos || name.find("\xe2\x81") != name.npos;
  return escape(name, !steers && simdjson::validate_utf8(name));
}

std::string shorten(std::string_view text, std::size_t width) {
  if (text.size() <= width) return std::string(text);
  std::size_t end = width > 3 ? width - 3 : 0;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::optional<std::int64_t> parse_count(std::string_view text) { return parse<std::int64_t>(text); }

std::optional<double> parse_number(std::string_view text) { return parse<double>(text); }

std::string counted(std::int64_t count, std::string_view noun) {
  if (count == 1) return fmt::format("1 {}", noun);
  return fmt::format("{} {}{}", count, noun, noun.ends_with('s') ? "es" : "s");
}

std::string three_digits(double value, std::string_view unit) {
  int decimals = 0;
  if (value < 99.95) decimals = value < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f} {}", value, decimals, unit);
}

std::string format_time(double milliseconds) {
  if (milliseconds == 0) return "0 ms";
  if (milliseconds < 1) return three_digits(milliseconds * 1000, "us");
  if (milliseconds < 1000) return three_digits(milliseconds, "ms");
  return three_digits(milliseconds / 1000, "s");
}

std::string format_bytes(double bytes) {
  if (bytes < 1e3) return fmt::format("{:.0f} B", bytes);
  if (bytes < 1e6) return three_digits(bytes / 1e3, "kB");
  if (bytes < 1e9) return three_digits(bytes / 1e6, "MB");
  return three_digits(bytes / 1e9, "GB");
}

std::string format_percent(double fraction) { return fmt::format("{:.1f}%", fraction * 100); }

}  // namespace qfuse::profile
