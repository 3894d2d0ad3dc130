#include "tools/onnxruntime/provider/units/product.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <stdexcept>
#include <utility>

#include "qfuse/add.h"
#include "qfuse/matmul.h"
#include "qfuse/quantize.h"
#include "tools/onnxruntime/provider/run/reals.h"
#include "tools/onnxruntime/provider/units/dynamic.h"

namespace qfuse::ort {
namespace {

ConstTensorView single_value(Frame& frame, ValueId value, const char* role) {
  ConstTensorView tensor = frame.read(value);
  if (tensor.shape.elements() == 1) return tensor;
  throw std::invalid_argument(std::string(role) + " has shape " + to_string(tensor.shape) +
                              ", expected one value");
}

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

// What a NaN or an infinity in the input makes of all outputs.
void fill_with_nan(const TensorView& output) {
  if (output.type == DataType::kFloat32) {
    std::fill_n(static_cast<float*>(output.data), output.shape.elements(),
                std::numeric_limits<float>::quiet_NaN());
  } else if (output.shape.elements() > 0) {
    std::memset(output.data, output.quantization.zero_point, output.shape.elements());
  }
}

/// One run of a layer, with the nodes that were fused into it.
class LayerStep {
 public:
  LayerStep(const Context& context, Layer layer, Factor input, const Ending& ending, int rank)
      : context_(context),
        layer_(std::move(layer)),
        input_(input),
        residual_(ending.residual),
        output_(ending.output),
        rank_(rank) {}

  void operator()(Frame& frame) const {
    const ConstTensorView input = input_.read(frame, context_, layout());
    if (rank_ > 0 && input.shape.rank() != rank_) {
      throw std::invalid_argument("input has shape " + to_string(frame.shape(input_.codes.value)) +
                                  ", expected rank " + std::to_string(rank_) +
                                  " as the weights have");
    }
    const Shape image = layer_.output_shape(for_layer(input).shape);
    const Shape shape = rank_ > 0 ? from_image(image, rank_) : image;
    if (residual_ && in_layout(frame.shape(residual_->value), layout()) != shape)
      return run_and_broadcast(frame, input, *residual_, shape);
    TensorView output = frame.write(output_.value, output_.type, shape, layout());
    output.quantization = output_.quantization;
    RunOptions options;
    if (residual_) {
      options.residual = for_layer(frame.read(residual_->value, layout()));
      options.residual->quantization = residual_->quantization;
    }
    run_layer(input, output, options);
  }

  [[nodiscard]] Layout layout() const { return rank_ > 0 ? Layout::kChannelsLast : Layout::kOnnx; }

 private:
  template <typename View>
  [[nodiscard]] View for_layer(View tensor) const {
    if (rank_ > 0) tensor.shape = as_image(tensor.shape);
    return tensor;
  }

  void run_layer(const ConstTensorView& input, const TensorView& output,
                 const RunOptions& options) const {
    if (!std::isfinite(input.quantization.scale)) return fill_with_nan(output);
    layer_.run(for_layer(input), for_layer(output), options);
  }

  // The model did not say that the residual has another shape. The layer has no activation then.
  void run_and_broadcast(Frame& frame, const ConstTensorView& input, const Codes& residual,
                         const Shape& shape) const {
    const TensorView product = frame.temporary(DataType::kFloat32, shape);
    run_layer(input, product, {});
    const ConstTensorView own = frame.in_onnx_layout(product, layout());
    ConstTensorView added = frame.read(residual.value);
    if (added.type != DataType::kFloat32) {
      added.quantization = residual.quantization;
      const TensorView reals = frame.temporary(DataType::kFloat32, added.shape);
      dequantize(context_, added, reals);
      added = reals;
    }
    TensorView output =
        frame.write(output_.value, output_.type, add_output_shape(own.shape, added.shape));
    if (output.type == DataType::kFloat32) return add_reals(own, added, output);
    const TensorView sums = frame.temporary(DataType::kFloat32, output.shape);
    add_reals(own, added, sums);
    output.quantization = output_.quantization;
    quantize(context_, sums, output);
  }

