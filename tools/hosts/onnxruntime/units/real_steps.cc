// Add, Relu, LeakyRelu and Clip on floats. They are taken only after a convolution, whose output
// would otherwise be transposed for them and back for the next.

#include <array>
#include <limits>

#include "qfuse/add.h"
#include "tools/hosts/onnxruntime/run/reals.h"
#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/coded.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {

Unit match_real_step(Match& match) {
  const Node& node = match.anchor;
  const bool adds = node.op == "Add";
  const std::array<Codes, 2> inputs{{{node.input(0)}, {node.input(adds ? 1 : 0)}}};
  const ValueId output = node.output();
  for (const Codes& input : inputs) match.use(input.value, {DataType::kFloat32});
  if (match.layout_of_inputs() != Layout::kChannelsLast)
    throw Declined("it is not quantized, and follows no convolution of qfuse's");
  if (adds) {
    return match.finish({{output, DataType::kFloat32}}, Layout::kChannelsLast, [=](Frame& frame) {
      const auto [rank, layout] = CommonForm(frame, inputs);
      const ConstTensorView a = frame.read(inputs[0].value, layout, rank);
      const ConstTensorView b = frame.read(inputs[1].value, layout, rank);
      add_reals(
          a, b,
          frame.write(output, DataType::kFloat32, add_output_shape(a.shape, b.shape), layout));
    });
  }
  const bool leaks = node.op == "LeakyRelu";
  const std::optional<Activation> clip = leaks ? Activation::none() : clip_of(match.graph, node);
  if (!clip) throw Declined("its bounds are not float constants in order");
  const Ramp ramp{leaks ? node.real("alpha", 0.01F) : 1, clip->low, clip->high};
  return match.finish({{output, DataType::kFloat32}}, Layout::kChannelsLast,
                      [=, input = inputs[0].value](Frame& frame) {
                        const Layout layout = frame.layout(input);
                        const ConstTensorView reals = frame.read(input, layout);
                        apply_ramp(ramp, reals,
                                   frame.write(output, DataType::kFloat32, reals.shape, layout));
                      });
}

}  // namespace qfuse::ort
