#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

// `name` is the file's, safe to print. `capacities` are those the user asked about; without any,
// each form shows powers of two.

/// A summary that fits a screen.
std::string render_text(const Report& report, std::string_view name,
                        const std::vector<std::int64_t>& capacities);

/// One object on one line.
std::string render_json(const Report& report, const std::vector<std::int64_t>& capacities);

/// A warm-up file with the keys that a trace looked up.
std::string render_warmup(const Report& report);

/// A page that needs no other file.
std::string render_html(const Report& report, std::string_view name,
                        const std::vector<std::int64_t>& capacities);

}  // namespace qfuse::profile
