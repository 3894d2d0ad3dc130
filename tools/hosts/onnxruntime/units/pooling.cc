// Maximum and average pooling, in the QDQ form or the operator form.

#include <algorithm>
#include <stdexcept>
#include <string>

#include "qfuse/limits.h"
#include "qfuse/pooling.h"
#include "qfuse/quantize.h"
#include "tools/hosts/onnxruntime/units/coded.h"
#include "tools/hosts/onnxruntime/units/rules.h"
#include "tools/hosts/onnxruntime/units/window.h"

namespace qfuse::ort {
namespace {

/// A pooling's window, as ONNX Runtime places it on an image of any size.
class PoolWindow : public OnnxWindow {
 public:
  struct Placed {
    PoolOptions options;
    Shape output;
  };

  PoolWindow(const Node& node, const Declaration& input)
      : OnnxWindow(node, node.integers("kernel_shape")),
        counts_padding_(node.integer("count_include_pad", 0) != 0),
        rounds_up_(node.integer("ceil_mode", 0) != 0) {
    node.ignore({"storage_order"});  // It is that of the indices.
    for (const WindowAxis& axis : axes) {
      if (axis.dilation != 1) throw Declined("it is dilated");
      if (std::max(axis.pads.before, axis.pads.after) >= axis.window)
        throw Declined("its padding is as large as its window");
    }
    if (axes[0].window * axes[1].window > limits::kMaxChannels)
      throw Declined("its window is too large");
    if (rounds_up_ && node.text("auto_pad", "NOTSET") == "VALID")
      throw Declined("it has both ceil_mode and VALID padding");
    // The operator form counts what hangs over the padding, and AveragePool of later opsets does
    // not. So the values would depend on whether ONNX Runtime turns one into the other.
    if (!counts_padding_ || is_operator_form(node)) return;
    if (rounds_up_) throw Declined("it has both ceil_mode and count_include_pad");
    if (may_exceed_image(input))
      throw Declined("it has count_include_pad, and its window may be larger than the image");
  }

  [[nodiscard]] Placed place(const Shape& image) const {
    const Along y = place(axes[0], image[1]);
    const Along x = place(axes[1], image[2]);
    return {
        {{y.window, x.window}, strides(), {y.before, y.after, x.before, x.after}, counts_padding_},
        {image[0], y.output, x.output, image[3]}};
  }

 private:
  struct Along {
    std::int64_t window, before, after, output;
  };

  // Only with a stride does such a window still have a place.
  [[nodiscard]] bool may_exceed_image(const Declaration& input) const {
    const bool is_declared = input.has_rank && input.shape.rank() == rank;
    for (int axis = 4 - rank; axis < 2; ++axis) {
      const WindowAxis& along = axes[axis];
      const std::int64_t least =
          std::max<std::int64_t>(is_declared ? input.shape[rank - 2 + axis] : 1, 1);
      const auto [before, after] = along.padding(least);
      if (along.stride > 1 && before + least + after < along.window) return true;
    }
    return false;
  }

  [[nodiscard]] Along place(const WindowAxis& axis, std::int64_t input) const {
    const auto [before, after] = axis.padding(input);
    const std::int64_t padded = before + input + after;
    const std::int64_t travel = padded - axis.window;
    // The division rounds toward zero, so a window that is a little too large still has one place.
    std::int64_t output = travel / axis.stride + 1;
    if (rounds_up_ && travel % axis.stride > 0) ++output;
    if (rounds_up_ && (output - 1) * axis.stride >= before + input) --output;
    if (output < 0) {
      throw std::invalid_argument("input has " + std::to_string(input) +
                                  " pixels along an axis, expected more for a window of " +
                                  std::to_string(axis.window));
    }
    const std::int64_t window = counts_padding_ ? axis.window : std::min(axis.window, padded);
    return {window, before,
            std::max<std::int64_t>((output - 1) * axis.stride + window - before - input, 0),
            output};
  }

  bool counts_padding_;
  bool rounds_up_;
};

}  // namespace

Unit match_pool(Match& match) {
  const Node& node = match.anchor;
  if (node.output(1) != kNoValue) throw Declined("it gives the indices of the maxima too");
  const bool averages = !node.op.ends_with("MaxPool");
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
  const PoolWindow window(node, match.graph.declaration(node.input(0)));
  const bool keeps_codes = have_one_format(input, output);
  return match.finish({output}, window.layout, [=, context = match.claims.context](Frame& frame) {
    ConstTensorView image = read_codes(frame, input, window.layout);
    image.shape = window.image_of(image.shape);
    const auto [options, shape] = window.place(image.shape);
    TensorView pooled = write_codes(frame, output, from_image(shape, window.rank), window.layout);
    pooled.shape = shape;
    if (shape.elements() == 0) return;
    if (averages) return average_pool(context, image, pooled, options);
    const TensorView maxima{pooled.data, input.type, shape, input.quantization};
    max_pool(context, image, maxima, options);
    if (!keeps_codes) requantize(context, maxima, pooled);
  });
}

Unit match_global_pool(Match& match) {
  const Layout layout = image_layout_of(match.anchor);
  const Codes input = coded_input(match);
  const Codes output = coded_output(match, match.anchor.output());
  return match.finish({output}, Layout::kOnnx, [=, context = match.claims.context](Frame& frame) {
    // Each plane of a tensor that has its channels first is an image of one channel.
    const bool has_planes = layout != Layout::kOnnx && frame.layout(input.value) == Layout::kOnnx;
    Shape shape = in_layout(frame.shape(input.value), layout);
    const int last = shape.rank() - 1;
    if (last < 2)
      throw std::invalid_argument("input has shape " + to_string(shape) +
                                  ", expected rank 3 or more");
    std::int64_t height = 1;
    const std::int64_t width = shape[last - 1];
    for (int axis = 1; axis < last - 1; ++axis) height *= shape[axis];
    for (int axis = 1; axis < last; ++axis) shape[axis] = 1;
    ConstTensorView image = read_codes(frame, input, has_planes ? Layout::kOnnx : layout);
    TensorView means = write_codes(frame, output, shape, layout);
    means.shape = has_planes ? Shape{shape.elements(), 1} : Shape{shape[0], shape[last]};
    image.shape = {means.shape[0], height, width, means.shape[1]};
    if (shape.elements() > 0) global_average_pool(context, image, means);
  });
}

}  // namespace qfuse::ort
