#pragma once

#include <memory>

#include "lib/store/weight_archive.h"
#include "qfuse/transposed_convolution.h"

namespace qfuse::detail {

/// `op` is one of the archive's.
std::shared_ptr<const TransposedConvolutionState> load_transposed(const Context& context,
                                                                  const WeightArchive& archive,
                                                                  const SavedOp& op);

const SavableOp& as_savable(const TransposedConvolutionState& op);

}  // namespace qfuse::detail
