#pragma once

#include <string>

#include "tools/bench/contender.h"

namespace qfuse::bench {

// The matmul whose weights come with each call, as in attention.

[[nodiscard]] CaseData one_call_data(const Case& c);

[[nodiscard]] Contender one_call_contender(const Case& c, const std::string& variant, int threads);

}  // namespace qfuse::bench
