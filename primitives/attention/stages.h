#pragma once

#include <string_view>

#include "lib/context/context_state.h"
#include "primitives/attention/job.h"

namespace qfuse::detail {

/// Runs a checked job whose output is not empty. Returns the name of the kernel that it used.
std::string_view run_attention(ContextState& state, AttentionJob& job);

}  // namespace qfuse::detail
