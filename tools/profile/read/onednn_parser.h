#pragma once

#include <string_view>

#include "tools/profile/read/event.h"

namespace qfuse::profile {

/// Parses a line of ONEDNN_VERBOSE output, whatever stands before it on the line. The event's key
/// is the line's fields from the engine to the problem.
Parsed parse_onednn_line(std::string_view line, Event& event);

}  // namespace qfuse::profile
