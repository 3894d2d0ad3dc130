#pragma once

#include <optional>
#include <string>

#include "tools/cases/case_file.h"
#include "tools/cases/runner.h"

namespace qfuse::cases {

/// Whether the case has "outputs" or "error".
bool has_expectation(const Case& test_case);

/// The first way in which `result` differs from what the case expects, if any. A case without an
/// expectation only has to run.
std::optional<std::string> find_mismatch(const Case& test_case, const Result& result);

}  // namespace qfuse::cases
