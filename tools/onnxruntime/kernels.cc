#include "tools/onnxruntime/kernels.h"

#include <array>
#include <stdexcept>
#include <string>
#include <utility>

#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "tools/onnxruntime/layer.h"

namespace qfuse::ort {
namespace {

ConstTensorView required_constant(const CustomNode& node, std::size_t index, const char* name) {
  if (auto tensor = node.constant(index)) return *std::move(tensor);
  throw std::invalid_argument(std::string(name) + " is computed at run time, expected a constant");
}

void check_scalar(const ConstTensorView& tensor, const char* name) {
  if (tensor.shape.elements() == 1) return;
  throw std::invalid_argument(std::string(name) + " has shape " + to_string(tensor.shape) +
                              ", expected one value");
}

float scale_of(const ConstTensorView& tensor) {
  check_scalar(tensor, "input_scale");
  return *static_cast<const float*>(tensor.data);
}

std::int32_t zero_point_of(const ConstTensorView& tensor) {
  check_scalar(tensor, "input_zero_point");
  if (tensor.type == DataType::kUInt8) return *static_cast<const std::uint8_t*>(tensor.data);
  if (tensor.type == DataType::kInt8) return *static_cast<const std::int8_t*>(tensor.data);
  throw std::invalid_argument(std::string("input_zero_point is ") + to_string(tensor.type) +
                              ", expected uint8 or int8");
}

ConstTensorView weights_of(const CustomNode& node) {
  ConstTensorView weights = required_constant(node, kWeights, "weights");
  const ConstTensorView scales = required_constant(node, kWeightScales, "weight_scales");
  const std::span values(static_cast<const float*>(scales.data), scales.shape.elements());
  if (values.empty()) throw std::invalid_argument("weight_scales is empty, expected 1 or more");
  weights.quantization =
      values.size() == 1 ? Quantization{.scale = values[0]} : Quantization{.scales = values};
  return weights;
}

std::optional<ConstTensorView> bias_of(const CustomNode& node) {
  if (!node.has_input(kBias)) return std::nullopt;
  return required_constant(node, kBias, "bias");
}

Quantization output_quantization(const CustomNode& node, DataType type) {
  if (type != DataType::kUInt8 && type != DataType::kInt8) return {};
  const std::int64_t zero_point = node.integer("output_zero_point");
  if (!std::in_range<std::int32_t>(zero_point)) {
    throw std::invalid_argument("output_zero_point is " + std::to_string(zero_point) +
                                ", expected an 8-bit code");
  }
  return {.scale = node.real("output_scale"), .zero_point = static_cast<std::int32_t>(zero_point)};
}

bool is_symmetric(const CustomNode& node, DataType output_type) {
  const auto zero_point = node.constant(kInputZeroPoint);
  return zero_point && zero_point_of(*zero_point) == 0 &&
         output_quantization(node, output_type).zero_point == 0;
}

Size2D pair_of(const CustomNode& node, const char* attribute) {
  std::array<std::int64_t, 2> values{};
  node.integers(attribute, values);
  return {values[0], values[1]};
}

Padding padding_of(const CustomNode& node) {
  if (node.integer("keep_size") != 0) return Padding::same();
  std::array<std::int64_t, 4> pads{};
  node.integers("pads", pads);
  return {.top = pads[0], .bottom = pads[2], .left = pads[1], .right = pads[3]};
}

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const CustomNode& node, std::shared_ptr<const Context> context, Layer op,
                DataType output_type)
      : context_(std::move(context)),
        op_(std::move(op)),
        output_type_(output_type),
        output_quantization_(output_quantization(node, output_type)) {}

  void run(const Call& call) const override {
    ConstTensorView input = call.input(kInput);
    input.quantization.scale = scale_of(call.input(kInputScale));
    input.quantization.zero_point = zero_point_of(call.input(kInputZeroPoint));

    TensorView output{nullptr, output_type_, op_.output_shape(input.shape), output_quantization_};
    output.data = call.output(0, output.shape);
    op_.run(input, output);
  }

 private:
  std::shared_ptr<const Context> context_;  // Held so that later nodes find it.
  Layer op_;
  DataType output_type_;
  Quantization output_quantization_;
};

template <typename Op, typename Options>
std::unique_ptr<Kernel> make_kernel(const CustomNode& node, const Options& options,
                                    DataType output_type) {
  const std::shared_ptr<const Context> context = node.context();
  return std::make_unique<ProductKernel>(
      node, context, Layer::of(Op(*context, weights_of(node), options)), output_type);
}

}  // namespace

std::unique_ptr<Kernel> make_convolution(const CustomNode& node, DataType output_type) {
  const ConvolutionOptions options{.bias = bias_of(node),
                                   .strides = pair_of(node, "strides"),
                                   .dilations = pair_of(node, "dilations"),
                                   .padding = padding_of(node),
                                   .groups = node.integer("groups"),
                                   .layout = FilterLayout::kOIHW,
                                   .symmetric = is_symmetric(node, output_type)};
  return make_kernel<Convolution>(node, options, output_type);
}

std::unique_ptr<Kernel> make_matmul(const CustomNode& node, DataType output_type) {
  const MatMulOptions options{.bias = bias_of(node),
                              .transpose_input = node.integer("transpose_input") != 0,
                              .transpose_weights = node.integer("transpose_weights") != 0,
                              .symmetric = is_symmetric(node, output_type)};
  return make_kernel<MatMul>(node, options, output_type);
}

}  // namespace qfuse::ort
