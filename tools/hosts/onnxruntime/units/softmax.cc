// Softmax on floats or in the QDQ form, and QLinearSoftmax.

#include "qfuse/softmax.h"

#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {

Unit match_softmax(Match& match) {
  const Node& node = match.anchor;
  const bool is_operator = is_operator_form(node);
  // Before opset 13, a row has all axes from the given one on.
  const bool has_one_axis = (is_operator ? node.integer("opset", 13) : node.since_version) >= 13;
  const std::int64_t axis = node.integer("axis", has_one_axis ? -1 : 1);
  const Codes input = is_operator ? coded_input(match) : float_input(match, node.input(0));
  const Codes output =
      is_operator ? coded_output(match, node.output()) : float_output(match, node.output());
  return finish_float_unit(
      match, input, {output}, has_one_axis && axis == 1 ? match.layout_of_inputs() : Layout::kOnnx,
      [=, context = match.claims.context](Frame& frame) {
        const int rank = frame.shape(input.value).rank();
        const int first = axis_in(frame.shape(input.value), axis);
        const bool is_of_channels = has_one_axis && first == 1 && rank > 2;
        const Layout layout = is_of_channels ? Layout::kChannelsLast : Layout::kOnnx;
        ConstTensorView x = read_codes(frame, input, layout);
        TensorView y = write_codes(frame, output, x.shape, layout);
        if (!has_one_axis) x.shape = y.shape = as_rows(x.shape, first);
        if (!has_one_axis || is_of_channels) return softmax(context, x, y);
        along_axis(frame, context, x, y, first,
                   [&](const auto& from, const auto& to) { softmax(context, from, to); });
      });
}

}  // namespace qfuse::ort
