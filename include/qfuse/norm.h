#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/quantize.h"
#include "qfuse/tensor.h"

namespace qfuse {

// A norm works on each row (the last axis) of `x = input + residual + input_bias`, in float32.
// Each tensor is float32, bfloat16 or float16, or else uint8 or int8 quantized per tensor. Rows may
// have gaps. An output may be the buffer of the input or the residual, if their elements are of one
// size. An 8-bit output is `saturate(round(y * (1 / scale)) + zero_point)`, with ties to even.

struct NormOptions {
  /// Each is `[row length]`. Without them the weight is 1 and the biases are 0.
  std::optional<ConstTensorView> weight{};
  std::optional<ConstTensorView> bias{};
  float epsilon = 1e-5F;

  /// It has the input's shape.
  std::optional<ConstTensorView> residual{};
  std::optional<ConstTensorView> input_bias{};
  /// Receives `x`, which is the next residual of a model that normalizes before each block.
  std::optional<TensorView> sum{};

  /// Quantizes an 8-bit output by its own ranges, whatever its view says. This, `scales` and
  /// `zero_points` are as in quantize_dynamic().
  std::optional<DynamicOptions> dynamic{};
  std::span<float> scales{};
  std::span<std::int32_t> zero_points{};
  /// Also receives the result, as the next residual of a model that normalizes after each block.
  std::optional<TensorView> copy{};
};

/// `y = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias`. It returns the output's
/// quantization, with which any number of matmuls can read it. Where `dynamic` has found no finite
/// range, the scale is NaN.
QFUSE_API Quantization layer_norm(const Context& context, const ConstTensorView& input,
                                  const TensorView& output, const NormOptions& options = {});

/// The same for `y = x / sqrt(mean(x * x) + epsilon) * weight + bias`.
QFUSE_API Quantization rms_norm(const Context& context, const ConstTensorView& input,
                                const TensorView& output, const NormOptions& options = {});

}  // namespace qfuse
