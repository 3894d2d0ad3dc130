#pragma once

#include <string_view>

#include "tools/profile/read/event.h"

namespace qfuse::test {

/// Requires of a parsed event what the analysis relies on.
void check_event(const profile::Event& event);

/// Profiles `file`. Unless that is refused, the report must add up and be safe to show.
void check_profile(std::string_view file);

}  // namespace qfuse::test
