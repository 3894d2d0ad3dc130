#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

// What tuning files and warm-up files share.

namespace qfuse::detail {

/// An option's value, or if that is empty the environment variable's.
inline std::string option_or_variable(const std::string& option, const char* name) {
  const char* variable = std::getenv(name);
  return option.empty() && variable != nullptr ? variable : option;
}

struct TextFile {
  explicit TextFile(const std::string& path) {
    constexpr std::uintmax_t kLargestFile = 16 << 20;
    // This also refuses a pipe, whose reading might never end.
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(path, error);
    is_too_large = !error && bytes > kLargestFile;
    if (error) {
      failure = error.message();
    } else if (is_too_large) {
      failure = fmt::format("it has {} bytes, the limit is {}", bytes, kLargestFile);
    } else {
      text.resize(bytes);
      if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)))
        failure = "it could not be read";
    }
  }

  std::string text;
  /// Empty if it was read.
  std::string failure;
  bool is_too_large;
};

/// Removes the text up to `separator` from `text`, and returns it without blanks around it.
inline std::string_view take(std::string_view& text, char separator) {
  constexpr std::string_view kBlanks = " \t\r";
  std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  part.remove_prefix(std::min(part.find_first_not_of(kBlanks), part.size()));
  return part.substr(0, part.find_last_not_of(kBlanks) + 1);
}

/// Hands out the lines that are neither blank nor comments.
struct Lines {
  explicit Lines(std::string_view text) : rest(text) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  }

  std::string_view next() {
    while (!rest.empty()) {
      ++number;
      const std::string_view line = take(rest, '\n');
      if (!line.empty() && !line.starts_with('#')) return line;
    }
    return {};
  }

  std::string_view rest;
  int number = 0;
};

/// For a report, which may be printed, of a file that may hold anything.
inline std::string in_quotes(std::string_view text) {
  std::string shown(text.substr(0, 80));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return '"' + shown + '"';
}

}  // namespace qfuse::detail
