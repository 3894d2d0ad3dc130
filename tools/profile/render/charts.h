#pragma once

#include <string>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

// Inline SVG for the page. It holds numbers only, and takes its colours from the page's styles.

std::string miss_curve_chart(const Report& report);
std::string timeline_chart(const Report& report);

}  // namespace qfuse::profile
