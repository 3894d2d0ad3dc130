// Conv and ConvTranspose between DequantizeLinear nodes, QLinearConv and ConvInteger.

#include "qfuse/convolution.h"
#include "qfuse/limits.h"
#include "qfuse/transposed_convolution.h"
#include "tools/onnxruntime/provider/units/product.h"
#include "tools/onnxruntime/provider/units/rules.h"
#include "tools/onnxruntime/provider/units/window.h"

namespace qfuse::ort {

Unit match_convolution(Match& match) {
  const Node& node = match.anchor;
  const bool is_transposed = node.op == "ConvTranspose";
  Product product(match);
  const Weights& weights = product.read_weights();
  const Shape& shape = weights.shape;
  const OnnxWindow window(node, {shape.begin() + std::min(shape.rank(), 2), shape.end()});
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > limits::kMaxChannels || shape[0] % groups != 0)
    throw Declined("its groups do not divide its channels");
  product.read_ending({is_transposed ? shape[1] * groups : shape[0], window.rank - 2, window.rank});

  const Declaration input = match.graph.declaration(product.input.codes.value);
  Size2D extra = is_transposed ? window.pair("output_padding", 0) : Size2D{0, 0};
  const Padding padding = is_transposed ? window.cut(input, extra) : window.padding(input);
  const int axis = weights.axis.value_or(0);
  const ConstTensorView filter =
      weights.view({shape[0], shape[1], window.size.height, window.size.width}, axis);
  const auto options_like = [&]<typename Options>(const Options& /*kind*/) {
    return Options{
        product.bias(), product.ending.activation, window.strides, window.dilations, padding,
        groups,         FilterLayout::kOIHW};
  };
  const Integers attributes{window.strides.height,  window.strides.width, window.dilations.height,
                            window.dilations.width, padding.top,          padding.bottom,
                            padding.left,           padding.right,        padding.keep_size,
                            extra.height,           extra.width,          groups};
  const Layer layer = product.share(attributes, [&] {
    if (is_transposed) {
      TransposedConvolutionOptions options = options_like(TransposedConvolutionOptions());
      options.output_padding = extra;
      return Layer::of(TransposedConvolution(match.claims.context, filter, options));
    }
    ConvolutionOptions options = options_like(ConvolutionOptions());
    options.symmetric = product.is_symmetric();
    return Layer::of(Convolution(match.claims.context, filter, options));
  });
  const Shape likely = window.likely_image(input, is_transposed ? shape[0] : shape[1] * groups);
  return finish_layer(match, layer, product.input, product.ending, likely, window.rank);
}

}  // namespace qfuse::ort
