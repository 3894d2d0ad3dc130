#pragma once

#include <memory>

#include "primitives/product/drivers/onednn/bands.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// Generates the plan's code.
std::shared_ptr<Kernel> make_onednn_kernel(const ContextState& context, const Problem& problem,
                                           const DnnlPlan& plan);

}  // namespace qfuse::detail
