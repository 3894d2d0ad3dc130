#include "primitives/product/weights/plain.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "lib/store/weight_archive.h"
#include "lib/support/fail.h"
#include "lib/support/hash.h"
#include "primitives/product/weights/block_source.h"
#include "primitives/product/weights/byte_matrix.h"
#include "primitives/product/weights/saved.h"
#include "qfuse/limits.h"

namespace qfuse::detail {

namespace {

ChannelTerms check_channel_scales(const TensorArgument& weights, int channel_axis) {
  const std::optional<int> axis = check_quantization(weights, ScaleUse::kFactor, channel_axis);
  if (axis && *axis != channel_axis) {
    unsupported(weights.name, "is quantized along axis {}, expected {} (its output channels)",
                *axis, channel_axis);
  }
  ChannelTerms terms{.scale = weights.quantization.scale, .scales = weights.quantization.scales};
  terms.largest_scale = terms.scales.empty() ? terms.scale : std::ranges::max(terms.scales);
  return terms;
}

bool all_fit_int8(const std::int8_t* plain, std::int64_t depth,
                  std::span<const std::int32_t> zero_points) {
  for (std::int64_t row = 0; row < depth; ++row, plain += zero_points.size()) {
    std::int32_t beyond = 0;
    for (std::size_t i = 0; i < zero_points.size(); ++i)
      beyond |= (plain[i] - zero_points[i] + 128) >> 8;
    if (beyond != 0) return false;
  }
  return true;
}

}  // namespace

std::uint64_t hash_of_tensor(const TensorArgument& tensor, std::uint64_t seed) {
  seed = hash_values(std::span(tensor.shape.begin(), tensor.shape.end()),
                     seed + static_cast<int>(tensor.type));
  if (is_code(tensor.type)) {
    seed = hash_values(tensor.quantization.zero_points, seed + tensor.quantization.zero_point);
  }
  const Region rows(tensor);
  for (std::uintptr_t row = 0; row < rows.count; ++row) {
    seed = hash_bytes(static_cast<const std::byte*>(tensor.data) + row * rows.stride, rows.length,
                      seed);
  }
  return seed;
}

void check_bias(std::string_view name, const std::optional<ConstTensorView>& bias,
                std::int64_t channels, ChannelTerms& terms) {
  if (!bias) return;
  check_rank(name, bias->shape, 1);
  if (bias->shape[0] != channels) {
    fail(name, "has {} elements, expected {} (one per output channel)", bias->shape[0], channels);
  }
  const auto count =
      static_cast<std::size_t>(check_dense({name, *bias}, {DataType::kFloat32, DataType::kInt32}));
  if (bias->type == DataType::kInt32) {
    terms.code_bias = {static_cast<const std::int32_t*>(bias->data), count};
    return;
  }
  terms.real_bias = {static_cast<const float*>(bias->data), count};
  for (const float value : terms.real_bias) {
    if (!std::isfinite(value)) fail(name, "has the value {}, expected finite ones", value);
    terms.largest_real_bias = std::max(terms.largest_real_bias, std::abs(value));
  }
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
  terms = check_channel_scales(weights, channel_axis);
  check_bias("bias", bias, columns, terms);
  for (std::int64_t column = 0; column < columns; ++column) {
    if (const std::int32_t point = zero_point_at(weights.quantization, column); point != flip) {
      zero_points.resize(columns);
      zero_points[column] = point - flip;
    }
  }
  channels = depth / taps;
}

PlainWeights::PlainWeights(const BlockPanels& layout)
    : terms{.largest_scale = 1},
      channels(layout.depth),
      columns(layout.columns),
      blocks(layout.format) {}

std::size_t PlainWeights::plain_bytes() const {
  return blocks ? BlockPanels{blocks, channels, columns}.bytes() : taps * channels * columns;
}

WeightStudy PlainWeights::obtain(const ContextState& context) {
  std::optional<WeightStudy> study;
  if (made_from) {
    study = take_packed(made_from, context.executor, *this);
  } else if (context.weight_file) {
    for (const std::shared_ptr<const SavedOp>& op : context.weight_file->with_source(source)) {
      try {
        if (study) saved.add(op, context.executor);
        if (!study) study = take_packed(op, context.executor, *this);
      } catch (const Error&) {
        continue;  // It is damaged, and the host's weights are at hand.
      }
    }
  }
  if (study) return std::move(*study);
  fill(*this);
  return normalize_and_study();
}

void PlainWeights::normalize() {
  if (const std::uint8_t bit = std::exchange(flip, 0); bit != 0) {
    for (std::uint8_t& code : std::span(data.data<std::uint8_t>(), data.size())) code ^= bit;
  }
  // Every kernel takes weights without zero points, and some no others.
  std::int8_t* plain = data.data<std::int8_t>();
  if (zero_points.empty() || !all_fit_int8(plain, taps * channels, zero_points)) return;
  for (std::int64_t row = 0; row < taps * channels; ++row) {
    for (const std::int32_t point : zero_points) {
      *plain = static_cast<std::int8_t>(*plain - point);
      ++plain;
    }
  }
  zero_points.clear();
}

void PlainWeights::cut_into_blocks() {
  normalize();
  blocks = {.bits = 8,
            .log2_size = 5,
            .zero_points = zero_points.empty() ? BlockNumber::kNone : BlockNumber::kByte};
  data = to_blocks({blocks, channels, columns}, data.data<std::int8_t>(), zero_points);
  zero_points.clear();
}

WeightStudy PlainWeights::normalize_and_study() {
  if (blocks) return {};
  normalize();
  const std::int8_t* plain = data.data<std::int8_t>();
  WeightStudy study = study_weights(plain, taps, channels, columns);
  std::int64_t& largest = study.facts.largest_sum;
  if (!zero_points.empty()) {
    largest = std::max(largest, largest_sum_around(plain, taps * channels, zero_points));
    study.zero_points = zero_points;
    study.zero_points.resize(columns + kChunk);
  }
  if (largest >= std::numeric_limits<std::int32_t>::max()) {
    unsupported(name, "could give a sum of magnitude {}, the limit is that of int32", largest);
  }
  return study;
}

OwnedTerms::OwnedTerms(const ChannelTerms& borrowed, WeightStudy study)
    : scales_(borrowed.scales.begin(), borrowed.scales.end()),
      real_bias_(borrowed.real_bias.begin(), borrowed.real_bias.end()),
      code_bias_(borrowed.code_bias.begin(), borrowed.code_bias.end()),
      column_sums_(std::move(study.column_sums)),
      zero_points_(std::move(study.zero_points)),
      terms_(borrowed) {
  terms_.scales = scales_;
  terms_.real_bias = real_bias_;
  terms_.code_bias = code_bias_;
  terms_.column_sums = column_sums_;
  terms_.zero_points = zero_points_;
  terms_.set_facts(study.facts);
}

}  // namespace qfuse::detail
