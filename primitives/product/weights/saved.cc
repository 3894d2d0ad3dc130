#include "primitives/product/weights/saved.h"

#include <bit>
#include <cstring>
#include <limits>

#include "lib/cache/packed_weights.h"
#include "primitives/product/weights/gguf_types.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

std::int64_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

float saved_real(const SavedOp& op, std::string_view field) {
  return std::bit_cast<float>(
      static_cast<std::uint32_t>(op.number(field, 0, std::numeric_limits<std::uint32_t>::max())));
}

// A format that is not linear has no "block_bits", so that a release without it refuses the op.
void save_blocks(const BlockFormat& format, OpToSave& op) {
  if (!format.is_linear()) {
    op.numbers.insert({"block_type", static_cast<int>(format.type)});
    return;
  }
  op.numbers.insert({{"block_bits", format.bits},
                     {"block_log2_size", format.log2_size},
                     {"block_scales", static_cast<int>(format.scales)},
                     {"block_zero_points", static_cast<int>(format.zero_points)}});
}

WeightStudy saved_study(const SavedOp& op, std::int64_t columns) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();
  WeightStudy study{.facts = {.largest_sum = op.number("largest_sum", 0, kLargest),
                              .largest_total = op.number("largest_total", 0, kLargest),
                              .largest_magnitudes = op.number("largest_magnitudes", 0, kLargest),
                              .safe_pairs = op.flag("safe_pairs"),
                              .few_unsafe_pairs = op.flag("few_unsafe_pairs")},
                    .column_sums = op.values<std::int32_t>("column_sums"),
                    .zero_points = op.values<std::int32_t>("zero_points")};
  if (std::ssize(study.column_sums) != columns + kChunk) op.fail_as_damaged("column_sums");
  if (!study.zero_points.empty() && std::ssize(study.zero_points) != columns + kChunk)
    op.fail_as_damaged("zero_points");
  return study;
}

template <typename WindowType>
auto numbers_of(WindowType& window) {
  return std::array{std::pair("window_height", &window.size.height),
                    std::pair("window_width", &window.size.width),
                    std::pair("stride_height", &window.strides.height),
                    std::pair("stride_width", &window.strides.width),
                    std::pair("dilation_height", &window.dilations.height),
                    std::pair("dilation_width", &window.dilations.width),
                    std::pair("padding_top", &window.padding.top),
                    std::pair("padding_bottom", &window.padding.bottom),
                    std::pair("padding_left", &window.padding.left),
                    std::pair("padding_right", &window.padding.right)};
}

}  // namespace

void save_terms(const WeightForm& form, const ChannelTerms& terms, OpToSave& op) {
  const WeightFacts& facts = terms.facts;
  op.numbers.insert({{"taps", form.taps},
                     {"channels", form.channels},
                     {"columns", form.columns},
                     {"gated", form.gated},
                     {"scale", bits_of(terms.scale)},
                     {"largest_sum", facts.largest_sum},
                     {"largest_total", facts.largest_total},
                     {"largest_magnitudes", facts.largest_magnitudes},
                     {"safe_pairs", facts.safe_pairs},
                     {"few_unsafe_pairs", facts.few_unsafe_pairs}});
  save_blocks(form.blocks, op);
  op.arrays.insert({{"scales", std::as_bytes(terms.scales)},
                    {"real_bias", std::as_bytes(terms.real_bias)},
                    {"code_bias", std::as_bytes(terms.code_bias)},
                    {"zero_points", std::as_bytes(terms.zero_points)},
                    {"column_sums", std::as_bytes(terms.column_sums)}});
}

BlockFormat saved_blocks(const SavedOp& op) {
  if (op.numbers.contains("block_type")) {
    const GgufType* type =
        gguf_type_of(static_cast<BlockWeights::Format>(op.number("block_type", 0, 255)));
    if (type == nullptr) op.fail_as_damaged("block_type");
    return type->packed();
  }
  const auto bits = static_cast<std::uint8_t>(op.number("block_bits", 0, 8));
  if (bits == 0) return {};
  constexpr auto kLast = static_cast<int>(BlockNumber::kFloat16);
  const BlockFormat format{bits, static_cast<std::uint8_t>(op.number("block_log2_size", 4, 8)),
                           static_cast<BlockNumber>(op.number("block_scales", 0, kLast)),
                           static_cast<BlockNumber>(op.number("block_zero_points", 0, kLast))};
  if (bits % 4 != 0 || format.scales == BlockNumber::kByte) op.fail_as_damaged("block_bits");
  return format;
}

