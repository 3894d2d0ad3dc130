// Nearest and linear Resize, along any axes, in whichever layout the tensor comes.

#include "qfuse/resize.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

#include "qfuse/activate.h"
#include "qfuse/limits.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

// The first name is the default, and their order is that of the enum.
template <typename Enum>
Enum choice_of(const Node& node, std::string_view attribute,
               std::initializer_list<std::string_view> names) {
  const std::string name = node.text(attribute, *names.begin());
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) throw Declined("its " + std::string(attribute) + " is " + name);
  return static_cast<Enum>(found - names.begin());
}

ResizeOptions resize_options_of(const Node& node) {
  if (node.since_version < 11) throw Declined("it is of opset 10, which rounds in its own way");
  if (node.integer("antialias", 0) != 0) throw Declined("it has antialias");
  if (node.integer("exclude_outside", 0) != 0) throw Declined("it has exclude_outside");
  if (node.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    throw Declined("it keeps the aspect ratio");
  node.ignore({"cubic_coeff_a", "extrapolation_value"});  // They are for the modes declined here.
  return {choice_of<Interpolation>(node, "mode", {"nearest", "linear"}),
          choice_of<ResizeCoordinates>(node, "coordinate_transformation_mode",
                                       {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
          choice_of<NearestRounding>(node, "nearest_mode",
                                     {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})};
}

struct Resizing {
  struct Target {
    Shape shape;
    std::vector<float> scales;
  };

  // In ONNX's order.
  [[nodiscard]] Target target_of(Frame& frame) const {
    const Shape& shape = frame.shape(input.value);
    const auto count_of = [&](ValueId list) {
      return list == kNoValue ? 0 : frame.shape(list).elements();
    };
    const bool has_sizes = count_of(sizes) > 0;
    const std::int64_t count = axes.empty() ? shape.rank() : std::ssize(axes);
    if (count == 0 || count_of(sizes) + count_of(scales) != count ||
        (has_sizes && count_of(scales) > 0))
      throw std::invalid_argument("expected either scales or sizes, with " + std::to_string(count) +
                                  " values");
    const void* const values = frame.read(has_sizes ? sizes : scales).data;
    Target target{shape, std::vector<float>(shape.rank(), 1)};
    for (int i = 0; i < count; ++i) {
      const int axis = axes.empty() ? i : axis_in(shape, axes[i]);
      float& scale = target.scales[axis];
      if (!has_sizes) scale = static_cast<const float*>(values)[i];
      const double size = has_sizes
                              ? static_cast<double>(static_cast<const std::int64_t*>(values)[i])
                              : std::floor(double{scale} * static_cast<double>(shape[axis]));
      if (!(scale > 0 && size >= 0 && size <= limits::kMaxElements) ||
          (shape[axis] == 0 && size > 0))
        throw std::invalid_argument("axis " + std::to_string(axis) + " of " + to_string(shape) +
                                    " cannot get the size " + std::to_string(size));
      target.shape[axis] = static_cast<std::int64_t>(size);
      if (has_sizes && shape[axis] > 0)
        scale = static_cast<float>(size) / static_cast<float>(shape[axis]);
    }
    return target;
  }

  void run(Frame& frame, const Context& context) const {
    Target target = target_of(frame);
    const Layout layout = frame.layout(input.value);
    // ONNX Runtime then keeps the values, whatever the scales are.
    const bool keeps_shape = target.shape == frame.shape(input.value);
    if (keeps_shape && have_one_format(input, output))
      return frame.rename(input.value, layout, output.value, target.shape, layout);
    ConstTensorView from = read_codes(frame, input, layout);
    const TensorView result = write_codes(frame, output, in_layout(target.shape, layout), layout);
    if (keeps_shape) return activate(context, from, result, {});
    if (result.shape.elements() == 0) return;
    std::vector<float>& factors = target.scales;
    if (layout == Layout::kChannelsLast)
      std::rotate(factors.begin() + 1, factors.begin() + 2, factors.end());
    const int rank = from.shape.rank();
    const auto next_changed = [&](int axis) {
      while (axis < rank && factors[axis] == 1 && from.shape[axis] == result.shape[axis]) ++axis;
      return axis;
    };
    // Each pass takes one axis, or two neighbours, as the height and width of an image.
    for (int first = next_changed(0); first < rank;) {
      const int end = std::min(next_changed(first + 1) == first + 1 ? first + 2 : first + 1, rank);
      const int next = next_changed(end);
      Shape shape = from.shape;
      std::copy(result.shape.begin() + first, result.shape.begin() + end, &shape[0] + first);
      const TensorView to = next == rank ? result : frame.temporary(DataType::kFloat32, shape);
      const auto image_of = [&](const Shape& of) {
        return Shape{as_rows(of, first)[0], end - first == 2 ? of[first] : 1, of[end - 1],
                     as_rows(of, end)[1]};
      };
      ResizeOptions pass = options;
      pass.height_scale = end - first == 2 ? factors[first] : 1;
      pass.width_scale = factors[end - 1];
      resize(context, {from.data, from.type, image_of(from.shape), from.quantization},
             {to.data, to.type, image_of(shape), to.quantization}, pass);
      from = to;
      first = next;
    }
  }

  ResizeOptions options;
  Integers axes;
  ValueId scales;
  ValueId sizes;
  Codes input{};
  Codes output{};
};

}  // namespace

Unit match_resize(Match& match) {
  const Node& node = match.anchor;
  Resizing resizing{resize_options_of(node), node.integers("axes"), node.input(2), node.input(3)};
  if (size_of(match.carried_type(node.input(0))) == 1) {
    resizing.input = {node.input(0), match.use(node.input(0), {DataType::kUInt8, DataType::kInt8})};
    resizing.output = {node.output(), resizing.input.type};
  } else {
    resizing.input = float_input(match, node.input(0));
    resizing.output = float_output(match, node.output());
  }
  // The region of interest counts only in a mode that is declined.
  if (node.input(1) != kNoValue && !match.graph.constant(node.input(1)))
    match.use(node.input(1), {DataType::kFloat32});
  if (resizing.scales != kNoValue) match.use(resizing.scales, {DataType::kFloat32});
  if (resizing.sizes != kNoValue) match.use(resizing.sizes, {kInt64});
  Unit unit = match.finish(
      {resizing.output}, match.layout_of_inputs(),
      [resizing, context = match.claims.context](Frame& frame) { resizing.run(frame, context); });
  unit.role = Unit::Role::kNeighbour;
  return unit;
}

}  // namespace qfuse::ort
