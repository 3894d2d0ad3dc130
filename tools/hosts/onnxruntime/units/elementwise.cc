// Functions of one code, sums, products and joins, in the QDQ form or the operator form.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "qfuse/add.h"
#include "qfuse/concat.h"
#include "qfuse/lookup.h"
#include "qfuse/multiply.h"
#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/coded.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

using Function = std::function<double(double)>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.) + std::log1p(std::exp(-std::abs(x))); }

// Empty for an op that is no function of one value. Clip is the identity here.
Function function_of(const Node& node) {
  static const std::map<std::string_view, double (*)(double)> plain{
      {"Abs", [](double x) { return std::abs(x); }},
      {"Clip", [](double x) { return x; }},
      {"Erf", [](double x) { return std::erf(x); }},
      {"Exp", [](double x) { return std::exp(x); }},
      {"Mish", [](double x) { return x * std::tanh(softplus(x)); }},
      {"Neg", [](double x) { return -x; }},
      {"Relu", [](double x) { return std::max(x, 0.); }},
      {"Sigmoid", sigmoid},
      {"Softplus", softplus},
      {"Sqrt", [](double x) { return std::sqrt(x); }},
      {"Tanh", [](double x) { return std::tanh(x); }},
      {"com.microsoft.QLinearSigmoid", sigmoid}};
  if (plain.contains(node.op)) return plain.at(node.op);
  if (const std::optional<Activation> smooth = smooth_activation_of(node))
    return [activation = *smooth](double x) { return activate(activation, x); };
  if (node.op == "Elu")
    return [alpha = node.real("alpha", 1)](double x) { return x < 0 ? alpha * std::expm1(x) : x; };
  if (node.op == "LeakyRelu" || node.op == "com.microsoft.QLinearLeakyRelu")
    return [alpha = node.real("alpha", 0.01F)](double x) { return x < 0 ? alpha * x : x; };
  if (node.op != "HardSigmoid") return {};
  return [alpha = node.real("alpha", 0.2F), beta = node.real("beta", 0.5F)](double x) {
    return std::clamp(alpha * x + beta, 0., 1.);
  };
}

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

int lowest_code(DataType type) { return type == DataType::kInt8 ? -128 : 0; }

}  // namespace

bool has_table(const Node& node) { return function_of(node) != nullptr; }

Unit match_table(Match& match) {
  const Node& node = match.anchor;
  const Codes input = coded_input(match);
  const Codes output = coded_output(match, node.output());
  const std::optional<Activation> clip =
      node.op == "Clip" ? clip_of(match.graph, node) : Activation::none();
  if (!clip) throw Declined("its bounds are not float constants in order");
  const Function function = function_of(node);
  std::array<std::uint8_t, 256> table{};
  for (int index = 0; index < std::ssize(table); ++index) {
    const float x =
        static_cast<float>(lowest_code(input.type) + index - input.quantization.zero_point) *
        input.quantization.scale;
    const auto y = static_cast<float>(std::clamp<double>(function(x), clip->low, clip->high));
    const double steps = std::isnan(y) ? 0 : std::nearbyint(y / output.quantization.scale);
    const double lowest = lowest_code(output.type);
    table[index] = static_cast<std::uint8_t>(
        static_cast<int>(std::clamp(steps + output.quantization.zero_point, lowest, lowest + 255)));
  }
  return match.finish({output}, match.layout_of_inputs(),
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
  return match.finish({output}, match.layout_of_inputs(),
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
