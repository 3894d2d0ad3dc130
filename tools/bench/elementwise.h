#pragma once

#include <string>

#include "tools/bench/contender.h"

namespace qfuse::bench {

// The cases without weights.

[[nodiscard]] CaseData elementwise_data(const Case& c);

/// The variant `memcpy` copies as many bytes as the op's largest tensor has, in equal parts on the
/// same number of threads.
[[nodiscard]] Contender elementwise_contender(const Case& c, const std::string& variant,
                                              int threads);

}  // namespace qfuse::bench
