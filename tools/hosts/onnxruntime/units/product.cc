#include "tools/hosts/onnxruntime/units/product.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <utility>

#include "qfuse/limits.h"
#include "qfuse/matmul.h"
#include "tools/hosts/onnxruntime/units/coded.h"

namespace qfuse::ort {
namespace {

// The scales and zero points of constant codes. Either value may be left out.
void read_quantization(const Graph& graph, ValueId scale, ValueId zero_point, Weights& weights) {
  const auto fixed = [&](ValueId value) {
    const std::optional<Constant> constant = graph.constant(value);
    if (!constant || constant->size() == 0)
      throw Declined("the scale or the zero point of its weights is not a constant");
    if (constant->shape.rank() > 1 &&
        constant->size() != constant->shape[constant->shape.rank() - 1]) {
      throw Declined("its weights are quantized along more than one axis");
    }
    return *constant;
  };
  weights.scales = {1};
  weights.zero_points = {0};
  if (scale != kNoValue) {
    const std::span<const float> scales = fixed(scale).reals();
    weights.scales.assign(scales.begin(), scales.end());
  }
  if (zero_point == kNoValue) return;
  const Constant points = fixed(zero_point);
  weights.zero_points.resize(points.size());
  for (std::int64_t i = 0; i < points.size(); ++i)
    weights.zero_points[i] = static_cast<std::int32_t>(points.integer(i));
}

// As ONNX's MatMul, which takes a vector for a row on the left and for a column on the right.
void multiply_activations(Frame& frame, const Context& context, ConstTensorView a,
                          ConstTensorView b, const Codes& result) {
  const bool is_row = a.shape.rank() == 1;
  const bool is_column = b.shape.rank() == 1;
  if (is_row) a.shape = {1, a.shape[0]};
  if (is_column) b.shape = {b.shape[0], 1};
  if (b.shape.rank() == 0)
    throw std::invalid_argument("an operand is a scalar, expected rank 1 or more");
  // The library has a limit on columns, so it gets them in parts.
  const std::int64_t columns = b.row_stride = b.shape[b.shape.rank() - 1];
  b.shape[b.shape.rank() - 1] = std::min(columns, limits::kMaxChannels);
  Shape matrices = matmul_output_shape(a.shape, b.shape);
  matrices[matrices.rank() - 1] = columns;
  Integers dims(matrices.begin(), matrices.end());
  if (is_row) dims.erase(dims.end() - 2);
  if (is_column) dims.pop_back();
  const TensorView output = write_codes(frame, result, Shape(dims), Layout::kOnnx);
  if (!std::isfinite(a.quantization.scale) || !std::isfinite(b.quantization.scale))
    return fill_with_nan(output);
  for (std::int64_t first = 0; first < columns && matrices.elements() > 0;
       first += limits::kMaxChannels) {
    ConstTensorView from = b;
    TensorView to{static_cast<std::byte*>(output.data) + first * size_of(output.type), output.type,
                  matrices, output.quantization, columns};
    if (b.shape.elements() > 0) from.data = static_cast<const std::byte*>(b.data) + first;
    from.shape[b.shape.rank() - 1] = to.shape[matrices.rank() - 1] =
        std::min(columns - first, limits::kMaxChannels);
    matmul(context, a, from, to);
  }
}

}  // namespace

ConstTensorView Weights::view(const Shape& as_shape, int channel_axis) const {
  Quantization quantization{.scale = scales[0], .zero_point = zero_points[0], .axis = channel_axis};
  if (scales.size() > 1) quantization.scales = scales;
  if (zero_points.size() > 1) quantization.zero_points = zero_points;
  return {widened.empty() ? data : widened.data(), type, as_shape, quantization};
}

Product::Signature Product::signature_of(const Node& node) {
  if (node.op.ends_with("QLinearConv") || node.op == "QLinearMatMul")
    return {1, 2, 3, 4, 5, 8, 6, 7};
  if (node.op == "com.microsoft.QGemm") return {1, 2, 3, 4, 5, 6, 7, 8};
  if (node.op == "ConvInteger" || node.op == "MatMulInteger")
    return {.zero_point = 2, .weight_zero_point = 3};
  if (node.op == "com.microsoft.MatMulIntegerToFloat") return {2, 4, 1, 3, 5, 6};
  if (node.op == "com.microsoft.QAttention") return {3, 6, 1, 4, 7, 2};
  if (node.op == "com.microsoft.DynamicQuantizeMatMul")
    return {.weight_scale = 2, .weight_zero_point = 3, .bias = 4};
  return {.bias = 2, .is_qdq = true};
}

Product::Product(Match& match) : match_(match), signature_(signature_of(match.anchor)) {
  if (match.anchor.op == "com.microsoft.DynamicQuantizeMatMul") {
    match.use(operand(0), {DataType::kFloat32});
    input = {.codes = {operand(0)}, .by_range = true};
  } else if (quantizes_only_weights()) {
    input = {.codes = {operand(0), match.use(operand(0), {DataType::kFloat32})}};
  } else {
    input = read_factor(0, signature_.scale, signature_.zero_point, "its input");
  }
}

bool Product::quantizes_only_weights() const {
  const Node* source = match_.graph.value(operand(0)).producer;
  return (match_.anchor.op == "MatMul" || match_.anchor.op == "Gemm") && rank_of_weights() == 2 &&
         (source == nullptr || source->op != "DequantizeLinear");
}

Factor Product::read_factor(int codes, int scale, int zero_point, const char* role) {
  if (signature_.is_qdq) return {match_.dequantized(operand(codes), role)};
  if (signature_.output_scale >= 0)
    return {match_.use(match_.codes(operand(codes), operand(scale), operand(zero_point)))};
  const Factor factor{
      {operand(codes), match_.use(operand(codes), {DataType::kUInt8, DataType::kInt8})},
      operand(scale),
      operand(zero_point)};
  for (const ValueId value : {factor.scale, factor.zero_point}) {
    if (value == kNoValue) continue;
    if (!match_.graph.has_one_element(value))
      throw Declined(std::string(role) + " may have more than one scale or zero point");
    match_.use(value, {value == factor.scale ? DataType::kFloat32 : factor.codes.type});
  }
  return factor;
}

int Product::rank_of_weights() const {
  ValueId codes = operand(signature_.weights);
  if (signature_.is_qdq) {
    const Node* node = match_.producer(codes, "DequantizeLinear");
    codes = node ? node->input(0) : kNoValue;
  }
  const std::optional<Constant> constant = match_.graph.constant(codes);
  return constant ? constant->shape.rank() : -1;
}

const Weights& Product::read_weights() {
  const Graph& graph = match_.graph;
  const Node& source =
      signature_.is_qdq ? match_.cover_dequantize(operand(1), "its weight tensor") : match_.anchor;
  const Signature at = signature_.is_qdq
                           ? Signature{.weights = 0, .weight_scale = 1, .weight_zero_point = 2}
                           : signature_;
  const std::optional<Constant> constant = graph.constant(source.input(at.weights));
  if (!constant)
    throw Declined("its weights are computed at run time, or are an input of the graph");
  if (source.integer("block_size", 0) != 0)
    throw Declined("its weights are in blocks, and its input is quantized");
  weights_.shape = constant->shape;
  weights_.data = constant->data;
  if (constant->has_four_bits()) {
    weights_.widened.resize(constant->size());
    for (std::int64_t i = 0; i < constant->size(); ++i)
      weights_.widened[i] = static_cast<std::int8_t>(constant->integer(i));
  } else {
    weights_.type = data_type_of(constant->type).value_or(DataType::kFloat32);
    if (size_of(weights_.type) != 1)
      throw Declined("its weights are " + name_of(constant->type) +
                     ", and qfuse takes 4 or 8 bits");
  }
  read_quantization(graph, source.input(at.weight_scale), source.input(at.weight_zero_point),
                    weights_);
  if (const std::int64_t axis = source.integer("axis", 1);
      signature_.is_qdq && weights_.scales.size() > 1) {
    if (std::abs(axis) > weights_.shape.rank())
      throw Declined("its weights are quantized along an axis that they lack");
    weights_.axis = static_cast<int>(axis < 0 ? axis + weights_.shape.rank() : axis);
  }
  return weights_;
}

bool Product::is_bias(ValueId value, const Channels& channels) const {
  if (const Node* node = match_.producer(value, "DequantizeLinear")) value = node->input(0);
  const std::optional<Constant> constant = match_.graph.constant(value);
  if (!constant) return false;
  const Shape& shape = constant->shape;
  return (constant->size() == 1 || constant->size() == channels.count) &&
         (shape.rank() < 2 || (shape.rank() == 2 && shape[0] == 1));
}

std::vector<float> Product::read_bias(const Channels& channels) {
  const Graph& graph = match_.graph;
  ValueId value = operand(signature_.bias);
  if (value == kNoValue) return {};
  if (!is_bias(value, channels))
    throw Declined("its bias is not a constant for each output channel");
  Weights coding{.scales = {1}, .zero_points = {0}};
  const bool is_dequantized = match_.producer(value, "DequantizeLinear") != nullptr;
  if (is_dequantized) {
    const Node& node = match_.cover_dequantize(value, "its bias");
    read_quantization(graph, node.input(1), node.input(2), coding);
    if (node.integer("block_size", 0) != 0) throw Declined("its bias is quantized in blocks");
    node.ignore({"axis"});  // Only one has more than one element.
    value = node.input(0);
  }
  const std::optional<Constant> constant = graph.constant(value);
  const auto fits = [&](std::int64_t size) { return size == 1 || size == channels.count; };
  if (!constant || !fits(std::ssize(coding.scales)) || !fits(std::ssize(coding.zero_points)))
    throw Declined("its bias has not one scale for each output channel");
  std::vector<float> reals;
  for (std::int64_t channel = 0; channel < channels.count; ++channel) {
    const std::int64_t i = channel % constant->size();
    if (constant->is_real()) {
      reals.push_back(constant->reals()[i]);
    } else if (is_dequantized) {
      const std::int64_t steps =
          constant->integer(i) - coding.zero_points[i % coding.zero_points.size()];
      reals.push_back(static_cast<float>(steps) * coding.scales[i % coding.scales.size()]);
    } else {
      code_bias_.push_back(static_cast<std::int32_t>(constant->integer(i)));
    }
  }
  return reals;
}

void Product::read_ending(const Channels& channels, float alpha, float beta) {
  if (channels.count < 1 || weights_.shape.elements() == 0) throw Declined("its weights are empty");
  const ValueId output = match_.anchor.output();
  // ONNX Runtime turns a MatMul and the Add after it into a Gemm.
  const ValueId added = operand(signature_.bias);
  const bool has_residual =
      match_.anchor.op == "Gemm" && added != kNoValue && beta == 1 && !is_bias(added, channels);
  std::vector<float> bias = has_residual ? std::vector<float>() : read_bias(channels);
  for (float& value : bias) value *= beta;
  if (operand(signature_.output_scale) != kNoValue) {
    ending.output = match_.codes(output, operand(signature_.output_scale),
                                 operand(signature_.output_zero_point));
  } else if (!code_bias_.empty()) {
    ending.output = {output, DataType::kFloat32};
  } else if (!gives_sums()) {
    ending =
        cover_ending(match_, output, channels, std::move(bias), has_residual ? added : kNoValue);
  } else if (std::optional<Rescaling> rescaling = cover_rescaling(match_, output, channels)) {
    input.scale = rescaling->input_scale;
    if (input.scale != kNoValue) match_.use(input.scale, {DataType::kFloat32});
    weights_.scales = std::move(rescaling->weight_scales);
    ending = cover_ending(match_, rescaling->real, channels, std::move(rescaling->bias));
  } else {
    ending.output = {output, DataType::kInt32};
  }
  for (float& scale : weights_.scales) check_scale(scale *= alpha, true);
}

void Product::read_own_bias(const Channels& channels) {
  if (weights_.shape.elements() == 0) throw Declined("its weights are empty");
  ending.bias = read_bias(channels);
  for (const float scale : weights_.scales) check_scale(scale, true);
}

void Product::absorb_quantization() {
  const Node* source = match_.producer(input.codes.value, "DynamicQuantizeLinear");
  if (source == nullptr || !input.is_output_of(*source) ||
      (ending.residual && ending.residual->value == input.scale) || !match_.try_absorb(*source))
    return;
  match_.use(source->input(0), {DataType::kFloat32});
  input = {.codes = {source->input(0)}, .by_range = true};
}

std::optional<ConstTensorView> Product::bias() const {
  if (!code_bias_.empty()) return qfuse::view(code_bias_.data(), {std::ssize(code_bias_)});
  if (!ending.bias.empty()) return qfuse::view(ending.bias.data(), {std::ssize(ending.bias)});
  return std::nullopt;
}

bool Product::is_symmetric() const {
  return !has_float_input() && !input.by_range && input.scale == kNoValue &&
         input.zero_point == kNoValue && input.codes.quantization.zero_point == 0 &&
         ending.output.quantization.zero_point == 0;
}

Layer Product::share(const Integers& attributes, const std::function<Layer()>& make) const {
  const Activation& activation = ending.activation;
  const Integers form{static_cast<int>(weights_.type), weights_.axis.value_or(-1), is_symmetric(),
                      has_float_input(), static_cast<int>(activation.kind)};
  const std::span codes(static_cast<const std::byte*>(weights_.view({}, 0).data),
                        weights_.shape.elements());
  return match_.share(
      {bytes_of(match_.anchor.op), bytes_of(form), bytes_of(attributes),
       bytes_of(Integers(weights_.shape.begin(), weights_.shape.end())), codes,
       bytes_of(std::vector{activation.low, activation.high}), bytes_of(weights_.scales),
       bytes_of(weights_.zero_points), bytes_of(ending.bias), bytes_of(code_bias_)},
      make);
}

Unit Product::finish_with_two_factors() {
  if (operand(signature_.bias) != kNoValue)
    throw Declined("it has a bias, and its weights are no constant matrix");
  const Factor second = read_factor(signature_.weights, signature_.weight_scale,
                                    signature_.weight_zero_point, "its second operand");
  const ValueId real = match_.anchor.output();
  const Codes result = signature_.output_scale >= 0
                           ? match_.codes(real, operand(signature_.output_scale),
                                          operand(signature_.output_zero_point))
                       : gives_sums() ? Codes{real, DataType::kInt32}
                                      : cover_output(match_, real);
  Unit unit = match_.finish(
      {result}, Layout::kOnnx,
      [first = input, second, result, context = match_.claims.context](Frame& frame) {
        multiply_activations(frame, context, first.read(frame, context, Layout::kOnnx),
                             second.read(frame, context, Layout::kOnnx), result);
      });
  unit.products = kProductsOfShortAttention;
  return unit;
}

}  // namespace qfuse::ort
