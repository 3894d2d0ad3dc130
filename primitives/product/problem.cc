#include "primitives/product/problem.h"

#include <fmt/format.h>

#include <array>

#include "lib/support/integers.h"
#include "qfuse/info.h"

namespace qfuse::detail {
namespace {

std::string describe_shape(const Problem& p) {
  if (p.kind != ProductKind::kConvolution) {
    const std::string sizes =
        fmt::format("M={} K={} N={}", p.x.input, p.channels, p.output_columns());
    return p.kind == ProductKind::kMatMul ? "matmul " + sizes
                                          : fmt::format("one_call_matmul B={} {}", p.batch, sizes);
  }
  std::string text = fmt::format(
      "convolution N={} H={} W={} C={} OC={} groups={} kernel={}x{} strides={}x{} "
      "padding={},{},{},{}",
      p.batch, p.y.input, p.x.input, p.channels, p.out_channels, p.groups, p.y.window, p.x.window,
      p.y.stride, p.x.stride, p.y.before, p.y.after, p.x.before, p.x.after);
  if (p.y.dilation != 1 || p.x.dilation != 1) {
    text += fmt::format(" dilations={}x{}", p.y.dilation, p.x.dilation);
  }
  if (p.upsampling)
    text += fmt::format(" upsampling={}x{}", p.upsampling.rows, p.upsampling.columns);
  return text;
}

std::string describe_activation(const Activation& activation) {
  if (activation == Activation::none()) return "";
  if (activation == Activation::relu()) return " activation=relu";
  if (activation.kind == Activation::Kind::kGelu) return " activation=gelu";
  if (activation.kind == Activation::Kind::kHardSwish) return " activation=hard_swish";
  if (activation.kind == Activation::Kind::kSilu) return " activation=silu";
  if (activation.kind == Activation::Kind::kGeluTanh) return " activation=gelu_tanh";
  return fmt::format(" activation=clip({},{})", activation.low, activation.high);
}

std::string describe_blocks(const BlockFormat& blocks) {
  constexpr std::array kNumbers = {"none", "uint8", "float32", "bfloat16", "float16"};
  return fmt::format(" weight_bits={} block={} block_scales={} block_zero_points={}", blocks.bits,
                     blocks.size(), kNumbers.at(static_cast<int>(blocks.scales)),
                     kNumbers.at(static_cast<int>(blocks.zero_points)));
}

}  // namespace

Problem Problem::with_rows(std::int64_t count) const {
  Problem flat = *this;
  flat.batch = matrices();
  flat.y = {};
  flat.x = {.input = count, .output = count};
  return flat;
}

Problem Problem::with_usual_size() const {
  Problem usual = *this;
  usual.threads = 1;
  if (is_flat()) return usual.with_rows(128);
  usual.batch = 1;
  for (AxisGeometry* axis : {&usual.y, &usual.x}) {
    axis->output = 28;
    axis->input = (axis->output - 1) * axis->stride + axis->span();
    axis->before = axis->after = 0;
  }
  return usual;
}

Problem Problem::as_row() const {
  const std::int64_t width = x.input;
  if (x.window != 1 || x.before != 0 || x.output != width || width >= 64) return *this;
  if (width > 1 && (y.stride != 1 || x.stride != 1)) return *this;
  Problem row = *this;
  row.y = {};
  row.x = y;
  for (std::int64_t* size :
       {&row.x.input, &row.x.dilation, &row.x.before, &row.x.after, &row.x.output}) {
    *size *= width;
  }
  return row;
}

Problem Problem::with_any_gaps() const {
  Problem loose = *this;
  if (input_stride != channels) loose.input_stride = kAnyGaps;
  if (output_stride != output_columns()) loose.output_stride = kAnyGaps;
  if (has_residual && residual_stride != output_columns()) loose.residual_stride = kAnyGaps;
  return loose;
}

Problem Problem::layer() const {
  Problem layer = with_any_gaps();
  layer.batch = 0;
  for (AxisGeometry* axis : {&layer.y, &layer.x}) {
    axis->input = axis->output = axis->before = axis->after = 0;
  }
  layer.weights_layout = 0;
  return layer;
}

std::uint32_t Problem::hash_of_size() const {
  std::uint64_t hash = 0;
  for (const std::int64_t size : {batch, y.input, x.input, input_stride, output_stride,
                                  residual_stride, std::int64_t{threads}}) {
    hash = mix_into_hash(hash, size);
  }
  return static_cast<std::uint32_t>(hash >> 32);
}

std::string Problem::describe() const {
  constexpr std::array kRoutes = {"auto", "onednn", "onednn-matmul", "highway"};
  std::string text = describe_shape(*this);
  const auto add_if = [&text](bool differs, const char* name, const auto& value) {
    if (differs) text += fmt::format(" {}={}", name, value);
  };
  text += fmt::format(" src={} dst={}", to_string(has_real_input() ? real_input_type : input_type),
                      to_string(output_type));
  add_if(granularity != Granularity::kPerTensor, "src_scales",
         granularity == Granularity::kPerRow ? "per_row" : "per_block");
  if (blocks) text += describe_blocks(blocks);
  add_if(weight_zero_points, "weight_zero_points", "any");
  add_if(gated, "gated", "yes");
  add_if(has_residual, "residual", to_string(residual_type));
  text += describe_activation(activation());
  const auto stride = [](std::int64_t value) {
    return value == kAnyGaps ? "any" : std::to_string(value);
  };
  add_if(input_stride != channels, "src_stride", stride(input_stride));
  add_if(output_stride != output_columns(), "dst_stride", stride(output_stride));
  add_if(has_residual && residual_stride != output_columns(), "residual_stride",
         stride(residual_stride));
  add_if(transposed_input, "src_order", "transposed");
  add_if(transposed_weights, "weights_order", "transposed");
  add_if(per_channel_output, "dst_scales", "per_channel");
  add_if(symmetric, "zero_points", "none");
  add_if(varying_rows, "rows", "varying");
  add_if(safe_pairs, "pairs", "safe");
  add_if(few_unsafe_pairs, "pairs", "mostly_safe");
  add_if(chain != 1, "chain", chain);
  add_if(allows_saturation, "saturation", "allowed");
  add_if(reproducible, "bits", "reproducible");
  add_if(cancels, "cancels", "yes");
  add_if(exact_input_bits != 8, "exact_bits", exact_input_bits);
  add_if(weights_layout != 0, "weights_layout", weights_layout);
  if (kernel != 0) text += fmt::format(" on={}", kernels()[kernel - 1]);
  return text + fmt::format(" route={} threads={}", kRoutes[static_cast<int>(route)], threads);
}

}  // namespace qfuse::detail