  Context context_;
  Layer layer_;
  Factor input_;
  std::optional<Codes> residual_;
  Codes output_;
  int rank_;
};

}  // namespace

ConstTensorView Factor::read(Frame& frame, const Context& context, Layout layout) const {
  ConstTensorView tensor = frame.read(codes.value, layout);
  if (by_range) {
    TensorView quantized = frame.temporary(DataType::kUInt8, tensor.shape);
    quantized.quantization = quantize_by_range(context, tensor, quantized);
    return quantized;
  }
  tensor.quantization = codes.quantization;
  if (scale != kNoValue)
    tensor.quantization.scale =
        *static_cast<const float*>(single_value(frame, scale, "a scale").data);
  if (zero_point != kNoValue) {
    const std::uint8_t byte =
        *static_cast<const std::uint8_t*>(single_value(frame, zero_point, "a zero point").data);
    tensor.quantization.zero_point = tensor.type == DataType::kInt8 ? (byte ^ 128) - 128 : byte;
  }
  return tensor;
}

ConstTensorView Weights::view(const Shape& as_shape, int channel_axis) const {
  Quantization quantization{.scale = scales[0], .zero_point = zero_points[0], .axis = channel_axis};
  if (scales.size() > 1) quantization.scales = scales;
  if (zero_points.size() > 1) quantization.zero_points = zero_points;
  return {widened.empty() ? data : widened.data(), type, as_shape, quantization};
}

Product::Signature Product::signature_of(const Node& node) {
  if (node.op == "QLinearConv" || node.op == "QLinearMatMul") return {1, 2, 3, 4, 5, 8, 6, 7};
  if (node.op == "com.microsoft.QGemm") return {1, 2, 3, 4, 5, 6, 7, 8};
  if (node.op == "ConvInteger" || node.op == "MatMulInteger")
    return {.zero_point = 2, .weight_zero_point = 3};
  if (node.op == "com.microsoft.MatMulIntegerToFloat") return {2, 4, 1, 3, 5, 6};
  if (node.op == "com.microsoft.DynamicQuantizeMatMul")
    return {.weight_scale = 2, .weight_zero_point = 3, .bias = 4};
  return {.bias = 2, .is_qdq = true};
}

Product::Product(Match& match) : match_(match), signature_(signature_of(match.anchor)) {
  if (match.anchor.op == "com.microsoft.DynamicQuantizeMatMul") {
    match.use(operand(0), {DataType::kFloat32});
    input = {.codes = {operand(0)}, .by_range = true};
  } else {
    input = read_factor(0, signature_.scale, signature_.zero_point, "its input");
  }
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
    if (!match_.graph.declaration(value).is_scalar())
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
  weights_.value = source.input(at.weights);
  const std::optional<Constant> constant = graph.constant(weights_.value);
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
  if (signature_.is_qdq && weights_.scales.size() > 1) {
    const std::int64_t axis = source.integer("axis", 1);
    if (std::abs(axis) > weights_.shape.rank())
      throw Declined("its weights are quantized along an axis that they lack");
    weights_.axis = static_cast<int>(axis < 0 ? axis + weights_.shape.rank() : axis);
  }
  return weights_;
}

std::vector<float> Product::read_bias(const Channels& channels) {
  const Graph& graph = match_.graph;
  ValueId value = operand(signature_.bias);
  if (value == kNoValue) return {};
  Weights coding{.scales = {1}, .zero_points = {0}};
  const bool is_dequantized = match_.producer(value, "DequantizeLinear") != nullptr;
  if (is_dequantized) {
    const Node& node = match_.cover_dequantize(value, "its bias");
    read_quantization(graph, node.input(1), node.input(2), coding);
    value = node.input(0);
  }
  const std::optional<Constant> constant = graph.constant(value);
  if (!constant) throw Declined("its bias is computed at run time");
  const auto fits = [&](std::int64_t size) { return size == 1 || size == channels.count; };
  const Shape& shape = constant->shape;
  if (!fits(constant->size()) || shape.rank() > 2 || (shape.rank() == 2 && shape[0] != 1) ||
      !fits(std::ssize(coding.scales)) || !fits(std::ssize(coding.zero_points))) {
    throw Declined("its bias is not one value for each output channel");
  }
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
  std::vector<float> bias = read_bias(channels);
  for (float& value : bias) value *= beta;
  if (operand(signature_.output_scale) != kNoValue) {
    ending.output = match_.codes(output, operand(signature_.output_scale),
                                 operand(signature_.output_zero_point));
  } else if (!code_bias_.empty()) {
    ending.output = {output, DataType::kFloat32};
  } else if (!gives_sums()) {
    ending = cover_ending(match_, output, channels, std::move(bias));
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

std::optional<ConstTensorView> Product::bias() const {
  if (!code_bias_.empty()) return qfuse::view(code_bias_.data(), {std::ssize(code_bias_)});
  if (!ending.bias.empty()) return qfuse::view(ending.bias.data(), {std::ssize(ending.bias)});
  return std::nullopt;
}

bool Product::is_symmetric() const {
  return !input.by_range && input.zero_point == kNoValue &&
         input.codes.quantization.zero_point == 0 && ending.output.quantization.zero_point == 0;
}

Layer Product::share(const Integers& attributes, const std::function<Layer()>& make) const {
  std::string key = match_.anchor.op;
  const auto append = [&key](const auto& values) {
    key.append(" ").append(std::to_string(values.size())).append(" ");
    if (!values.empty())
      key.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0]));
  };
  const Activation& activation = ending.activation;
  append(Integers{weights_.value, weights_.axis.value_or(-1), is_symmetric(),
                  static_cast<int>(activation.kind)});
  append(std::vector{activation.low, activation.high});
  append(attributes);
  append(weights_.scales);
  append(weights_.zero_points);
  append(ending.bias);
  append(code_bias_);
  std::map<std::string, Layer>& layers = match_.claims.layers;
  const auto known = layers.find(key);
  return known != layers.end() ? known->second : layers.emplace(key, make()).first->second;
}

