// Conv and ConvTranspose between DequantizeLinear nodes, QLinearConv and ConvInteger.

#include "qfuse/convolution.h"
#include "qfuse/limits.h"
#include "qfuse/transposed_convolution.h"
#include "tools/hosts/onnxruntime/units/product.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

// qfuse computes each cell of `strides` output pixels from all the taps that any of them may have.
// Between dilated taps, and around a small image, most of those products are with zeros.
void check_transposed_work(const ConvolutionWindow& window, const Shape& image,
                           std::int64_t weights) {
  // In pixels of input. ONNX Runtime computes in floats, and first dequantizes the weights.
  constexpr double kCostOfFloats = 5;
  constexpr double kCostOfWeights = 4;
  constexpr double kNegligibleProducts = 1e6;
  double ours = 1;
  for (const int index : {0, 1}) {
    const WindowAxis& axis = window.axes[index];
    const std::int64_t taps = axis.stride == 1 ? axis.window : (axis.span() - 1) / axis.stride + 1;
    const std::int64_t cells = (window.fit(index, image[1 + index]).output - 1) / axis.stride + 1;
    ours *= static_cast<double>(cells) * static_cast<double>(taps * axis.stride) /
            static_cast<double>(axis.window);
  }
  const double theirs = kCostOfFloats * (static_cast<double>(image[1] * image[2]) + kCostOfWeights);
  if (ours > theirs && ours * static_cast<double>(weights) > kNegligibleProducts)
    throw Declined(
        "its window is so dilated, or so much larger than its input, that ONNX Runtime is faster");
}

}  // namespace

Unit match_convolution(Match& match) {
  const Node& node = match.anchor;
  Product product(match);
  const Weights& weights = product.read_weights();
  const Shape& shape = weights.shape;
  const Declaration input = match.graph.declaration(product.input.codes.value);
  const ConvolutionWindow window(node, {shape.begin() + std::min(shape.rank(), 2), shape.end()},
                                 input);
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > limits::kMaxChannels || shape[0] % groups != 0)
    throw Declined("its groups do not divide its channels");
  const std::int64_t narrow = shape[1] * groups;
  const Shape likely = window.likely_image(input, window.is_transposed ? shape[0] : narrow);
  if (window.is_transposed) check_transposed_work(window, likely, shape.elements());
  product.read_ending({window.is_transposed ? narrow : shape[0], window.rank - 2, window.rank});

  const ConstTensorView filter = weights.view(
      {shape[0], shape[1], window.size().height, window.size().width}, weights.axis.value_or(0));
  const Size2D strides = window.strides();
  const Size2D dilations = window.dilations();
  const Padding padding = window.padding();
  const Size2D extra = window.output_padding();
  const auto options_like = [&]<typename Options>(const Options& /*kind*/) {
    return Options{product.bias(), product.ending.activation, strides, dilations, padding,
                   groups,         FilterLayout::kOIHW};
  };
  const Integers attributes{strides.height,    strides.width,  dilations.height, dilations.width,
                            padding.top,       padding.bottom, padding.left,     padding.right,
                            padding.keep_size, extra.height,   extra.width,      groups};
  const Layer layer = product.share(attributes, [&] {
    if (window.is_transposed) {
      TransposedConvolutionOptions options = options_like(TransposedConvolutionOptions());
      options.output_padding = extra;
      return Layer::of(TransposedConvolution(match.claims.context, filter, options));
    }
    ConvolutionOptions options = options_like(ConvolutionOptions());
    options.symmetric = product.is_symmetric();
    return Layer::of(Convolution(match.claims.context, filter, options));
  });
  return finish_layer(match, {layer, product.input, product.ending, window}, likely,
                      shape.elements());
}

}  // namespace qfuse::ort
