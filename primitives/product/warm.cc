// From the text of a key back to its Problem, for warm-up files.

#include <algorithm>
#include <bit>
#include <limits>

#include "lib/store/key_words.h"
#include "primitives/key_families.h"
#include "primitives/product/call.h"
#include "primitives/product/schedule.h"
#include "qfuse/info.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

void read_window(const KeyWords& words, Problem& p) {
  const auto size = words.numbers<2>("kernel", 'x');
  const auto strides = words.numbers<2>("strides", 'x');
  const auto dilations = words.numbers<2>("dilations", 'x', 1);
  const auto padding = words.numbers<4>("padding", ',');
  const Window window{{size[0], size[1]},
                      {strides[0], strides[1]},
                      {dilations[0], dilations[1]},
                      {padding[0], padding[1], padding[2], padding[3]}};
  check_window(window, "key");
  const WindowGeometry geometry =
      place_window(window, "key", {p.batch, words.number("H"), words.number("W"), p.channels});
  p.y = geometry.y;
  p.x = geometry.x;
}

void read_shape(const KeyWords& words, Problem& p) {
  if (words.op() == "convolution") {
    p.batch = words.number("N");
    p.channels = words.number("C");
    p.out_channels = words.number("OC");
    p.groups = words.number("groups");
    const auto cell = words.numbers<2>("upsampling", 'x');
    p.upsampling = {static_cast<std::uint8_t>(cell[0]), static_cast<std::uint8_t>(cell[1])};
    read_window(words, p);
    return;
  }
  p.kind = words.op() == "matmul" ? ProductKind::kMatMul : ProductKind::kOneCallMatMul;
  p.batch = words.number("B", 1);
  p.x.input = p.x.output = words.number("M");
  p.channels = words.number("K");
  p.gated = words.has("gated") && p.kind == ProductKind::kMatMul;
  p.out_channels = std::clamp<std::int64_t>(words.number("N"), 0, limits::kMaxChannels) << p.gated;
  p.varying_rows = words.has("rows");
  p.transposed_input = words.has("src_order");
  p.transposed_weights = words.has("weights_order") && p.kind == ProductKind::kOneCallMatMul;
  if (words.has("src_scales")) {
    p.granularity =
        words.text("src_scales") == "per_row" ? Granularity::kPerRow : Granularity::kPerBlock;
  }
}

Activation read_activation(std::string_view name) {
  if (name.empty()) return Activation::none();
  if (name == "relu") return Activation::relu();
  if (name == "gelu") return Activation::gelu();
  if (name == "hard_swish") return Activation::hard_swish();
  if (name == "silu") return Activation::silu();
  if (name == "gelu_tanh") return Activation::gelu_tanh();
  take(name, '(');
  const float low = KeyWords::number_in(take(name, ','), 0.F);
  return Activation::clip(low, KeyWords::number_in(name, 0.F));
}

BlockFormat read_blocks(const KeyWords& words) {
  const auto number = [&](std::string_view name) {
    using enum BlockNumber;
    if (words.text(name) == "none") return kNone;
    const DataType type = words.type(name);
    if (type == DataType::kFloat32) return kFloat32;
    return type == DataType::kBFloat16 ? kBFloat16 : type == DataType::kFloat16 ? kFloat16 : kByte;
  };
  const auto size = static_cast<unsigned>(std::clamp<std::int64_t>(words.number("block"), 16, 256));
  return {static_cast<std::uint8_t>(words.number("weight_bits") == 4 ? 4 : 8),
          static_cast<std::uint8_t>(std::countr_zero(std::bit_floor(size))), number("block_scales"),
          number("block_zero_points")};
}

void read_tensors(const KeyWords& words, Problem& p) {
  const auto stride = [&](std::string_view name, std::int64_t dense) {
    if (words.text(name) == "any") return Problem::kAnyGaps;
    return std::clamp(words.number(name), dense, std::max(dense, limits::kMaxElements));
  };
  (is_real(words.type("src")) ? p.real_input_type : p.input_type) = words.type("src");
  p.input_stride = stride("src_stride", p.channels);
  p.output_type = words.type("dst");
  p.output_stride = stride("dst_stride", p.output_columns());
  p.per_channel_output = words.has("dst_scales") && is_byte_code(p.output_type);
  p.has_residual = words.has("residual");
  p.residual_type = words.type("residual");
  if (p.has_residual) p.residual_stride = stride("residual_stride", p.output_columns());
  p.set_activation(check_activation(read_activation(words.text("activation"))));
  p.symmetric = words.has("zero_points");
}

