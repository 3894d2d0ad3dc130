#include "tools/hosts/onnxruntime/units/layer_step.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>

#include "qfuse/activate.h"
#include "qfuse/add.h"
#include "qfuse/quantize.h"
#include "tools/hosts/onnxruntime/units/coded.h"
#include "tools/hosts/onnxruntime/units/dynamic.h"

namespace qfuse::ort {
namespace {

template <typename T>
T single_value(Frame& frame, ValueId value) {
  const ConstTensorView tensor = frame.read(value);
  if (tensor.shape.elements() == 1 && size_of(tensor.type) == sizeof(T))
    return *static_cast<const T*>(tensor.data);
  throw std::invalid_argument("a scale or a zero point has shape " + to_string(tensor.shape) +
                              ", expected one value");
}

// The same real values, with a scale of the other sign.
ConstTensorView mirrored(Frame& frame, const ConstTensorView& tensor) {
  TensorView copy = frame.temporary(tensor.type, tensor.shape);
  const auto* codes = static_cast<const std::uint8_t*>(tensor.data);
  std::transform(codes, codes + tensor.shape.elements(), static_cast<std::uint8_t*>(copy.data),
                 std::bit_not<std::uint8_t>());
  copy.quantization = {-tensor.quantization.scale, (tensor.type == DataType::kInt8 ? -1 : 255) -
                                                       tensor.quantization.zero_point};
  return copy;
}

// Copies `size` pixels of each image, between the given corners.
void copy_pixels(const ConstTensorView& from, Size2D source, const TensorView& to, Size2D target,
                 Size2D size) {
  const std::size_t pixel = from.shape[3] * size_of(from.type);
  if (size.width * pixel == 0) return;
  for (std::int64_t image = 0; image < from.shape[0]; ++image) {
    for (std::int64_t y = 0; y < size.height; ++y) {
      const auto offset = [&](const Shape& shape, Size2D corner) {
        return ((image * shape[1] + corner.height + y) * shape[2] + corner.width) * pixel;
      };
      std::memcpy(static_cast<std::byte*>(to.data) + offset(to.shape, target),
                  static_cast<const std::byte*>(from.data) + offset(from.shape, source),
                  size.width * pixel);
    }
  }
}

/// One run of a fused layer.
class LayerRun {
 public:
  LayerRun(Frame& frame, const Context& context, const FusedLayer& fused, int least_rank)
      : frame_(frame),
        context_(context),
        fused_(fused),
        layout_(fused.window ? fused.window->layout : Layout::kOnnx),
        input_(fused.input.read(frame, context, layout_)) {
    if (fused.window) {
      fit_image(*fused.window);
    } else {
      wanted_ = computed_ = fused.layer.output_shape(input_.shape);
      shape_ = with_rank(wanted_, least_rank);
    }
  }

  void run() const {
    RunOptions options;
    if (const std::optional<Codes>& residual = fused_.ending.residual) {
      const Shape own = in_onnx_order(shape_, layout_);
      const Shape& added = frame_.shape(residual->value);
      if (wanted_ != computed_ || (added != own && add_output_shape(own, added) != own))
        return run_unfused(*residual);
      options.residual = expanded(read_codes(frame_, *residual, layout_, shape_.rank()));
    }
    compute(write_codes(frame_, fused_.ending.output, shape_, layout_), options);
  }

 private:
  void fit_image(const ConvolutionWindow& window) {
    const Shape image = input_.shape = window.image_of(input_.shape);
    const ConvolutionWindow::Fit y = window.fit(0, image[1]);
    const ConvolutionWindow::Fit x = window.fit(1, image[2]);
    if (y.input != image[1] || x.input != image[2]) {
      TensorView copy = frame_.temporary(input_.type, {image[0], y.input, x.input, image[3]});
      copy.quantization = input_.quantization;
      std::memset(copy.data, copy.quantization.zero_point, copy.shape.elements());
      copy_pixels(input_, {0, 0}, copy, {y.shift, x.shift}, {image[1], image[2]});
      input_ = copy;
    }
    computed_ = fused_.layer.output_shape(input_.shape);
    first_ = {y.first, x.first};
    wanted_ = {image[0], y.output, x.output, computed_[3]};
    if (y.first + y.output > computed_[1] || x.first + x.output > computed_[2])
      throw std::logic_error("a convolution gives fewer pixels than its node needs");
    shape_ = from_image(wanted_, window.rank);
  }

  void compute(TensorView output, const RunOptions& options) const {
    if (!std::isfinite(input_.quantization.scale)) return fill_with_nan(output);
    output.shape = wanted_;
    if (wanted_ == computed_) return fused_.layer.run(input_, output, options);
    TensorView whole = frame_.temporary(output.type, computed_);
    whole.quantization = output.quantization;
    fused_.layer.run(input_, whole, options);
    copy_pixels(whole, first_, output, {0, 0}, {wanted_[1], wanted_[2]});
  }

  [[nodiscard]] ConstTensorView as_floats(const ConstTensorView& tensor) const {
    if (tensor.type == DataType::kFloat32) return tensor;
    const TensorView floats = frame_.temporary(DataType::kFloat32, tensor.shape);
    dequantize(context_, tensor, floats);
    return floats;
  }

