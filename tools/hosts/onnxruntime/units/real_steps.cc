// Add, Mul and the activations on floats, where no layer has fused them.

#include <array>
#include <cmath>
#include <utility>

#include "qfuse/activate.h"
#include "qfuse/add.h"
#include "qfuse/multiply.h"
#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

struct FloatActivation {
  void run(Frame& frame, const Context& context) const {
    const std::array tensors{input, gate.value != kNoValue ? gate : input};
    auto [rank, layout] = CommonForm(frame, tensors);
    if (bias) layout = Layout::kOnnx;
    const ConstTensorView x = read_codes(frame, input, layout, rank);
    ActivateOptions call = options;
    if (bias) call.bias = bias.read(frame);
    if (gate.value != kNoValue) call.gate = read_codes(frame, gate, layout, rank);
    if (!call.gate || call.gate->shape == x.shape)
      return activate(context, x, write_codes(frame, output, x.shape, layout), call);
    const ConstTensorView factors = as_float32(frame, context, *call.gate);
    call.gate.reset();
    const TensorView values = frame.temporary(DataType::kFloat32, x.shape);
    activate(context, x, values, call);
    through_float32(frame, context,
                    write_codes(frame, output, add_output_shape(x.shape, factors.shape), layout),
                    [&](const TensorView& result) { multiply(context, values, factors, result); });
  }

  ActivateOptions options{};
  Codes input{};
  Operand bias{};
  Codes gate{};
  Codes output{};
};

// Covers the activation that the anchor is or starts. Gives its input and its output.
std::pair<ValueId, ValueId> cover_own_activation(Match& match, FloatActivation& step) {
  const Node& node = match.anchor;
  const std::pair alone(node.input(0), node.output());
  for (const ValueId x : node.inputs) {
    ValueId result = x;
    if (x == kNoValue || match.graph.value(x).readers.size() < 2) continue;
    step.options.activation = cover_spelled_activation(match, result, &node);
    if (result != x) return {x, result};
  }
  if (const std::optional<Activation> smooth = smooth_activation_of(node)) {
    step.options.activation = *smooth;
    step.bias = float_parameter(match, node.input(1));
    return alone;
  }
  const bool leaks = node.op == "LeakyRelu";
  const std::optional<Activation> clip = leaks ? Activation::none() : clip_of(match.graph, node);
  if (!clip && node.op == "Clip") throw Declined("its bounds are not float constants in order");
  if (!clip) throw OtherPattern("it starts no activation");
  // ONNX Runtime fuses these into a float layer of its own.
  check_follows_a_unit(match, {node.input(0)});
  step.options = {*clip, leaks ? node.real("alpha", 0.01F) : 1};
  if (!std::isfinite(step.options.negative_slope)) throw Declined("its alpha is not finite");
  return alone;
}

}  // namespace

Unit match_float_activation(Match& match) {
  FloatActivation step;
  auto [input, result] = cover_own_activation(match, step);
  step.input = float_input(match, input);
  const Node* product = match.only_reader(result, "Mul");
  if (product != nullptr && product->input(0) != product->input(1) &&
      product->other_input(result) != input) {
    step.gate = float_input(match, product->other_input(result));
    match.cover(*product);
    result = product->output();
  }
  step.output = float_output(match, result);
  Unit unit = match.finish(
      {step.output}, step.bias ? Layout::kOnnx : match.layout_of_inputs(),
      [step, context = match.claims.context](Frame& frame) { step.run(frame, context); });
  unit.role = Unit::Role::kNeighbour;
  return unit;
}

Unit match_float_pair(Match& match) {
  const Node& node = match.anchor;
  check_follows_a_unit(match, {node.input(0), node.input(1)});
  const std::array inputs{float_input(match, node.input(0)), float_input(match, node.input(1))};
  const Codes output = float_output(match, node.output());
  const Layout usual = match.layout_of_inputs();
  Unit unit = match.finish(
      {output}, usual, [=, adds = node.op == "Add", context = match.claims.context](Frame& frame) {
        const auto [rank, layout] = CommonForm(frame, inputs);
        const auto a = as_float32(frame, context, read_codes(frame, inputs[0], layout, rank));
        const auto b = as_float32(frame, context, read_codes(frame, inputs[1], layout, rank));
        through_float32(frame, context,
                        write_codes(frame, output, add_output_shape(a.shape, b.shape), layout),
                        [&](const TensorView& result) {
                          adds ? add(context, a, b, result) : multiply(context, a, b, result);
                        });
      });
  // After a convolution, ONNX Runtime would need both inputs transposed.
  unit.role = usual == Layout::kChannelsLast ? Unit::Role::kNeighbour : Unit::Role::kLink;
  return unit;
}

}  // namespace qfuse::ort
