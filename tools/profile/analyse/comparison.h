#pragma once

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

/// Compares the time of a call, key by key. Keys match whatever their route and thread count.
Comparison compare(const Report& run, const Report& baseline, std::string baseline_name);

}  // namespace qfuse::profile
