#pragma once

#include "primitives/product/call.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/matmul.h"

// Checks and copies the constant weights of each kind of MatMul.

namespace qfuse::detail {

PlainWeights copy_weights(const Names& names, const ConstTensorView& weights,
                          const MatMulOptions& options);
PlainWeights copy_weights(const BlockWeights& weights, const MatMulOptions& options);

/// Each column of the gate goes before its partner, so that any kernel gives their sums together.
PlainWeights copy_gated_weights(const ConstTensorView& gate, const ConstTensorView& weights,
                                const MatMulOptions& options);
PlainWeights copy_gated_weights(const BlockWeights& gate, const BlockWeights& weights,
                                const MatMulOptions& options);

/// Refuses an unknown granularity, and a gate's bias for an op that has no gate.
void check_options(const MatMulOptions& options, bool is_gated = false);

}  // namespace qfuse::detail
