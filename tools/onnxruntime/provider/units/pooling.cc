// Maximum and average pooling, in the QDQ form or the operator form.

#include <algorithm>
#include <stdexcept>
#include <string>

#include "qfuse/pooling.h"
#include "qfuse/quantize.h"
#include "tools/onnxruntime/provider/units/coded.h"
#include "tools/onnxruntime/provider/units/rules.h"
#include "tools/onnxruntime/provider/units/window.h"

namespace qfuse::ort {
namespace {

void check_channels_first(const Node& node) {
  if (node.integer("channels_last", 0) != 0) throw Declined("it was saved with its channels last");
}

PoolOptions pool_options_of(const OnnxWindow& window, const Declaration& input) {
  if (window.dilations.height * window.dilations.width != 1) throw Declined("it is dilated");
  const PoolOptions options{window.size, window.strides, window.padding(input),
                            window.node.integer("count_include_pad", 0) != 0,
                            window.node.integer("ceil_mode", 0) != 0};
  if (options.ceil_mode && window.node.text("auto_pad", "NOTSET") == "VALID")
    throw Declined("it has both ceil_mode and VALID padding");
  (void)pool_output_shape(window.likely_image(input, 1), options);
  return options;
}

}  // namespace

Unit match_pool(Match& match) {
  const Node& node = match.anchor;
  check_channels_first(node);
  if (node.output(1) != kNoValue) throw Declined("it gives the indices of the maxima too");
  const bool averages = node.op != "MaxPool";
  Codes input{node.input(0)};
  Codes output{node.output()};
  // The operator form takes the maximum of the codes as they are.
  if (!averages &&
      match.graph.declaration(input.value).type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    input.type = output.type = match.use(input.value, {DataType::kUInt8, DataType::kInt8});
  } else {
    input = coded_input(match);
    output = coded_output(match, output.value);
  }
  const OnnxWindow window(node, node.integers("kernel_shape"));
  const PoolOptions options = pool_options_of(window, match.graph.declaration(input.value));
  const bool keeps_codes = input.type == output.type &&
                           input.quantization.scale == output.quantization.scale &&
                           input.quantization.zero_point == output.quantization.zero_point;
  return match.finish({output.value}, Layout::kChannelsLast,
                      [=, rank = window.rank, context = match.claims.context](Frame& frame) {
                        ConstTensorView image = read_codes(frame, input, Layout::kChannelsLast);
                        if (image.shape.rank() != rank) {
                          throw std::invalid_argument(
                              "input has shape " + to_string(frame.shape(input.value)) +
                              ", expected rank " + std::to_string(rank) + " for this window");
                        }
                        image.shape = as_image(image.shape);
                        const Shape shape = pool_output_shape(image.shape, options);
                        TensorView pooled = write_codes(frame, output, from_image(shape, rank),
                                                        Layout::kChannelsLast);
                        pooled.shape = shape;
                        if (averages) return average_pool(context, image, pooled, options);
                        const TensorView maxima{pooled.data, input.type, shape, input.quantization};
                        max_pool(context, image, maxima, options);
                        if (!keeps_codes) requantize(context, maxima, pooled);
                      });
}

Unit match_global_pool(Match& match) {
  check_channels_first(match.anchor);
  const Codes input = coded_input(match);
  const Codes output = coded_output(match, match.anchor.output());
  const Declaration declared = match.graph.declaration(input.value);
  if (declared.has_rank && declared.shape.rank() > 4)
    throw Declined("it has more than 2 spatial axes");
  return match.finish({output.value}, Layout::kOnnx,
                      [=, context = match.claims.context](Frame& frame) {
                        ConstTensorView image = read_codes(frame, input, Layout::kChannelsLast);
                        image.shape = as_image(image.shape);
                        Shape shape = frame.shape(input.value);
                        for (int axis = 2; axis < shape.rank(); ++axis) shape[axis] = 1;
                        TensorView means = write_codes(frame, output, shape, Layout::kOnnx);
                        if (shape.rank() > 2) means.shape = {shape[0], shape[1]};
                        global_average_pool(context, image, means);
                      });
}

}  // namespace qfuse::ort
