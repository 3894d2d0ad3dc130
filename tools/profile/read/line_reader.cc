#include "tools/profile/read/line_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tools/profile/read/event.h"

namespace qfuse::profile {
namespace {

// Small enough that a block is parsed while it is still in the CPU's cache.
constexpr std::size_t kReadBytes = std::size_t{128} << 10;

}  // namespace

LineReader::LineReader(ByteSource text, const Limits& limits)
    : text_(std::move(text)), limits_(limits), buffer_(limits.line_bytes + kReadBytes) {}

std::optional<std::string_view> LineReader::next() {
  while (true) {
    const std::size_t length = find_line_end();
    if (length == unread_.size() && !at_end_) {
      refill();
      continue;
    }
    if (unread_.empty() && dropped_bytes_ == 0) return std::nullopt;

    const std::string_view line = unread_.substr(0, length);
    line_number_ = line_feeds_ + 1;
    if (unread_.substr(length).starts_with('\n')) ++line_feeds_;
    const std::size_t used = std::min(length + 1, unread_.size());
    unread_.remove_prefix(used);
    known_without_lf_ -= std::min(used, known_without_lf_);

    if (std::exchange(dropped_bytes_, 0) + length > limits_.line_bytes) {
      ++long_lines_;
    } else if (!line.empty()) {
      return line;
    }
  }
}

std::size_t LineReader::find_line_end() {
  known_without_lf_ = std::min(unread_.find('\n', known_without_lf_), unread_.size());
  return std::min(unread_.substr(0, known_without_lf_).find('\r'), known_without_lf_);
}

void LineReader::refill() {
  if (unread_.size() > limits_.line_bytes) {
    dropped_bytes_ += unread_.size();
    unread_ = {};
    known_without_lf_ = 0;
    if (dropped_bytes_ > limits_.unbroken_bytes) {
      throw InputError(fmt::format("line {} runs on for more than {} bytes, so this is not a log",
                                   line_feeds_ + 1, limits_.unbroken_bytes));
    }
  }
  const std::size_t kept = unread_.size();
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  const std::size_t added = text_({buffer_.data() + kept, kReadBytes});
  unread_ = {buffer_.data(), kept + added};
  at_end_ = added == 0;
}

}  // namespace qfuse::profile
