#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse::profile {

/// Writes all but printable ASCII as \xNN, so that a log cannot steer the terminal.
std::string printable(std::string_view text);

/// As `printable`, but keeps the letters of other alphabets.
std::string printable_path(std::string_view path);

/// As `printable_path`, but the result is UTF-8, and cannot change the direction of writing.
std::string printable_name(std::string_view name);

/// Cuts UTF-8 text to `width` bytes, ending in "..." if anything was lost.
std::string shorten(std::string_view text, std::size_t width);

std::vector<std::string_view> split(std::string_view text, char separator);

/// The whole of `text` as a number from 0 to kMaxNumber.
std::optional<std::int64_t> parse_count(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// "1 key", "2 keys".
std::string counted(std::int64_t count, std::string_view noun);
std::string format_time(double milliseconds);
std::string format_bytes(double bytes);
std::string three_digits(double value, std::string_view unit);
std::string format_percent(double fraction);

}  // namespace qfuse::profile
