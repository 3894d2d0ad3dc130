#pragma once

#include <string>
#include <vector>

#include "tools/bench/contender.h"

namespace qfuse::bench {

// The cases with weights: depthwise, matmul, convolution and cache.

[[nodiscard]] std::vector<std::string> product_variants(const Case& c);

[[nodiscard]] Contender product_contender(const Case& c, std::string variant, int threads);

}  // namespace qfuse::bench
