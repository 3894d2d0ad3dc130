#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "tools/profile/event.h"

namespace qfuse::profile {

/// Parses the lines of a qfuse trace.
class TraceParser {
 public:
  /// Throws InputError on the header of a later version of the format.
  Parsed parse(std::string_view line, Event& event);

 private:
  std::deque<std::string> unescaped_;  // Backs the event's views when the line cannot.
};

}  // namespace qfuse::profile
