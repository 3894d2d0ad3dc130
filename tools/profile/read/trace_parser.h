#pragma once

#include <memory>
#include <string_view>

#include "tools/profile/read/event.h"

namespace qfuse::profile {

/// Parses the lines of a qfuse trace.
class TraceParser {
 public:
  TraceParser();
  ~TraceParser();

  /// Throws InputError on the header of a later version of the format.
  Parsed parse(std::string_view line, Event& event);

 private:
  class Json;

  Parsed parse_object(std::string_view text, Event& event);

  std::unique_ptr<Json> json_;  // Backs the event's views.
};

}  // namespace qfuse::profile
