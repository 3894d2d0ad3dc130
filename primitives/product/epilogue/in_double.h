#pragma once

#include <cstdint>

#include "lib/support/function_ref.h"
#include "primitives/product/epilogue/scaling.h"

namespace qfuse::detail {

/// The epilogue as a scalar loop in double precision, for scales or sums that the vector ones
/// cannot hold. `sum_at` takes an index into the dense output. The input may have a scale per row.
void finish_in_double(const Activation& activation, const ChannelTerms& terms,
                      const Operands& operands, FunctionRef<std::int64_t(std::int64_t)> sum_at);

}  // namespace qfuse::detail
