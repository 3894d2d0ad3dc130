// Functions of one code, sums, products and joins, in the QDQ form or the operator form.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>
#include <string_view>
#include <vector>

#include "qfuse/add.h"
#include "qfuse/concat.h"
#include "qfuse/lookup.h"
#include "qfuse/multiply.h"
#include "tools/onnxruntime/provider/units/activations.h"
#include "tools/onnxruntime/provider/units/coded.h"
#include "tools/onnxruntime/provider/units/rules.h"

namespace qfuse::ort {
namespace {

using Function = double (*)(const Node&, double);

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.) + std::log1p(std::exp(-std::abs(x))); }
double leaky_relu(const Node& node, double x) { return x < 0 ? x * node.real("alpha", 0.01F) : x; }

double gelu(const Node& node, double x) {
  if (node.text("approximate", "none") != "tanh")
    return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

const std::map<std::string_view, Function>& functions() {
  static const std::map<std::string_view, Function> table{
      {"Abs", [](const Node&, double x) { return std::abs(x); }},
      {"Clip", [](const Node&, double x) { return x; }},
      {"Elu", [](const Node& node,
                 double x) { return x < 0 ? node.real("alpha", 1) * std::expm1(x) : x; }},
      {"Erf", [](const Node&, double x) { return std::erf(x); }},
      {"Exp", [](const Node&, double x) { return std::exp(x); }},
      {"Gelu", gelu},
      {"HardSigmoid",
       [](const Node& node, double x) {
         return std::clamp(node.real("alpha", 0.2F) * x + node.real("beta", 0.5F), 0., 1.);
       }},
      {"HardSwish", [](const Node&, double x) { return x * std::clamp(x / 6 + 0.5, 0., 1.); }},
      {"LeakyRelu", leaky_relu},
      {"Mish", [](const Node&, double x) { return x * std::tanh(softplus(x)); }},
      {"Neg", [](const Node&, double x) { return -x; }},
      {"Relu", [](const Node&, double x) { return std::max(x, 0.); }},
      {"Sigmoid", [](const Node&, double x) { return sigmoid(x); }},
      {"Softplus", [](const Node&, double x) { return softplus(x); }},
      {"Sqrt", [](const Node&, double x) { return std::sqrt(x); }},
      {"Tanh", [](const Node&, double x) { return std::tanh(x); }},
      {"com.microsoft.Gelu", gelu},
      {"com.microsoft.QLinearLeakyRelu", leaky_relu},
      {"com.microsoft.QLinearSigmoid", [](const Node&, double x) { return sigmoid(x); }}};
  return table;
}

int lowest_code(DataType type) { return type == DataType::kInt8 ? -128 : 0; }

}  // namespace

bool has_table(const Node& node) { return functions().contains(node.op); }

Unit match_table(Match& match) {
  const Node& node = match.anchor;
  const Codes input = coded_input(match);
  const Codes output = coded_output(match, node.output());
  const std::optional<Activation> clip =
      node.op == "Clip" ? clip_of(match.graph, node) : Activation::none();
  if (!clip) throw Declined("its bounds are not float constants in order");
  std::array<std::uint8_t, 256> table{};
  for (int index = 0; index < std::ssize(table); ++index) {
    const float x =
        static_cast<float>(lowest_code(input.type) + index - input.quantization.zero_point) *
        input.quantization.scale;
    const auto y = static_cast<float>(
        std::clamp<double>(functions().at(node.op)(node, x), clip->low, clip->high));
    const double steps = std::isnan(y) ? 0 : std::nearbyint(y / output.quantization.scale);
    const double lowest = lowest_code(output.type);
    table[index] = static_cast<std::uint8_t>(
        static_cast<int>(std::clamp(steps + output.quantization.zero_point, lowest, lowest + 255)));
  }
  return match.finish({output.value}, match.layout_of_inputs(),
                      [=, context = match.claims.context](Frame& frame) {
                        const Layout layout = frame.layout(input.value);
                        const ConstTensorView codes = frame.read(input.value, layout);
                        lookup(context, codes, {table.data(), output.type, {256}},
                               frame.write(output.value, output.type, codes.shape, layout));
                      });
}

Unit match_pair(Match& match) {
  const bool adds = match.anchor.op.ends_with("Add");
  const std::array inputs{coded_input(match, 0), coded_input(match, 1)};
  ValueId real = match.anchor.output();
  const Activation clip = match.anchor.op == "Add" ? cover_clip(match, real) : Activation::none();
  const Codes output = coded_output(match, real, 2);
  return match.finish({output.value}, match.layout_of_inputs(),
                      [=, context = match.claims.context](Frame& frame) {
                        const auto [rank, layout] = CommonForm(frame, inputs);
                        const ConstTensorView a = read_codes(frame, inputs[0], layout, rank);
                        const ConstTensorView b = read_codes(frame, inputs[1], layout, rank);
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
      {output.value}, match.layout_of_inputs(), [=, context = match.claims.context](Frame& frame) {
        const auto [rank, layout] = CommonForm(frame, inputs);
        std::vector<ConstTensorView> parts;
        parts.reserve(inputs.size());
        for (const Codes& input : inputs) parts.push_back(read_codes(frame, input, layout));
        auto along = static_cast<int>(axis < 0 && axis >= -rank ? axis + rank : axis);
        if (layout == Layout::kChannelsLast && along > 0 && along < rank)
          along = along == 1 ? rank - 1 : along - 1;
        concat(context, parts, along,
               write_codes(frame, output, concat_output_shape(parts, along), layout));
      });
}

}  // namespace qfuse::ort
