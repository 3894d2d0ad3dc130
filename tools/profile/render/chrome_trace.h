#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>

#include "tools/profile/read/event.h"
#include "tools/profile/render/tracks.h"

namespace qfuse::profile {

/// Writes events in Chrome's trace format as they are read, with a track for each thread, and
/// further ones for what overlaps.
class ChromeTrace {
 public:
  explicit ChromeTrace(std::ostream& out);

  /// Throws InputError for totals, which have no times.
  void add(Source source, const Event& event);
  void finish();

 private:
  struct Clock {
    std::int64_t process = 0;
    double start_us = 0;
  };

  std::ostream& out_;
  std::map<std::string, Clock, std::less<>> clocks_;
  Tracks tracks_;
  std::optional<double> origin_us_;
  std::int64_t processes_ = 0;
  /// Where the next event of a log without timestamps goes.
  double end_us_ = 0;
  const char* separator_ = "";
};

}  // namespace qfuse::profile
