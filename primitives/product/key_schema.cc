// The one list of a product key's words. Printing, parsing and "the same layer" follow from it.

#include "primitives/product/key_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>
#include <vector>

#include "lib/store/key_fields.h"
#include "lib/support/integers.h"
#include "primitives/product/call.h"
#include "primitives/product/weights/gguf_types.h"
#include "qfuse/info.h"
#include "qfuse/key.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

// Each list of names is in the order of its enum.
constexpr std::array<std::string_view, 3> kProductOps{"convolution", "matmul", "one_call_matmul"};

constexpr auto kBlockTypes = [] {
  std::array<const char*, kGgufTypes.size() + 1> names{""};
  for (const GgufType& type : kGgufTypes) names.at(static_cast<int>(type.format)) = type.name;
  return names;
}();

// Earlier releases chose kernels by this fact too.
bool is_retired(std::string_view word) { return word.starts_with("chain="); }

/// A problem with its fields as the words have them.
struct Spelling : Problem {
  Spelling() { set_activation({}); }
  explicit Spelling(const Problem& p) : Problem(p), block(p.blocks ? p.blocks.size() : 0) {
    for (const auto& [stride, dense] : dense_strides()) *stride = *stride == dense ? 0 : *stride;
    out_channels = output_columns();
    if (has_real_input()) input_type = real_input_type;
    pairs = safe_pairs ? 1 : few_unsafe_pairs ? 2 : 0;
    residual = has_residual ? static_cast<int>(residual_type) + 1 : 0;
  }

  /// Leaves the output's size to the caller.
  Problem problem() && {
    if (gated) out_channels *= 2;
    if (is_real(input_type)) real_input_type = std::exchange(input_type, DataType::kUInt8);
    safe_pairs = pairs == 1;
    few_unsafe_pairs = pairs == 2;
    has_residual = residual != 0;
    if (has_residual) residual_type = static_cast<DataType>(residual - 1);
    for (const auto& [stride, dense] : dense_strides()) *stride = *stride == 0 ? dense : *stride;
    if (const GgufType* type = gguf_type_of(blocks.type)) {
      blocks = type->packed();
    } else if (blocks) {
      blocks.log2_size = static_cast<std::uint8_t>(std::countr_zero<std::uint64_t>(block));
    }
    return *this;
  }

  std::int64_t block = 0;
  int pairs = 0;
  /// Its type plus 1, or 0.
  int residual = 0;

 private:
  std::array<std::pair<std::int64_t*, std::int64_t>, 3> dense_strides() {
    return {{{&input_stride, channels},
             {&output_stride, output_columns()},
             {&residual_stride, has_residual ? output_columns() : 0}}};
  }
};

