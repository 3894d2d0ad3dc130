// Sums, products and joins of quantized tensors, in the QDQ form or the operator form.

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "qfuse/add.h"
#include "qfuse/concat.h"
#include "qfuse/multiply.h"
#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

// ONNX Runtime lets an empty input have any sizes along the other axes.
void conform_empty_parts(std::vector<ConstTensorView>& parts, int axis) {
  const auto has_elements = [](const ConstTensorView& part) { return part.shape.elements() > 0; };
  if (std::ranges::any_of(parts, has_elements)) {
    std::erase_if(parts, std::not_fn(has_elements));
    return;
  }
  for (ConstTensorView& part : parts) {
    if (part.shape.rank() != parts[0].shape.rank() || axis < 0 || axis >= part.shape.rank())
      continue;
    const std::int64_t size = part.shape[axis];
    part.shape = parts[0].shape;
    part.shape[axis] = size;
  }
}

}  // namespace

Unit match_pair(Match& match) {
  const bool adds = match.anchor.op.ends_with("Add");
  const std::array inputs{coded_operand(match, 0), coded_operand(match, 1)};
  if (inputs[0].folded && inputs[1].folded) throw Declined("both its inputs are constants");
  const std::array tensors{inputs[inputs[0].folded ? 1 : 0].codes,
                           inputs[inputs[1].folded ? 0 : 1].codes};
  ValueId real = match.anchor.output();
  const Activation clip = match.anchor.op == "Add" ? cover_clip(match, real) : Activation::none();
  const Codes output = coded_output(match, real, 2);
  return match.finish(
      {output}, match.layout_of_inputs(), [=, context = match.claims.context](Frame& frame) {
        const Layout layout = CommonForm(frame, tensors).layout;
        const int rank = std::max(inputs[0].shape(frame).rank(), inputs[1].shape(frame).rank());
        const ConstTensorView a = inputs[0].read(frame, layout, rank);
        const ConstTensorView b = inputs[1].read(frame, layout, rank);
        const TensorView result =
            write_codes(frame, output, add_output_shape(a.shape, b.shape), layout);
        adds ? add(context, a, b, result, {clip}) : multiply(context, a, b, result);
      });
}

Unit match_concat(Match& match) {
  const Node& node = match.anchor;
  // The operator form has the output's scale and zero point first.
  const bool is_operator = is_operator_form(node);
  std::vector<Codes> inputs;
  for (int i = is_operator ? 2 : 0; i < std::ssize(node.inputs); i += is_operator ? 3 : 1) {
    inputs.push_back(
        is_operator ? match.use(match.codes(node.input(i), node.input(i + 1), node.input(i + 2)))
                    : coded_input(match, i));
  }
  const Codes output = coded_output(match, node.output(), 0);
  const std::int64_t axis = node.integer("axis", 0);
  if (inputs.empty() || std::abs(axis) > 100) throw Declined("it has no input, or no such axis");
  return match.finish(
      {output}, match.layout_of_inputs(), [=, context = match.claims.context](Frame& frame) {
        const auto [rank, layout] = CommonForm(frame, inputs);
        std::vector<ConstTensorView> parts;
        parts.reserve(inputs.size());
        for (const Codes& input : inputs) parts.push_back(read_codes(frame, input, layout));
        auto along = static_cast<int>(axis < 0 && axis >= -rank ? axis + rank : axis);
        if (layout == Layout::kChannelsLast && along > 0 && along < rank)
          along = along == 1 ? rank - 1 : along - 1;
        conform_empty_parts(parts, along);
        const Shape shape = concat_output_shape(parts, along);
        const TensorView joined = write_codes(frame, output, shape, layout);
        if (parts[0].shape.elements() > 0) return concat(context, parts, along, joined);
        if (shape.elements() > 0)
          std::memset(joined.data, output.quantization.zero_point, shape.elements());
      });
}

}  // namespace qfuse::ort
