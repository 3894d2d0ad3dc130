#pragma once

#include <functional>
#include <string_view>

#include "tools/profile/analyse/report.h"
#include "tools/profile/read/byte_source.h"
#include "tools/profile/read/input_limits.h"

namespace qfuse::profile {

/// Sees each event of the file, in order.
using Listener = std::function<void(Source, const Event&)>;

/// Reads a qfuse trace or a oneDNN verbose log. Throws InputError if it has no events, cannot be
/// read, or passes a limit.
Report profile(ByteSource bytes, const Limits& limits = {}, const Listener& listener = {});

/// The same for a file's contents in memory.
Report profile_memory(std::string_view bytes, const Limits& limits = {});

}  // namespace qfuse::profile