/// Calls `word(part, name, field)` in the order of the text. See key_fields.h for the fields.
template <typename Word>
void list_words(Spelling& p, const Word& word) {
  using enum KeyPart;
  const bool is_matmul = p.kind != ProductKind::kConvolution;
  if (is_matmul) {
    if (p.kind == ProductKind::kOneCallMatMul) word(kCall, "B", Numbers{std::array{&p.batch}});
    word(kCall, "M", Numbers{std::array{&p.x.input}});
    word(kWeights, "K", Numbers{std::array{&p.channels}});
    word(kWeights, "N", Numbers{std::array{&p.out_channels}});
  } else {
    word(kCall, "N", Numbers{std::array{&p.batch}});
    word(kCall, "H", Numbers{std::array{&p.y.input}});
    word(kCall, "W", Numbers{std::array{&p.x.input}});
    word(kWeights, "C", Numbers{std::array{&p.channels}});
    word(kWeights, "OC", Numbers{std::array{&p.out_channels}});
    word(kWeights, "groups", Numbers{std::array{&p.groups}});
    word(kWeights, "kernel", Numbers{std::array{&p.y.window, &p.x.window}});
    word(kWeights, "strides", Numbers{std::array{&p.y.stride, &p.x.stride}});
    word(kCall, "padding",
         Numbers{std::array{&p.y.before, &p.y.after, &p.x.before, &p.x.after}, kAlways, ','});
    word(kWeights, "dilations", Numbers{std::array{&p.y.dilation, &p.x.dilation}, 1});
    // `qfuse tune` times a transposed convolution as the convolution that stands for it.
    word(kCall, "upsampling", Numbers{std::array{&p.upsampling.rows, &p.upsampling.columns}, 0});
  }
  constexpr std::array kTypes{"uint8", "int8", "int32", "float32", "bfloat16", "float16"};
  word(kLayer, "src", OneOf{p.input_type, kTypes});
  word(kLayer, "dst", OneOf{p.output_type, kTypes});
  if (is_matmul) {
    word(kLayer, "src_scales",
         OneOf{p.granularity, std::array{"", "per_row", "per_block", "none"}});
  }
  if (p.kind == ProductKind::kMatMul) {
    word(kWeights, "weight_bits", Numbers{std::array{&p.blocks.bits}, 0});
  }
  if (p.blocks) word(kWeights, "block_type", OneOf{p.blocks.type, kBlockTypes});
  if (p.blocks && p.blocks.is_linear()) {
    constexpr std::array kNumbers{"none", "uint8", "float32", "bfloat16", "float16"};
    word(kWeights, "block", Numbers{std::array{&p.block}});
    word(kWeights, "block_scales", OneOf{p.blocks.scales, kNumbers});
    word(kWeights, "block_zero_points", OneOf{p.blocks.zero_points, kNumbers});
  } else if (!p.blocks) {
    word(kWeights, "weight_zero_points", flag(p.weight_zero_points, "any"));
  }
  if (p.kind == ProductKind::kMatMul) word(kWeights, "gated", flag(p.gated, "yes"));
  word(kLayer, "residual",
       OneOf{p.residual,
             std::array{"", "uint8", "int8", "int32", "float32", "bfloat16", "float16"}});
  word(kWeights, "activation", ActivationField{p.activation_kind, p.clip_low, p.clip_high});
  if (is_matmul) {
    word(kCall, "src_stride", StrideField{p.input_stride});
    word(kCall, "dst_stride", StrideField{p.output_stride});
    if (p.residual != 0) word(kCall, "residual_stride", StrideField{p.residual_stride});
    word(kCall, "src_order", flag(p.transposed_input, "transposed"));
  }
  if (p.kind == ProductKind::kOneCallMatMul)
    word(kCall, "weights_order", flag(p.transposed_weights, "transposed"));
  word(kLayer, "dst_scales", flag(p.per_channel_output, "per_channel"));
  word(kWeights, "zero_points", flag(p.symmetric, "none"));
  if (is_matmul) word(kLayer, "rows", flag(p.varying_rows, "varying"));
  word(kWeights, "pairs", OneOf{p.pairs, std::array{"", "safe", "mostly_safe"}});
  word(kLayer, "saturation", flag(p.allows_saturation, "allowed"));
  word(kWeights, "bits", flag(p.reproducible, "reproducible"));
  word(kCall, "cancels", flag(p.cancels, "yes"));
  word(kCall, "exact_bits", Numbers{std::array{&p.exact_input_bits}, 8});
  word(kContext, "weights_layout", Numbers{std::array{&p.weights_layout}, 0});
  word(kContext, "on", PositionField{p.kernel, kernels()});
  word(kContext, "route", OneOf{p.route, std::array{"auto", "onednn", "onednn-matmul", "highway"}});
  word(kContext, "threads", Numbers{std::array{&p.threads}});
}

// Throws for sizes that are past the limits.
void place_output(Problem& p) {
  if (p.kind != ProductKind::kConvolution) {
    p.x.output = p.x.input;
  } else {
    const Window window{{p.y.window, p.x.window},
                        {p.y.stride, p.x.stride},
                        {p.y.dilation, p.x.dilation},
                        {p.y.before, p.y.after, p.x.before, p.x.after}};
    check_window(window, "key");
    const auto [y, x] = place_window(window, "key", {p.batch, p.y.input, p.x.input, p.channels});
    p.y = y;
    p.x = x;
  }
  check_shape("key", {p.batch, p.y.input, p.x.input, p.channels});
  check_shape("key", {p.batch, p.y.output, p.x.output, p.out_channels});
}

bool has_valid_blocks(const Spelling& p) {
  if (const GgufType* type = gguf_type_of(p.blocks.type))
    return p.blocks.bits == type->bits && !type->packed().is_linear();
  return !p.blocks ||
         ((p.blocks.bits == 4 || p.blocks.bits == 8) && p.block >= 16 && p.block <= 256 &&
          std::has_single_bit<std::uint64_t>(p.block) && p.blocks.scales != BlockNumber::kByte);
}

