#include "primitives/product/weights/plain.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "lib/support/fail.h"
#include "primitives/product/weights/byte_matrix.h"
#include "qfuse/limits.h"

namespace qfuse::detail {

ChannelTerms check_channel_terms(const TensorArgument& weights, int channel_axis,
                                 const std::optional<ConstTensorView>& bias) {
  const std::int64_t channels = weights.shape[channel_axis];
  const std::optional<int> axis = check_quantization(weights, ScaleUse::kFactor, channel_axis);
  if (axis && *axis != channel_axis) {
    unsupported(weights.name, "is quantized along axis {}, expected {} (its output channels)",
                *axis, channel_axis);
  }
  ChannelTerms terms{.scale = weights.quantization.scale, .scales = weights.quantization.scales};
  terms.largest_scale = terms.scales.empty() ? terms.scale : std::ranges::max(terms.scales);
  if (!bias) return terms;

  check_rank("bias", bias->shape, 1);
  if (bias->shape[0] != channels) {
    fail("bias", "has {} elements, expected {} (one per output channel)", bias->shape[0], channels);
  }
  const auto count = static_cast<std::size_t>(
      check_dense({"bias", *bias}, {DataType::kFloat32, DataType::kInt32}));
  if (bias->type == DataType::kInt32) {
    terms.code_bias = {static_cast<const std::int32_t*>(bias->data), count};
    return terms;
  }
  terms.real_bias = {static_cast<const float*>(bias->data), count};
  for (const float value : terms.real_bias) {
    if (!std::isfinite(value)) fail("bias", "has the value {}, expected finite ones", value);
    terms.largest_real_bias = std::max(terms.largest_real_bias, std::abs(value));
  }
  return terms;
}

PlainWeights::PlainWeights(const TensorArgument& weights, int channel_axis,
                           std::int64_t window_taps, const std::optional<ConstTensorView>& bias)
    : name(weights.name),
      taps(window_taps),
      columns(weights.shape[channel_axis]),
      flip(weights.type == DataType::kUInt8 ? kSignBit : 0) {
  check_supported_type(weights.name, weights.type, {DataType::kInt8, DataType::kUInt8});
  std::int64_t depth = 1;
  for (int axis = 0; axis < weights.shape.rank(); ++axis) {
    if (axis != channel_axis) depth *= weights.shape[axis];
  }
  if (std::max(depth, columns) > limits::kMaxChannels ||
      depth * columns > limits::kMaxBufferBytes) {
    unsupported(weights.name,
                "has shape {}; the limits are {} output channels, as many products in a sum, and "
                "{} bytes",
                to_string(weights.shape), limits::kMaxChannels, limits::kMaxBufferBytes);
  }
  check_pointer(weights);
  terms = check_channel_terms(weights, channel_axis, bias);
  for (std::int64_t column = 0; column < columns; ++column) {
    if (const std::int32_t point = zero_point_at(weights.quantization, column); point != flip) {
      unsupported(weights.name, "has the zero point {}, expected {} for constant {} weights", point,
                  flip, to_string(weights.type));
    }
  }
  channels = depth / taps;
  data = Buffer(depth * columns);
}

WeightStudy PlainWeights::normalize_and_study() {
  if (const std::uint8_t bit = std::exchange(flip, 0); bit != 0) {
    for (std::uint8_t& code : std::span(data.data<std::uint8_t>(), data.size())) code ^= bit;
  }
  WeightStudy study = study_weights(data.data<std::int8_t>(), taps, channels, columns);
  if (study.facts.largest_sum >= std::numeric_limits<std::int32_t>::max()) {
    unsupported(name, "could give a sum of magnitude {}, the limit is that of int32",
                study.facts.largest_sum);
  }
  return study;
}

OwnedTerms::OwnedTerms(const ChannelTerms& borrowed, WeightStudy study)
    : scales_(borrowed.scales.begin(), borrowed.scales.end()),
      real_bias_(borrowed.real_bias.begin(), borrowed.real_bias.end()),
      code_bias_(borrowed.code_bias.begin(), borrowed.code_bias.end()),
      column_sums_(std::move(study.column_sums)),
      terms_(borrowed) {
  terms_.scales = scales_;
  terms_.real_bias = real_bias_;
  terms_.code_bias = code_bias_;
  terms_.column_sums = column_sums_;
  terms_.set_facts(study.facts);
}

}  // namespace qfuse::detail
