#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "qfuse/convolution.h"

namespace qfuse {

/// Strides, dilations, padding, groups and layout are those of the convolution that would lead from
/// the output's shape back to the input's.
struct TransposedConvolutionOptions {
  /// One value per output channel: float32 in real units, or int32 in accumulator units.
  std::optional<ConstTensorView> bias{};
  Activation activation{};
  Size2D strides{};
  Size2D dilations{};
  /// What is cut off the output. With `keep_size` the output is `input * stride` pixels long.
  Padding padding{};
  std::int64_t groups = 1;
  /// So O counts the input's channels, and I the output's channels of one group. That makes ONNX's
  /// and PyTorch's filters kOIHW, and TensorFlow's kHWIO.
  FilterLayout layout = FilterLayout::kHWIO;
  /// Further pixels at the bottom and the right.
  Size2D output_padding{0, 0};
  /// The op's name in traces and weight files.
  std::string_view name{};
};

namespace detail {
class TransposedConvolutionState;
}

/// A transposed 2-D convolution of NHWC images: each input pixel adds its product with the filter
/// to the output, `strides` pixels from its neighbour's. Along each axis the output has
///
///     (input - 1) * stride + (window - 1) * dilation + 1 - padding + output_padding
///
/// pixels. Types and arithmetic are those of Convolution, but the output is quantized per tensor.
/// The weights may be quantized along I, or along O if each group has one input channel.
///
/// The op copies what it is given. Threads may share it, and copies share the packed weights.
class QFUSE_API TransposedConvolution {
 public:
  TransposedConvolution(const Context& context, const ConstTensorView& weights,
                        const TransposedConvolutionOptions& options = {});
  TransposedConvolution(const TransposedConvolution&) = default;
  TransposedConvolution& operator=(const TransposedConvolution&) = default;
  ~TransposedConvolution() = default;

  [[nodiscard]] Shape output_shape(const Shape& input) const;

  /// The context always lends the scratch memory, so RunOptions::workspace is not used.
  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const;

  /// Packs the weights, and puts the kernel for these shapes into the cache.
  void warm_up(const TensorSpec& input, const TensorSpec& output,
               const PlanOptions& options = {}) const;

  /// The memory that the op's weights take now, in all their layouts.
  [[nodiscard]] std::size_t weight_bytes() const;

 private:
  friend class WeightFile;
  explicit TransposedConvolution(std::shared_ptr<const detail::TransposedConvolutionState> state)
      : state_(std::move(state)) {}
  std::shared_ptr<const detail::TransposedConvolutionState> state_;
};

}  // namespace qfuse
