#pragma once

#include <cstdint>
#include <span>

#include "lib/tensor/checks.h"
#include "primitives/quantize/rows.h"

// What the ops share that quantize their output by its own ranges.

namespace qfuse::detail {

/// Checks the room for scales and zero points against two checked tensors.
void check_dynamic_results(const TensorArgument& input, const TensorArgument& output,
                           std::span<float> scales, std::span<std::int32_t> zero_points,
                           const DynamicOptions& options);

/// The quantization of an output that quantize_rows() has written. With Granularity::kPerTensor, it
/// also stores the one scale and zero point, which come from `found`.
Quantization dynamic_quantization(const TensorArgument& output, const FiniteRange& found,
                                  std::span<float> scales, std::span<std::int32_t> zero_points,
                                  const DynamicOptions& options);

}  // namespace qfuse::detail
