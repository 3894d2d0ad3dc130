#pragma once

#include <memory>

#include "lib/cache/packed_weights.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// Panels of the weights, repeated for each pixel of a fold.
std::shared_ptr<const WeightLayout> fold_layout(const Problem& problem);

/// `[output, run, tap]`, with zeros after each run up to a whole NarrowBlocking::kRunStep.
std::shared_ptr<const WeightLayout> run_layout(const Problem& problem);

}  // namespace qfuse::detail
