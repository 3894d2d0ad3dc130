#include "tools/tf_ops/ops.h"

#include <algorithm>
#include <array>

#include "qfuse/tf.h"
#include "tools/tf_ops/call.h"
#include "tools/tf_ops/refuse.h"

// Arguments are read in braces or in statements of their own, which fixes the order, so that a
// call with several faults is refused in the same way by every build.

namespace qfuse::tf_ops {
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

Prepared prepare_conv(Call& first, ConvOp op) {
  const tf::ConvWeights weights{.filter = first.input("filter", "Tfilter"),
                                .bias = if_given(first, "bias", "Tbias"),
                                .min_filter = first.input("min_filter"),
                                .max_filter = first.input("max_filter")};
  const tf::ConvAttributes attributes{.strides = first.integers("strides"),
                                      .padding = padding(first),
                                      .dilations = first.integers("dilations", Integers(4, 1)),
                                      .padding_list = first.integers("padding_list", Integers())};
  const tf::PreparedConv conv(first.context(), op, weights, attributes);
  auto run = [conv, ranges = weights.min_filter.tensor().shape,
              is_padded = !attributes.padding_list.empty()](Call& call) {
    const tf::ConvInputs inputs{.input = call.input("input", "Tinput"),
                                .min_input = call.input("min_input"),
                                .max_input = call.input("max_input"),
                                .min_freezed_output = if_given(call, "min_freezed_output"),
                                .max_freezed_output = if_given(call, "max_freezed_output"),
                                .summand = if_given(call, "summand", "Tsummand"),
                                .min_summand = if_given(call, "min_summand"),
                                .max_summand = if_given(call, "max_summand")};
    const TensorSpec spec = conv.output_spec(inputs.input.shape);
    const TensorView output = call.output("output", call.fixed_output_type("out_type", spec.type),
                                          spec.shape, is_padded ? "padding_list" : "");
    if (spec.type == DataType::kInt32) {
      conv.run(inputs, {output, call.float_output("min_output", ranges),
                        call.float_output("max_output", ranges)});
    } else {
      call.range_outputs("min_output", "max_output", conv.run(inputs, {.output = output}));
    }
  };
  return {std::move(run), [conv] { return conv.plain_weights(); }};
}

Prepared prepare_matmul(Call& first, MatMulOp op) {
  const tf::MatMulWeights weights{.b = first.input("b", "T2"),
                                  .bias = first.input("bias", "Tbias"),
                                  .min_b = first.input("min_b"),
                                  .max_b = first.input("max_b")};
  const tf::MatMulAttributes attributes{
      .transpose_a = first.flag("transpose_a"),
      .transpose_b = first.flag("transpose_b"),
      .input_quant_mode = first.choice<tf::InputQuantMode>(
          "input_quant_mode", {"MIN_FIRST", "SCALED"}, tf::InputQuantMode::kMinFirst)};
  const tf::PreparedMatMul matmul(first.context(), op, weights, attributes);
  const auto run = [op, matmul](Call& call) {
    const tf::MatMulInputs inputs{.a = call.input("a", "T1"),
                                  .min_a = call.input("min_a"),
                                  .max_a = call.input("max_a"),
                                  .min_freezed_output = if_given(call, "min_freezed_output"),
                                  .max_freezed_output = if_given(call, "max_freezed_output")};
    const TensorSpec spec = matmul.output_spec(inputs.a.shape);
    const Range out = matmul.run(
        inputs, call.output("out", call.fixed_output_type("Toutput", spec.type), spec.shape));
    if (op != MatMulOp::kWithBiasAndDequantize) call.range_outputs("min_out", "max_out", out);
  };
  return {run, [matmul] { return matmul.plain_weights(); }};
}

template <ConvOp Which>
Prepared conv(Call& call) {
  return prepare_conv(call, Which);
}

template <MatMulOp Which>
Prepared matmul(Call& call) {
  return prepare_matmul(call, Which);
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
    {"QuantizedConv2DPerChannel", nullptr, conv<ConvOp::kConv2DPerChannel>},
    {"QuantizedConv2DWithBias", nullptr, conv<ConvOp::kConv2DWithBias>},
    {"QuantizedConv2DWithBiasAndRelu", nullptr, conv<ConvOp::kConv2DWithBiasAndRelu>},
    {"QuantizedConv2DWithBiasAndReluAndRequantize", nullptr,
     conv<ConvOp::kConv2DWithBiasAndReluAndRequantize>},
    {"QuantizedConv2DWithBiasAndRequantize", nullptr, conv<ConvOp::kConv2DWithBiasAndRequantize>},
    {"QuantizedConv2DWithBiasSignedSumAndReluAndRequantize", nullptr,
     conv<ConvOp::kConv2DWithBiasSignedSumAndReluAndRequantize>},
    {"QuantizedConv2DWithBiasSumAndReluAndRequantize", nullptr,
     conv<ConvOp::kConv2DWithBiasSumAndReluAndRequantize>},
    {"QuantizedDepthwiseConv2D", nullptr, conv<ConvOp::kDepthwiseConv2D>},
    {"QuantizedDepthwiseConv2DWithBias", nullptr, conv<ConvOp::kDepthwiseConv2DWithBias>},
    {"QuantizedDepthwiseConv2DWithBiasAndRelu", nullptr,
     conv<ConvOp::kDepthwiseConv2DWithBiasAndRelu>},
    {"QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize", nullptr,
     conv<ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize>},
    {"QuantizedMatMulWithBias", nullptr, matmul<MatMulOp::kWithBias>},
    {"QuantizedMatMulWithBiasAndDequantize", nullptr, matmul<MatMulOp::kWithBiasAndDequantize>},
    {"QuantizedMatMulWithBiasAndRelu", nullptr, matmul<MatMulOp::kWithBiasAndRelu>},
    {"QuantizedMatMulWithBiasAndReluAndRequantize", nullptr,
     matmul<MatMulOp::kWithBiasAndReluAndRequantize>},
    {"QuantizedMatMulWithBiasAndRequantize", nullptr, matmul<MatMulOp::kWithBiasAndRequantize>},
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

}  // namespace qfuse::tf_ops
