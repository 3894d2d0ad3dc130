#pragma once

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/window.h"

namespace qfuse {

struct PoolOptions {
  Size2D window{};
  Size2D strides{};
  /// Each side must be smaller than the window, so that every window holds a pixel.
  Padding padding{};
  /// For the average: count padding as real zeros instead of skipping it.
  bool count_padding = false;
  /// Round the output's size up, as ONNX and PyTorch can: a last window may hang over the padding,
  /// if it starts before the image ends. What hangs over never counts in an average.
  bool ceil_mode = false;
};

/// The shape that max_pool() and average_pool() give for an NHWC input.
[[nodiscard]] QFUSE_API Shape pool_output_shape(const Shape& input, const PoolOptions& options);

/// The greatest code in each window of a uint8 or int8 image. The output has the input's type, and
/// the input's quantization whatever its view says.
QFUSE_API void max_pool(const Context& context, const ConstTensorView& input,
                        const TensorView& output, const PoolOptions& options);

/// The mean real value of each window, as `saturate(round(mean / scale + zero_point))` with ties to
/// even. Input and output are each uint8 or int8, quantized per tensor.
QFUSE_API void average_pool(const Context& context, const ConstTensorView& input,
                            const TensorView& output, const PoolOptions& options);

/// average_pool() over the whole image. The output is `[N, 1, 1, C]` or `[N, C]`.
QFUSE_API void global_average_pool(const Context& context, const ConstTensorView& input,
                                   const TensorView& output);

}  // namespace qfuse
