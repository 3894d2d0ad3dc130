#include "tools/cases/ops.h"

#include <algorithm>
#include <array>

#include "qfuse/tf.h"
#include "tools/cases/call.h"
#include "tools/cases/refuse.h"

// Arguments are read in braces or in statements of their own, which fixes the order, so that a
// case with several faults is refused in the same way by every build.

namespace qfuse::cases {
namespace {

using Integers = std::vector<std::int64_t>;
using tf::ConvOp;
using tf::MatMulOp;

constexpr std::int64_t kPerTensor = -1;

struct RangeInputs {
  tf::Floats min{};
  tf::Floats max{};
};

RangeInputs range(Call& call, std::string_view min, std::string_view max) {
  return {call.input(min), call.input(max)};
}

/// The library knows which inputs each op of a family needs, and refuses the rest.
tf::Floats if_given(Call& call, std::string_view name) {
  return call.has_input(name) ? tf::Floats(call.input(name)) : tf::Floats();
}

std::optional<ConstTensorView> if_given(Call& call, std::string_view name, std::string_view type) {
  if (!call.has_input(name)) return std::nullopt;
  return call.input(name, type);
}

tf::Padding padding(Call& call) { return call.choice<tf::Padding>("padding", {"VALID", "SAME"}); }

tf::QuantizeMode quantize_mode(Call& call) {
  return call.choice<tf::QuantizeMode>("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"},
                                       tf::QuantizeMode::kMinCombined);
}

void run_conv(Call& call, ConvOp op) {
  const tf::ConvInputs inputs{.input = call.input("input", "Tinput"),
                              .min_input = call.input("min_input"),
                              .max_input = call.input("max_input"),
                              .min_freezed_output = if_given(call, "min_freezed_output"),
                              .max_freezed_output = if_given(call, "max_freezed_output"),
                              .summand = if_given(call, "summand", "Tsummand"),
                              .min_summand = if_given(call, "min_summand"),
                              .max_summand = if_given(call, "max_summand")};
  const tf::ConvWeights weights{.filter = call.input("filter", "Tfilter"),
                                .bias = if_given(call, "bias", "Tbias"),
                                .min_filter = call.input("min_filter"),
                                .max_filter = call.input("max_filter")};
  const tf::ConvAttributes attributes{.strides = call.integers("strides"),
                                      .padding = padding(call),
                                      .dilations = call.integers("dilations", Integers(4, 1)),
                                      .padding_list = call.integers("padding_list", Integers())};
  const tf::PreparedConv conv(call.context(), op, weights, attributes);
  const TensorSpec spec = conv.output_spec(inputs.input.shape);
  const TensorView output =
      call.output("output", call.fixed_output_type("out_type", spec.type), spec.shape,
                  attributes.padding_list.empty() ? "" : "padding_list");
  if (spec.type == DataType::kInt32) {
    const Shape ranges = weights.min_filter.tensor().shape;
    conv.run(inputs, {output, call.float_output("min_output", ranges),
                      call.float_output("max_output", ranges)});
  } else {
    call.range_outputs("min_output", "max_output", conv.run(inputs, {.output = output}));
  }
}

void run_matmul(Call& call, MatMulOp op) {
  const tf::MatMulInputs inputs{.a = call.input("a", "T1"),
                                .min_a = call.input("min_a"),
                                .max_a = call.input("max_a"),
                                .min_freezed_output = if_given(call, "min_freezed_output"),
                                .max_freezed_output = if_given(call, "max_freezed_output")};
  const tf::MatMulWeights weights{.b = call.input("b", "T2"),
                                  .bias = call.input("bias", "Tbias"),
                                  .min_b = call.input("min_b"),
                                  .max_b = call.input("max_b")};
  const tf::MatMulAttributes attributes{
      .transpose_a = call.flag("transpose_a"),
      .transpose_b = call.flag("transpose_b"),
      .input_quant_mode = call.choice<tf::InputQuantMode>(
          "input_quant_mode", {"MIN_FIRST", "SCALED"}, tf::InputQuantMode::kMinFirst)};
  const tf::PreparedMatMul matmul(call.context(), op, weights, attributes);
  const TensorSpec spec = matmul.output_spec(inputs.a.shape);
  const Range out = matmul.run(
      inputs, call.output("out", call.fixed_output_type("Toutput", spec.type), spec.shape));
  if (op != MatMulOp::kWithBiasAndDequantize) call.range_outputs("min_out", "max_out", out);
}

template <ConvOp Which>
void conv(Call& call) {
  run_conv(call, Which);
}

template <MatMulOp Which>
void matmul(Call& call) {
  run_matmul(call, Which);
}

template <auto Function>
void pool(Call& call) {
  const ConstTensorView input = call.input("input", "T");
  const RangeInputs in = range(call, "min_input", "max_input");
  const tf::PoolAttributes attributes{.ksize = call.integers("ksize"),
                                      .strides = call.integers("strides"),
                                      .padding = padding(call)};
  const TensorView output =
      call.output("output", input.type, tf::pool_output_shape(input.shape, attributes));
  call.range_outputs("min_output", "max_output",
                     Function(call.context(), input, in.min, in.max, attributes, output));
}

template <auto Function, typename... MaxValue>
void run_relu(Call& call, const MaxValue&... max_value) {
  const ConstTensorView features = call.input("features", "Tinput");
  const RangeInputs in = range(call, "min_features", "max_features");
  const TensorView activations =
      call.output("activations", call.fixed_output_type("out_type", features.type), features.shape);
  call.range_outputs("min_activations", "max_activations",
                     Function(call.context(), features, max_value..., in.min, in.max, activations));
}

void relu(Call& call) { run_relu<tf::quantized_relu>(call); }
void relu6(Call& call) { run_relu<tf::quantized_relu6>(call); }
void relu_x(Call& call) { run_relu<tf::quantized_relu_x>(call, call.input("max_value")); }

void concat(Call& call) {
  const ConstTensorView dim = call.int32_input("concat_dim");
  if (dim.shape.rank() != 0) {
    refuse("concat_dim", "has shape {}, expected a scalar", qfuse::to_string(dim.shape));
  }
  std::vector<ConstTensorView> values;
  std::vector<tf::Floats> mins;
  std::vector<tf::Floats> maxes;
  const auto next = [&](std::string_view list) {
    return fmt::format("{}:{}", list, values.size());
  };
  do {
    mins.emplace_back(call.input(next("input_mins")));
    maxes.emplace_back(call.input(next("input_maxes")));
    values.push_back(call.input(next("values"), "T"));
  } while (call.has_input(next("values")));
  if (const std::int64_t count = call.integer("N", std::ssize(values));
      count != std::ssize(values)) {
    refuse("N", "is {}, but there are {} values", count, values.size());
  }
  const std::int64_t axis = *static_cast<const std::int32_t*>(dim.data);
  const TensorView output =
      call.output("output", values[0].type, tf::concat_output_shape(axis, values));
  call.range_outputs("output_min", "output_max",
                     tf::quantized_concat(call.context(), axis, values, mins, maxes, output));
}

void quantize_v2(Call& call) {
  const ConstTensorView input = call.input("input");
  const RangeInputs in = range(call, "min_range", "max_range");
  const tf::QuantizeAttributes attributes{
      .mode = quantize_mode(call),
      .round_mode = call.choice<tf::RoundMode>(
          "round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}, tf::RoundMode::kHalfAwayFromZero),
      .narrow_range = call.flag("narrow_range"),
      .axis = call.integer("axis", kPerTensor),
      .ensure_minimum_range =
          call.real("ensure_minimum_range", tf::QuantizeAttributes().ensure_minimum_range)};
  const Shape ranges = in.min.tensor().shape;
  tf::quantize_v2(
      call.context(), input, in.min, in.max, attributes,
      {call.output("output", call.output_type("T", "output"), input.shape),
       call.float_output("output_min", ranges), call.float_output("output_max", ranges)});
}

void dequantize(Call& call) {
  const ConstTensorView input = call.input("input", "T");
  const RangeInputs in = range(call, "min_range", "max_range");
  const tf::DequantizeAttributes attributes{.mode = quantize_mode(call),
                                            .narrow_range = call.flag("narrow_range"),
                                            .axis = call.integer("axis", kPerTensor)};
  tf::dequantize(
      call.context(), input, in.min, in.max, attributes,
      call.output("output", call.fixed_output_type("dtype", DataType::kFloat32), input.shape));
}

void requantization_range(Call& call) {
  const ConstTensorView input = call.input("input", "Tinput");
  const RangeInputs in = range(call, "input_min", "input_max");
  call.range_outputs("output_min", "output_max",
                     tf::requantization_range(call.context(), input, in.min, in.max));
}

void requantization_range_per_channel(Call& call) {
  const ConstTensorView input = call.input("input", "T");
  const RangeInputs in = range(call, "input_min", "input_max");
  call.range_outputs("output_min", "output_max",
                     tf::requantization_range_per_channel(call.context(), input, in.min, in.max,
                                                          call.real("clip_value_max")));
}

template <auto Function>
void run_requantize(Call& call, std::string_view input_type, std::optional<DataType> out_type) {
  const ConstTensorView input = call.input("input", input_type);
  const RangeInputs in = range(call, "input_min", "input_max");
  const RangeInputs out = range(call, "requested_output_min", "requested_output_max");
  const TensorView output =
      call.output("output", call.output_type("out_type", "output", out_type), input.shape);
  call.range_outputs("output_min", "output_max",
                     Function(call.context(), input, in.min, in.max, out.min, out.max, output));
}

void requantize(Call& call) { run_requantize<tf::requantize>(call, "Tinput", std::nullopt); }
void requantize_per_channel(Call& call) {
  run_requantize<tf::requantize_per_channel>(call, "T", DataType::kUInt8);
}

tf::UniformQuantization uniform_quantization(Call& call, const std::string& prefix = "") {
  return {.scales = call.input(prefix + "scales"),
          .zero_points = call.int32_input(prefix + "zero_points"),
          .quantization_axis = call.integer(prefix + "quantization_axis", kPerTensor),
          .quantization_min_val = call.integer(prefix + "quantization_min_val"),
          .quantization_max_val = call.integer(prefix + "quantization_max_val")};
}

void uniform_clip(Call& call) {
  const ConstTensorView operand = call.input("operand", "T");
  const ConstTensorView min = call.input("min");
  const ConstTensorView max = call.input("max");
  const tf::UniformQuantization quantization = uniform_quantization(call);
  tf::uniform_quantized_clip_by_value(call.context(), operand, min, max, quantization,
                                      call.output("output", operand.type, operand.shape));
}

void uniform_quantize(Call& call) {
  const ConstTensorView input = call.input("input", "Tin");
  const tf::UniformQuantization quantization = uniform_quantization(call);
  tf::uniform_quantize(call.context(), input, quantization,
                       call.output("output", call.output_type("Tout", "output"), input.shape));
}

void uniform_dequantize(Call& call) {
  const ConstTensorView input = call.input("input", "Tin");
  const tf::UniformQuantization quantization = uniform_quantization(call);
  tf::uniform_dequantize(
      call.context(), input, quantization,
      call.output("output", call.fixed_output_type("Tout", DataType::kFloat32), input.shape));
}

void uniform_requantize(Call& call) {
  const ConstTensorView input = call.input("input", "Tin");
  const tf::UniformQuantization from = uniform_quantization(call, "input_");
  const tf::UniformQuantization to = uniform_quantization(call, "output_");
  const DataType type = call.output_type("Tout", "output", DataType::kInt8);
  tf::uniform_requantize(call.context(), input, from, to, call.output("output", type, input.shape));
}

constexpr auto kOps = std::to_array<Op>({
    {"Dequantize", dequantize},
    {"QuantizeV2", quantize_v2},
    {"QuantizedAvgPool", pool<tf::quantized_avg_pool>},
    {"QuantizedConcat", concat},
    {"QuantizedConv2DPerChannel", conv<ConvOp::kConv2DPerChannel>},
    {"QuantizedConv2DWithBias", conv<ConvOp::kConv2DWithBias>},
    {"QuantizedConv2DWithBiasAndRelu", conv<ConvOp::kConv2DWithBiasAndRelu>},
    {"QuantizedConv2DWithBiasAndReluAndRequantize",
     conv<ConvOp::kConv2DWithBiasAndReluAndRequantize>},
    {"QuantizedConv2DWithBiasAndRequantize", conv<ConvOp::kConv2DWithBiasAndRequantize>},
    {"QuantizedConv2DWithBiasSignedSumAndReluAndRequantize",
     conv<ConvOp::kConv2DWithBiasSignedSumAndReluAndRequantize>},
    {"QuantizedConv2DWithBiasSumAndReluAndRequantize",
     conv<ConvOp::kConv2DWithBiasSumAndReluAndRequantize>},
    {"QuantizedDepthwiseConv2D", conv<ConvOp::kDepthwiseConv2D>},
    {"QuantizedDepthwiseConv2DWithBias", conv<ConvOp::kDepthwiseConv2DWithBias>},
    {"QuantizedDepthwiseConv2DWithBiasAndRelu", conv<ConvOp::kDepthwiseConv2DWithBiasAndRelu>},
    {"QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize",
     conv<ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize>},
    {"QuantizedMatMulWithBias", matmul<MatMulOp::kWithBias>},
    {"QuantizedMatMulWithBiasAndDequantize", matmul<MatMulOp::kWithBiasAndDequantize>},
    {"QuantizedMatMulWithBiasAndRelu", matmul<MatMulOp::kWithBiasAndRelu>},
    {"QuantizedMatMulWithBiasAndReluAndRequantize",
     matmul<MatMulOp::kWithBiasAndReluAndRequantize>},
    {"QuantizedMatMulWithBiasAndRequantize", matmul<MatMulOp::kWithBiasAndRequantize>},
    {"QuantizedMaxPool", pool<tf::quantized_max_pool>},
    {"QuantizedRelu", relu},
    {"QuantizedRelu6", relu6},
    {"QuantizedReluX", relu_x},
    {"RequantizationRange", requantization_range},
    {"RequantizationRangePerChannel", requantization_range_per_channel},
    {"Requantize", requantize},
    {"RequantizePerChannel", requantize_per_channel},
    {"UniformDequantize", uniform_dequantize},
    {"UniformQuantize", uniform_quantize},
    {"UniformQuantizedClipByValue", uniform_clip},
    {"UniformRequantize", uniform_requantize},
});

}  // namespace

std::span<const Op> all_ops() { return kOps; }

const Op* find_op(std::string_view name) {
  const auto* op = std::ranges::find(kOps, name, &Op::name);
  return op == kOps.end() ? nullptr : op;
}

}  // namespace qfuse::cases