  // With a value for each output, as the layer takes it.
  [[nodiscard]] ConstTensorView expanded(ConstTensorView residual) const {
    if (residual.shape != shape_) {
      const TensorView copy = frame_.temporary(DataType::kFloat32, shape_);
      std::fill_n(static_cast<float*>(copy.data), shape_.elements(), 0.F);
      add(context_, copy, as_floats(residual), copy);
      residual = copy;
    }
    residual.shape = wanted_;
    return residual;
  }

  // For a residual that makes the output larger than the product.
  void run_unfused(const Codes& residual) const {
    const TensorView product = frame_.temporary(DataType::kFloat32, shape_);
    compute(product, {.activation = Activation::none()});
    const ConstTensorView own = frame_.in_onnx_layout(product, layout_);
    const ConstTensorView added = as_floats(read_codes(frame_, residual, Layout::kOnnx));
    const TensorView output = write_codes(frame_, fused_.ending.output,
                                          add_output_shape(own.shape, added.shape), Layout::kOnnx);
    const bool is_quantized = output.type != DataType::kFloat32;
    const TensorView sums =
        is_quantized ? frame_.temporary(DataType::kFloat32, output.shape) : output;
    add(context_, own, added, sums);
    activate(context_, sums, sums, {fused_.ending.activation});
    if (is_quantized) quantize(context_, sums, output);
  }

  Frame& frame_;
  const Context& context_;
  const FusedLayer& fused_;
  Layout layout_;
  ConstTensorView input_;
  /// The layer gives `computed_`, of which the node wants the part from `first_` on.
  Shape computed_;
  Shape wanted_;
  Size2D first_{0, 0};
  /// That part with the node's rank.
  Shape shape_;
};

}  // namespace

ConstTensorView Factor::read(Frame& frame, const Context& context, Layout layout) const {
  ConstTensorView tensor = read_codes(frame, codes, layout, least_rank);
  if (by_range) {
    TensorView quantized = frame.temporary(DataType::kUInt8, tensor.shape);
    if (by_rows && has_rows(tensor.shape)) {
      const Shape rows{tensor.shape.elements() / tensor.shape[tensor.shape.rank() - 1]};
      const TensorView scales = frame.temporary(DataType::kFloat32, rows);
      const TensorView zero_points = frame.temporary(DataType::kInt32, rows);
      quantized.quantization = quantize_rows(context, tensor, quantized, scales, zero_points);
    } else {
      quantized.quantization = quantize_by_range(context, tensor, quantized);
    }
    return quantized;
  }
  // Only a DynamicQuantizeLinear that works per token gives zero points of this type.
  if (zero_point != kNoValue && frame.read(zero_point).type == DataType::kInt32) {
    tensor.quantization = quantization_of_rows(frame.read(scale), frame.read(zero_point));
    return tensor;
  }
  if (scale != kNoValue) tensor.quantization.scale = single_value<float>(frame, scale);
  if (zero_point != kNoValue) {
    const auto byte = single_value<std::uint8_t>(frame, zero_point);
    tensor.quantization.zero_point = tensor.type == DataType::kInt8 ? (byte ^ 128) - 128 : byte;
  }
  return tensor.quantization.scale < 0 ? mirrored(frame, tensor) : tensor;
}

void fill_with_nan(const TensorView& output) {
  if (output.type == DataType::kFloat32) {
    std::fill_n(static_cast<float*>(output.data), output.shape.elements(),
                std::numeric_limits<float>::quiet_NaN());
  } else if (output.shape.elements() > 0) {
    std::memset(output.data, output.quantization.zero_point, output.shape.elements());
  }
}

Unit finish_layer(Match& match, const FusedLayer& fused, const Shape& likely_shape,
                  std::int64_t weights) {
  const Ending& ending = fused.ending;
  const TensorSpec output{ending.output.type, fused.layer.output_shape(likely_shape)};
  PlanOptions options;
  if (ending.residual) options.residual = {ending.residual->type, output.shape};
  fused.layer.warm_up({fused.input.codes.type, likely_shape}, output, options);
  FusedLayer kept = fused;
  kept.ending.bias = {};  // The layer has it.
  Unit unit = match.finish(
      {ending.output}, fused.window ? fused.window->layout : Layout::kOnnx,
      [kept, context = match.claims.context, rank = match.rank_of_broadcast_constants()](
          Frame& frame) { LayerRun(frame, context, kept, rank).run(); });
  const Shape& rows = fused.window && fused.window->is_transposed ? likely_shape : output.shape;
  unit.products = static_cast<double>(weights) * static_cast<double>(std::max<std::int64_t>(
                                                     rows.elements() / rows[rows.rank() - 1], 1));
  return unit;
}

void offer_rows(Claims& claims, const Unit& unit, const Factor& input) {
  const Node* source = claims.graph.value(input.codes.value).producer;
  if (source != nullptr && input.is_output_of(*source))
    claims.take_rows.insert(unit.nodes.begin(), unit.nodes.end());
}

Shape likely_matrix(const Declaration& input, std::int64_t depth, bool transposed) {
  constexpr std::int64_t kLikelyRows = 32;
  if (input.is_static() && input.shape.rank() > transposed) return input.shape;
  return transposed ? Shape{depth, kLikelyRows} : Shape{kLikelyRows, depth};
}

}  // namespace qfuse::ort
