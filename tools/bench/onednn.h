#pragma once

#include "tools/bench/contender.h"
#include "tools/bench/product_data.h"

namespace qfuse::bench {

/// One oneDNN primitive as an expert would hold it: weights packed, everything fused, scratchpad
/// and arguments made once. Without VNNI it saturates on full-range weights.
[[nodiscard]] Contender onednn_contender(const ProductData& data, int threads);

/// Empties oneDNN's own cache, so that the next primitive is generated anew.
void forget_onednn_primitives();

}  // namespace qfuse::bench
