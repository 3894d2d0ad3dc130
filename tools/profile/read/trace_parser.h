#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "tools/profile/read/event.h"
#include "tools/profile/read/trace_migration.h"

namespace qfuse::profile {

/// Parses the lines of a qfuse trace.
class TraceParser {
 public:
  TraceParser();
  ~TraceParser();

  /// Throws InputError on the header of a later version of the format.
  Parsed parse(std::string_view line, Event& event);
  /// What follows from the trace as a whole. Their views last as long as the parser.
  [[nodiscard]] std::vector<Event> closing_events() const { return migration_.closing_events(); }

 private:
  class Json;

  Parsed parse_object(std::string_view text, Event& event);

  std::unique_ptr<Json> json_;  // Backs the event's views.
  TraceMigration migration_;
};

}  // namespace qfuse::profile
