#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/profile/read/byte_source.h"
#include "tools/profile/read/input_limits.h"

namespace qfuse::profile {

/// Cuts text into lines at LF or CR, in a buffer of fixed size.
class LineReader {
 public:
  LineReader(ByteSource text, const Limits& limits);

  /// The next line that is neither empty nor too long. It lasts until the next call.
  std::optional<std::string_view> next();

  /// The number of the line last returned, from 1, counting by LF.
  [[nodiscard]] std::int64_t line_number() const { return line_number_; }
  [[nodiscard]] std::int64_t long_lines() const { return long_lines_; }

 private:
  std::size_t find_line_end();
  void refill();

  ByteSource text_;
  Limits limits_;
  std::vector<char> buffer_;
  std::string_view unread_;
  std::size_t known_without_lf_ = 0;  // Spares a CR-only file a search of the buffer per line.
  std::size_t dropped_bytes_ = 0;     // Of the current line.
  bool at_end_ = false;
  std::int64_t line_feeds_ = 0;
  std::int64_t line_number_ = 0;
  std::int64_t long_lines_ = 0;
};

}  // namespace qfuse::profile