// Kernels rely on what the ops check, so a key that no call could have made must not reach them.
bool could_be_called(const Problem& p) {
  if (p.channels < 1 || p.groups < 1 || p.channels % p.groups != 0 ||
      p.out_channels % p.groups != 0 || p.threads < 1 || p.threads > limits::kMaxThreads ||
      p.exact_input_bits < 1 || p.exact_input_bits > 8) {
    return false;
  }
  const auto spans = [](std::int64_t stride, std::int64_t row) {
    return stride == Problem::kAnyGaps || stride >= row;
  };
  const std::int64_t depth = capped_product({p.y.window, p.x.window, p.group_channels()});
  if (std::max(depth, p.out_channels) > limits::kMaxChannels ||
      depth * p.out_channels > limits::kMaxBufferBytes || !is_byte_code(p.input_type) ||
      is_wide_code(p.residual_type) || (p.per_channel_output && !is_byte_code(p.output_type)) ||
      !spans(p.input_stride, p.channels) || !spans(p.output_stride, p.output_columns()) ||
      (p.has_residual && !spans(p.residual_stride, p.output_columns())) ||
      check_activation(p.activation()) != p.activation()) {
    return false;
  }
  if (p.kind != ProductKind::kConvolution) {
    const bool is_staged = p.has_real_input() || p.blocks;
    return (p.granularity < Granularity::kPerBlock || p.blocks) &&
           (!p.keeps_floats() || p.has_real_input()) && !(p.transposed_input && is_staged) &&
           !(is_wide_code(p.output_type) && (is_staged || p.gated));
  }
  const std::int64_t cell = std::int64_t{p.upsampling.rows} * p.upsampling.columns;
  const bool is_cell = cell > 1 && p.out_channels % cell == 0 && p.groups == 1 &&
                       p.y.stride * p.x.stride == 1 && p.y.dilation * p.x.dilation == 1 &&
                       p.y.before + p.y.after + p.x.before + p.x.after == 0;
  return p.out_channels > 0 && !p.has_real_input() &&
         (is_cell || p.upsampling.rows + p.upsampling.columns == 0);
}

}  // namespace

std::string Problem::describe() const {
  std::string key(kProductOps.at(static_cast<int>(kind)));
  Spelling spelling(*this);
  list_words(spelling, [&](KeyPart /*part*/, std::string_view name, const auto& field) {
    if (const std::string text = field.text(); !text.empty())
      key += fmt::format(" {}={}", name, text);
  });
  return key;
}

std::size_t Problem::hash_of_layer() const {
  std::uint64_t hash = mix_into_hash(1, static_cast<int>(kind));
  Spelling spelling(*this);
  list_words(spelling, [&](KeyPart part, std::string_view /*name*/, const auto& field) {
    if (part <= KeyPart::kLayer) hash = std::rotl(field.mixed_into(hash), 32);
  });
  return hash;
}

std::optional<Problem> parse_product_key(std::string_view key) {
  const KeyWords words(key);
  const auto* op = std::ranges::find(kProductOps, take(key, ' '));
  if (op == kProductOps.end()) return std::nullopt;
  std::int64_t unread = 0;
  while (!key.empty()) {
    const std::string_view word = take(key, ' ');
    unread += word.empty() || is_retired(word) ? 0 : 1;
  }
  Spelling spelling;
  spelling.kind = static_cast<ProductKind>(op - kProductOps.begin());
  bool is_valid = true;
  list_words(spelling, [&](KeyPart /*part*/, std::string_view name, const auto& field) {
    const std::string_view text = words.text(name);
    unread -= text.empty() ? 0 : 1;
    is_valid = field.read(text) && is_valid;
  });
  if (!is_valid || unread != 0 || !has_valid_blocks(spelling)) return std::nullopt;
  Problem problem = std::move(spelling).problem();
  try {
    place_output(problem);
    return could_be_called(problem) ? std::optional(problem) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace qfuse::detail

std::string qfuse::key_up_to(std::string_view key, KeyPart last) {
  using namespace detail;
  // Ops without weights, and oneDNN's logs, name their sizes as one of the products does.
  Spelling any;
  if (KeyWords(key).has("K")) any.kind = ProductKind::kOneCallMatMul;
  any.residual = 1;
  std::vector<std::string_view> dropped;
  if (last < KeyPart::kCall) dropped.emplace_back("input");
  list_words(any, [&](KeyPart part, std::string_view name, const auto& /*field*/) {
    if (part > last) dropped.push_back(name);
  });
  std::string rest;
  while (!key.empty()) {
    const std::string_view word = take(key, ' ');
    if (is_retired(word) || std::ranges::count(dropped, word.substr(0, word.find('='))) > 0)
      continue;
    rest.append(rest.empty() ? "" : " ").append(word);
  }
  return rest;
}
