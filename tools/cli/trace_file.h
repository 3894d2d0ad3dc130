#pragma once

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include "qfuse/context.h"

// The library appends to a trace, and never fails a call over one. A tool that was asked for a
// trace starts it afresh, and says if it could not be written.

namespace qfuse::cli {

inline void start_trace(const std::string& path) {
  if (!path.empty() && !std::ofstream(path)) {
    throw std::system_error(errno, std::generic_category(), "cannot write the trace " + path);
  }
}

inline void finish_trace(const std::string& path, const Context& context) {
  if (!path.empty() && context.cache_stats().lost_events > 0) {
    throw std::runtime_error("could not write all of the trace " + path);
  }
}

}  // namespace qfuse::cli
