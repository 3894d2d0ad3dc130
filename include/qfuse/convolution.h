#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "qfuse/activation.h"
#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/plan.h"
#include "qfuse/tensor.h"
#include "qfuse/window.h"

namespace qfuse {

/// The order of a filter's axes: height, width, input channels of one group, output channels.
enum class FilterLayout : std::uint8_t {
  kHWIO,  ///< TensorFlow
  kOIHW,  ///< ONNX and PyTorch
  kOHWI,  ///< LiteRT
};

struct ConvolutionOptions {
  /// One value per output channel: float32 in real units, or int32 in accumulator units.
  std::optional<ConstTensorView> bias{};
  Activation activation{};
  Size2D strides{};
  Size2D dilations{};
  Padding padding{};
  /// For a depthwise convolution, the number of input channels.
  std::int64_t groups = 1;
  FilterLayout layout = FilterLayout::kHWIO;
  /// A promise that the input's and the output's zero points are 0 in every call. It saves
  /// oneDNN's kernels some work.
  bool symmetric = false;
  /// The op's name in traces and weight files.
  std::string_view name{};
};

namespace detail {
class ConvolutionState;
}

/// A 2-D convolution of NHWC images, ordinary, grouped or depthwise, with constant weights:
///
///     sum    = sum over the window of (input - zero point) * (weights - zero point)  (exact)
///     real   = activation(sum * input scale * weight scale + bias + residual)
///     output = saturate(round(real / output scale + output zero point))
///
/// The input is uint8 or int8, quantized per tensor. The weights are uint8 or int8, quantized per
/// tensor or per output channel. A float32, bfloat16 or float16 output is `real`. An
/// int32 output is in accumulator units: input scale * weight scale, whatever its view says.
///
/// The op copies what it is given. Threads may share it, and copies share the packed weights.
class QFUSE_API Convolution {
 public:
  Convolution(const Context& context, const ConstTensorView& weights,
              const ConvolutionOptions& options = {});
  Convolution(const Convolution&) = default;
  Convolution& operator=(const Convolution&) = default;
  ~Convolution() = default;

  [[nodiscard]] Shape output_shape(const Shape& input) const;

  /// Takes the kernel for these shapes from the cache, or builds it, and runs it.
  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const;

  /// Does everything but run, so that the first call is as fast as the rest.
  [[nodiscard]] Plan plan(const TensorSpec& input, const TensorSpec& output,
                          const PlanOptions& options = {}) const;

  /// The memory that the op's weights take now, in all their layouts.
  [[nodiscard]] std::size_t weight_bytes() const;

 private:
  friend class WeightFile;
  explicit Convolution(std::shared_ptr<const detail::ConvolutionState> state)
      : state_(std::move(state)) {}
  std::shared_ptr<const detail::ConvolutionState> state_;
};

/// The one-call form. It packs the weights on every call.
QFUSE_API void convolution(const Context& context, const ConstTensorView& input,
                           const ConstTensorView& weights, const TensorView& output,
                           const ConvolutionOptions& options = {},
                           const RunOptions& run_options = {});

}  // namespace qfuse
