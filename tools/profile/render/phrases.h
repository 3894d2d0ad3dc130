#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

// Wording that the summary and the page share.

/// Joins texts, each of which comes with the time that it is about.
std::string costliest_first(std::vector<std::pair<double, std::string>> parts);

/// "oneDNN log, 90 keys, 3 lines skipped"
std::string describe_source(const Report& report);
/// "66 first use, 12 evicted earlier"
std::string describe_misses(const Report& report);
/// "60 runs, 190 ms, 91.2% of all time"
std::string describe_share(const Report& report, const Tally& tally, std::string_view noun);
std::string describe_memory(const Memory& memory);
std::string describe_recommendation(const Report& report);
/// "85.2 GMAC/s", "9.10 GB/s", or nothing.
std::string describe_rate(const HotSpot& spot);
std::string describe_comparison(const Report& report, const Comparison& baseline);
/// "rounding M up to a multiple of 16 leaves 14 keys", or nothing.
std::string describe_rounding(const Churn& churn);

}  // namespace qfuse::profile
