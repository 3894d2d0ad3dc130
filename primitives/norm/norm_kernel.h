#pragma once

#include "primitives/elementwise/float_rows.h"

namespace qfuse::detail {

/// The vectors may be null.
struct NormParameters {
  bool subtracts_mean = true;
  float epsilon = 0;
  const float* input_bias = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
};

/// `sum = input + residual + input_bias`. In both functions a result may replace an operand.
void add_norm_inputs(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                     FloatsIn residual, FloatsOut sum);
void normalize_rows(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                    FloatsOut output);

}  // namespace qfuse::detail