PlainWeights saved_weights(const std::shared_ptr<const SavedOp>& op) {
  const std::int64_t taps = op->number("taps", 1, limits::kMaxChannels);
  const std::int64_t depth = taps * op->number("channels", 1, limits::kMaxChannels);
  const std::int64_t columns = op->number("columns", 0, limits::kMaxChannels);
  std::vector<float> scales = op->values<float>("scales");
  std::vector<float> real_bias = op->values<float>("real_bias");
  std::vector<std::int32_t> code_bias = op->values<std::int32_t>("code_bias");
  std::vector<std::int32_t> zero_points = op->values<std::int32_t>("zero_points");
  if (!zero_points.empty()) zero_points.resize(columns);
  std::optional<ConstTensorView> bias;
  if (!real_bias.empty()) bias = view(real_bias.data(), {std::ssize(real_bias)});
  if (!code_bias.empty()) bias = view(code_bias.data(), {std::ssize(code_bias)});

  // They are checked as a host's are. No code is read for that.
  const std::int8_t any_code = 0;
  const ConstTensorView given =
      view(&any_code, {depth, columns},
           {.scale = saved_real(*op, "scale"), .scales = scales, .zero_points = zero_points});
  PlainWeights weights({"weight_file", given}, 1, taps, bias);
  weights.own_scales = std::move(scales);
  weights.own_bias = std::move(real_bias);
  weights.own_code_bias = std::move(code_bias);
  weights.blocks = saved_blocks(*op);
  weights.gated = op->flag("gated");
  if (weights.gated && columns % 2 != 0) op->fail_as_damaged("gated");
  const auto plain = op->arrays.find(kPlainArray);
  if (plain == op->arrays.end() || plain->second.bytes.size() != weights.plain_bytes())
    op->fail_as_damaged(kPlainArray);
  weights.source = op->source;
  weights.made_from = op;
  weights.fill = [op](PlainWeights& to) {
    const std::span<const std::byte> bytes = op->bytes(kPlainArray);
    to.data = room_for_weights(bytes.size());
    std::memcpy(to.data.data(), bytes.data(), bytes.size());
  };
  return weights;
}

std::optional<WeightStudy> take_packed(const std::shared_ptr<const SavedOp>& op,
                                       const Executor& executor, PlainWeights& weights) {
  if (!op->is_current) return std::nullopt;
  SavedWeights saved;
  saved.add(op, executor);
  if (saved.by_array_name.empty()) return std::nullopt;
  const BlockFormat blocks = saved_blocks(*op);
  WeightStudy study = blocks ? WeightStudy() : saved_study(*op, weights.columns);
  weights.blocks = blocks;
  weights.saved = std::move(saved);
  return study;
}

void save_activation(const Activation& activation, OpToSave& op) {
  op.numbers.insert({{"activation", static_cast<int>(activation.kind)},
                     {"activation_low", bits_of(activation.low)},
                     {"activation_high", bits_of(activation.high)}});
}

Activation saved_activation(const SavedOp& op) {
  return {static_cast<Activation::Kind>(op.number("activation", 0, 255)),
          saved_real(op, "activation_low"), saved_real(op, "activation_high")};
}

void save_window(const Window& window, OpToSave& op) {
  for (const auto& [field, value] : numbers_of(window)) op.numbers[field] = *value;
  op.numbers["keep_size"] = window.padding.keep_size;
}

Window saved_window(const SavedOp& op) {
  Window window;
  for (const auto& [field, value] : numbers_of(window))
    *value = op.number(field, 0, limits::kMaxWindow);
  window.padding.keep_size = op.flag("keep_size");
  check_window(window, "weight_file");
  return window;
}

}  // namespace qfuse::detail
