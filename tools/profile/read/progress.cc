#include "tools/profile/read/progress.h"

#include <ostream>
#include <string_view>

#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress(std::ostream& terminal, std::uintmax_t total_bytes,
                   std::chrono::milliseconds interval)
    : terminal_(terminal),
      total_bytes_(static_cast<double>(total_bytes)),
      interval_(interval),
      due_(std::chrono::steady_clock::now() + interval) {}

Progress::~Progress() {
  if (shown_) terminal_ << kEraseLine << std::flush;
}

void Progress::advance(std::size_t bytes) {
  read_bytes_ += static_cast<double>(bytes);
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  due_ = now + interval_;
  shown_ = true;
  terminal_ << kEraseLine << "Read " << format_bytes(read_bytes_);
  if (total_bytes_ >= read_bytes_ && total_bytes_ > 0) {
    terminal_ << " of " << format_bytes(total_bytes_) << " ("
              << format_percent(read_bytes_ / total_bytes_) << ')';
  }
  terminal_ << std::flush;
}

}  // namespace qfuse::profile
