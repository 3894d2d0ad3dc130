#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

/// TensorFlow's op names, each without its leading "Quantized".
enum class ConvOp : std::uint8_t {
  kDepthwiseConv2D,
  kDepthwiseConv2DWithBias,
  kDepthwiseConv2DWithBiasAndRelu,
  kDepthwiseConv2DWithBiasAndReluAndRequantize,
  kConv2DPerChannel,
  kConv2DWithBias,
  kConv2DWithBiasAndRelu,
  kConv2DWithBiasAndRequantize,
  kConv2DWithBiasAndReluAndRequantize,
  kConv2DWithBiasSumAndReluAndRequantize,
  kConv2DWithBiasSignedSumAndReluAndRequantize,
};

/// The inputs that stay the same from call to call.
struct ConvWeights {
  ConstTensorView filter{};
  std::optional<ConstTensorView> bias{};
  Floats min_filter{};
  Floats max_filter{};
};

/// The inputs of one call. Those that the op does not have are left out.
struct ConvInputs {
  ConstTensorView input{};
  Floats min_input{};
  Floats max_input{};
  Floats min_freezed_output{};
  Floats max_freezed_output{};
  std::optional<ConstTensorView> summand{};
  Floats min_summand{};
  Floats max_summand{};
};

struct ConvAttributes {
  std::vector<std::int64_t> strides{1, 1, 1, 1};
  Padding padding = Padding::kValid;
  std::vector<std::int64_t> dilations{1, 1, 1, 1};
  std::vector<std::int64_t> padding_list{};
};

struct ConvOutputs {
  /// May be the summand's buffer.
  TensorView output{};
  /// Optional, and only for a qint32 output: each takes one value per value of `min_filter`.
  std::span<float> min_output{};
  std::span<float> max_output{};
};

namespace detail {
class ConvState;
}

/// The prepared form of the convolution ops: it copies the weights and packs them once.
/// Threads may share it.
class QFUSE_API PreparedConv {
 public:
  PreparedConv(const Context& context, ConvOp op, const ConvWeights& weights,
               const ConvAttributes& attributes = {});
  PreparedConv(const PreparedConv&) = default;
  PreparedConv& operator=(const PreparedConv&) = default;
  ~PreparedConv() = default;

  /// The type and shape of `output`.
  [[nodiscard]] TensorSpec output_spec(const Shape& input) const;

  /// Returns (`min_output`, `max_output`); where those are per channel, the widest of them.
  Range run(const ConvInputs& inputs, const ConvOutputs& outputs) const;

  /// The elements of `filter`, recovered from the packed weights.
  [[nodiscard]] std::vector<std::int8_t> plain_weights() const;

 private:
  std::shared_ptr<const detail::ConvState> state_;
};

/// The one-call form of the convolution ops. It packs the weights on every call.
QFUSE_API Range quantized_conv(const Context& context, ConvOp op, const ConvInputs& inputs,
                               const ConvWeights& weights, const ConvAttributes& attributes,
                               const ConvOutputs& outputs);

inline Range quantized_depthwise_conv2d_with_bias_and_relu_and_requantize(
    const Context& context, const ConvInputs& inputs, const ConvWeights& weights,
    const ConvAttributes& attributes, const TensorView& output) {
  return quantized_conv(context, ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize, inputs,
                        weights, attributes, {.output = output});
}

}  // namespace qfuse::tf