void read_facts(std::string_view key, const KeyWords& words, Problem& p) {
  if (words.has("weight_bits") && p.kind == ProductKind::kMatMul) p.blocks = read_blocks(words);
  p.weight_zero_points = words.has("weight_zero_points") && !p.blocks;
  p.safe_pairs = words.text("pairs") == "safe";
  p.few_unsafe_pairs = key.find("pairs=mostly_safe") != std::string_view::npos;
  p.chain = std::bit_floor(
      static_cast<std::uint8_t>(std::clamp<std::int64_t>(words.number("chain"), 1, 8)));
  p.cancels = words.has("cancels");
  p.exact_input_bits =
      static_cast<std::uint8_t>(std::clamp<std::int64_t>(words.number("exact_bits", 8), 1, 8));
  p.weights_layout = static_cast<std::uint32_t>(words.number("weights_layout"));
}

void read_options(const KeyWords& words, Problem& p) {
  p.allows_saturation = words.has("saturation");
  p.reproducible = words.has("bits");
  if (const auto on = std::ranges::find(kernels(), words.text("on")); on != kernels().end())
    p.kernel = static_cast<std::uint8_t>(on - kernels().begin() + 1);
  const std::string_view route = words.text("route");
  if (route == "onednn") p.route = Route::kOneDnn;
  if (route == "onednn-matmul") p.route = Route::kOneDnnMatMul;
  if (route == "highway") p.route = Route::kHighway;
  p.threads =
      static_cast<int>(std::clamp<std::int64_t>(words.number("threads"), 1, limits::kMaxThreads));
}

// Kernels rely on what the ops check, so a key that no call could have made must not reach them.
bool could_be_called(const Problem& p) {
  check_shape("key", {p.batch, p.y.input, p.x.input, p.channels});
  check_shape("key", {p.batch, p.y.output, p.x.output, p.out_channels});
  if (p.channels < 1 || p.groups < 1 || p.channels % p.groups != 0 ||
      p.out_channels % p.groups != 0) {
    return false;
  }
  const std::int64_t depth = capped_product({p.y.window, p.x.window, p.group_channels()});
  if (std::max(depth, p.out_channels) > limits::kMaxChannels ||
      depth * p.out_channels > limits::kMaxBufferBytes || !is_byte_code(p.input_type) ||
      is_wide_code(p.residual_type) || p.blocks.scales == BlockNumber::kByte) {
    return false;
  }
  if (p.kind != ProductKind::kConvolution) {
    const bool is_staged = p.has_real_input() || p.blocks;
    return (p.granularity != Granularity::kPerBlock || p.blocks) &&
           !(p.transposed_input && is_staged) &&
           !(is_wide_code(p.output_type) && (is_staged || p.gated));
  }
  const std::int64_t cell = std::int64_t{p.upsampling.rows} * p.upsampling.columns;
  const bool is_cell = cell > 1 && p.out_channels % cell == 0 && p.groups == 1 &&
                       p.y.stride * p.x.stride * p.y.dilation * p.x.dilation == 1 &&
                       p.y.before + p.y.after + p.x.before + p.x.after == 0;
  return p.out_channels > 0 && !p.has_real_input() && (!p.upsampling || is_cell) &&
         p.input_stride == p.channels && p.output_stride == p.out_channels &&
         (!p.has_residual || p.residual_stride == p.out_channels);
}

bool is_for(const ContextState& context, const Problem& p) {
  // The matrices of a batch may each run on one thread.
  const bool on_one = p.kind == ProductKind::kOneCallMatMul && p.threads == 1;
  return p.route == context.route && p.allows_saturation == context.allow_saturation &&
         p.reproducible == context.reproducible &&
         (context.kernel == 0 || p.kernel == context.kernel) &&
         (on_one || context.pool.may_have_size(p.threads));
}

}  // namespace

Warmed warm_product(ContextState& context, std::string_view key) {
  const KeyWords words(key);
  Problem problem;
  read_shape(words, problem);
  read_tensors(words, problem);
  read_facts(key, words, problem);
  read_options(words, problem);
  if (!could_be_called(problem) || problem.describe() != key) return Warmed::kUnknown;
  if (!is_for(context, problem)) return Warmed::kForOtherOptions;
  return Schedule::warm(context, problem) ? Warmed::kBuilt : Warmed::kNoRoom;
}

}  // namespace qfuse::detail
