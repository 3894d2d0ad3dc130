#include "primitives/product/problem.h"

#include <fmt/format.h>

#include <array>

namespace qfuse::detail {
namespace {

std::string describe_shape(const Problem& p) {
  if (p.kind != ProductKind::kConvolution) {
    const std::string sizes = fmt::format("M={} K={} N={}", p.x.input, p.channels, p.out_channels);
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
  return text;
}

std::string describe_activation(const Activation& activation) {
  if (activation == Activation::none()) return "";
  if (activation == Activation::relu()) return " activation=relu";
  if (activation.kind == Activation::Kind::kGelu) return " activation=gelu";
  if (activation.kind == Activation::Kind::kHardSwish) return " activation=hard_swish";
  return fmt::format(" activation=clip({},{})", activation.low, activation.high);
}

}  // namespace

std::string Problem::describe() const {
  constexpr std::array kRoutes = {"auto", "onednn", "onednn-matmul", "highway"};
  std::string text = describe_shape(*this);
  const auto add_if = [&text](bool differs, const char* name, const auto& value) {
    if (differs) text += fmt::format(" {}={}", name, value);
  };
  text += fmt::format(" src={} dst={}", to_string(input_type), to_string(output_type));
  add_if(has_residual, "residual", to_string(residual_type));
  text += describe_activation(activation());
  add_if(input_stride != channels, "src_stride", input_stride);
  add_if(output_stride != out_channels, "dst_stride", output_stride);
  add_if(has_residual && residual_stride != out_channels, "residual_stride", residual_stride);
  add_if(transposed_rows != 0, "transposed_rows", transposed_rows);
  add_if(per_channel_output, "dst_scales", "per_channel");
  add_if(symmetric, "zero_points", "none");
  add_if(safe_pairs, "pairs", "safe");
  add_if(exact_input_bits != 8, "exact_bits", exact_input_bits);
  return text + fmt::format(" route={} threads={}", kRoutes[static_cast<int>(route)], threads);
}

}  // namespace qfuse::detail