Unit Product::finish_with_two_factors() {
  if (operand(signature_.bias) != kNoValue)
    throw Declined("it has a bias, and its weights are no constant matrix");
  const Factor second = read_factor(signature_.weights, signature_.weight_scale,
                                    signature_.weight_zero_point, "its second operand");
  for (const ValueId value : {input.codes.value, second.codes.value}) {
    const Declaration declared = match_.graph.declaration(value);
    if (declared.has_rank && declared.shape.rank() < 2)
      throw Declined("an operand is a vector, and the second is no constant matrix");
  }
  const ValueId real = match_.anchor.output();
  const Codes result = signature_.output_scale >= 0
                           ? match_.codes(real, operand(signature_.output_scale),
                                          operand(signature_.output_zero_point))
                       : gives_sums() ? Codes{real, DataType::kInt32}
                                      : cover_output(match_, real);
  return match_.finish(
      {result.value}, Layout::kOnnx,
      [first = input, second, result, context = match_.claims.context](Frame& frame) {
        const ConstTensorView a = first.read(frame, context, Layout::kOnnx);
        const ConstTensorView b = second.read(frame, context, Layout::kOnnx);
        TensorView output =
            frame.write(result.value, result.type, matmul_output_shape(a.shape, b.shape));
        output.quantization = result.quantization;
        if (!std::isfinite(a.quantization.scale * b.quantization.scale))
          return fill_with_nan(output);
        matmul(context, a, b, output);
      });
}

Unit finish_layer(Match& match, const Layer& layer, const Factor& input, const Ending& ending,
                  const Shape& likely_shape, int rank) {
  const TensorSpec output{ending.output.type, layer.output_shape(likely_shape)};
  PlanOptions options;
  if (ending.residual) options.residual = {ending.residual->type, output.shape};
  layer.warm_up({input.codes.type, likely_shape}, output, options);
  const LayerStep step(match.claims.context, layer, input, ending, rank);
  return match.finish({ending.output.value}, step.layout(), step);
}

Shape likely_matrix(const Declaration& input, std::int64_t depth, bool transposed) {
  constexpr std::int64_t kLikelyRows = 32;
  if (input.is_static()) return input.shape;
  return transposed ? Shape{depth, kLikelyRows} : Shape{kLikelyRows, depth};
}

}  // namespace qfuse::ort
