#pragma once

#include <cstdint>

#include "qfuse/tensor.h"

// The float32 steps between quantized ops. They are here so that a tensor can keep its layout.

namespace qfuse::ort {

inline constexpr std::int64_t kRealsPerTask = 8 << 10;

/// `a` and `b` broadcast to the output's shape. The output may be an input of that shape.
void add_reals(const ConstTensorView& a, const ConstTensorView& b, const TensorView& output);

/// `min(max(x < 0 ? x * slope : x, low), high)`. NaN stays NaN.
struct Ramp {
  float slope;
  float low;
  float high;
};
void apply_ramp(const Ramp& ramp, const ConstTensorView& input, const TensorView& output);

}  // namespace qfuse::ort
