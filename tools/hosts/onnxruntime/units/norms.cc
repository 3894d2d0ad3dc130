// LayerNorm and RMSNorm, as nodes, with a skip connection, or as exporters spell them out.

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "qfuse/add.h"
#include "qfuse/multiply.h"
#include "qfuse/norm.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

struct Norm {
  Unit finish(Match& match) const {
    if (!(epsilon >= 0) || std::isinf(epsilon))
      throw Declined("its epsilon is negative or not finite");
    std::vector<Codes> results{output};
    if (sum.value != kNoValue) results.push_back(sum);
    return finish_float_unit(
        match, input, results, has_one_axis && axis == 1 ? match.layout_of_inputs() : Layout::kOnnx,
        [norm = *this, context = match.claims.context](Frame& frame) { norm.run(frame, context); });
  }

  void run(Frame& frame, const Context& context) const {
    const int rank = frame.shape(input.value).rank();
    const int first = axis_in(frame.shape(input.value), axis);
    const bool is_of_channels = has_one_axis && first == 1 && rank > 2;
    const Layout layout = is_of_channels ? Layout::kChannelsLast : Layout::kOnnx;
    const int own = is_of_channels ? rank - 1 : first;
    ConstTensorView x = read_codes(frame, input, layout);
    const Shape rows = as_rows(x.shape, own);
    NormOptions options{.epsilon = epsilon};
    // Whether it has one value for each place in a row, and so can be fused.
    const auto take = [&](const Operand& vector, std::optional<ConstTensorView>& option) {
      if (!vector) return true;
      if (vector.shape(frame).rank() > rank) return false;
      option = vector.read(frame, layout, rank);
      const bool is_flat = !has_one_axis && vector.shape(frame).rank() == 1;
      const bool fits = option->shape.elements() == rows[1] &&
                        (is_flat || std::equal(x.shape.begin() + own, x.shape.end(),
                                               option->shape.begin() + own));
      option->shape = {rows[1]};
      return fits;
    };
    if ((has_one_axis && own < rank - 1) || !take(weight, options.weight) ||
        !take(bias, options.bias) || !take(input_bias, options.input_bias))
      return run_unfused(frame, context, first);
    TensorView y = write_codes(frame, output, x.shape, layout);
    if (sum.value != kNoValue) options.sum = frame.write(sum.value, sum.type, x.shape);
    if (skip) options.residual = expanded(frame, context, skip.read(frame), x.shape);
    x.shape = y.shape = rows;
    if (options.sum) options.sum->shape = rows;
    if (options.residual) options.residual->shape = rows;
    (subtracts_mean ? layer_norm : rms_norm)(context, x, y, options);
  }

  static ConstTensorView expanded(Frame& frame, const Context& context,
                                  const ConstTensorView& tensor, const Shape& shape) {
    if (tensor.shape.elements() == shape.elements()) return tensor;
    const TensorView zeros = frame.temporary(DataType::kFloat32, shape);
    std::fill_n(static_cast<float*>(zeros.data), shape.elements(), 0.F);
    add(context, zeros, as_float32(frame, context, tensor), zeros);
    return zeros;
  }

  // For weights that broadcast in another way, and for an axis in the middle.
  void run_unfused(Frame& frame, const Context& context, int first) const {
    if (skip) throw std::invalid_argument("gamma, beta or bias has not the input's last size");
    const ConstTensorView x = read_codes(frame, input, Layout::kOnnx);
    const auto normalize = [&](const ConstTensorView& from, const TensorView& to) {
      (subtracts_mean ? layer_norm : rms_norm)(context, from, to, {.epsilon = epsilon});
    };
    TensorView y = frame.temporary(DataType::kFloat32, x.shape);
    if (has_one_axis) {
      along_axis(frame, context, x, y, first, normalize);
    } else {
      const Shape rows = as_rows(x.shape, first);
      normalize({x.data, x.type, rows, x.quantization}, {y.data, y.type, rows});
    }
    for (const Operand* operand : {&weight, &bias}) {
      if (!*operand) continue;
      const ConstTensorView values = as_float32(frame, context, operand->read(frame));
      const TensorView next = frame.temporary(y.type, add_output_shape(y.shape, values.shape));
      operand == &weight ? multiply(context, y, values, next) : add(context, y, values, next);
      y = next;
    }
    convert(context, y, write_codes(frame, output, y.shape, Layout::kOnnx));
  }

  bool subtracts_mean = true;
  float epsilon = 0;
  /// A node's rows have all axes from this one on, and those of a ReduceMean only this one.
  std::int64_t axis = -1;
  bool has_one_axis = false;
  Codes input{};
  Operand skip{};
  Operand input_bias{};
  Operand weight{};
  Operand bias{};
  Codes output{};
  Codes sum{};
};

// The one axis of a ReduceMean that keeps it.
std::optional<std::int64_t> axis_of_mean(const Graph& graph, const Node* mean) {
  if (mean == nullptr || mean->integer("keepdims", 1) != 1) return std::nullopt;
  mean->ignore({"noop_with_empty_axes"});
  if (const Integers axes = mean->integers("axes"); axes.size() == 1) return axes[0];
  const std::optional<Constant> axes = graph.constant(mean->input(1));
  return axes && axes->size() == 1 ? std::optional(axes->integer(0)) : std::nullopt;
}

bool squares(const Graph& graph, const Node& node, ValueId x) {
  if (node.input(0) != x) return false;
  if (node.op != "Pow") return node.op == "Mul" && node.input(1) == x;
  const std::optional<Constant> power = graph.constant(node.input(1));
  return power && power->size() == 1 && power->shape.rank() <= 1 &&
         (power->is_real() ? power->reals()[0] == 2 : power->integer(0) == 2);
}

// The nodes of `x / sqrt(mean(x * x) + epsilon)`. They end in null if there are none.
std::vector<const Node*> spelled_division(const Match& match, ValueId x, Norm& norm) {
  const Graph& graph = match.graph;
  for (const Node* square : graph.value(x).readers) {
    if (!match.is_free(*square) || !squares(graph, *square, x)) continue;
    const Node* mean = match.only_reader(square->output(), "ReduceMean");
    const std::optional<std::int64_t> axis = axis_of_mean(graph, mean);
    const Node* sum = axis ? match.only_reader(mean->output(), "Add") : nullptr;
    const Node* root = sum ? match.only_reader(sum->output(), "Sqrt") : nullptr;
    const Node* next = root ? match.only_reader(root->output()) : nullptr;
    if (!axis || next == nullptr) continue;
    const std::optional<float> epsilon = graph.scalar(sum->other_input(mean->output()));
    if (!epsilon) continue;
    norm.axis = *axis;
    norm.epsilon = *epsilon;
    if (next->op == "Div" && next->input(0) == x) return {square, mean, sum, root, next};
    if (next->op != "Reciprocal" && (next->op != "Div" || graph.scalar(next->input(0)) != 1))
      continue;
    const Node* product = match.only_reader(next->output(), "Mul");
    if (product != nullptr && product->other_input(next->output()) == x)
      return {square, mean, sum, root, next, product};
  }
  return {nullptr};
}

// Covers the Mul or Add with a constant that alone reads `value`, and moves `value` on.
Operand cover_affine_step(Match& match, ValueId& value, std::string_view op) {
  const Node* node = match.only_reader(value, op);
  if (node == nullptr || !match.graph.constant(node->other_input(value))) return {};
  match.cover(*node);
  return float_parameter(match, node->other_input(std::exchange(value, node->output())));
}

}  // namespace

Unit match_norm(Match& match) {
  const Node& node = match.anchor;
  // Any other type would round the sums, or make them wider.
  if (node.integer("stash_type", 1) != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    throw Declined("its stash_type is not float32");
  Norm norm;
  norm.subtracts_mean = node.op == "LayerNormalization";
  norm.epsilon = node.real("epsilon", 1e-5F);
  norm.axis = node.integer("axis", -1);
  norm.input = float_input(match, node.input(0));
  norm.weight = float_parameter(match, node.input(1));
  norm.bias = float_parameter(match, node.input(2));
  norm.output = float_output(match, node.output());
  return norm.finish(match);
}

Unit match_skip_norm(Match& match) {
  const Node& node = match.anchor;
  const bool has_beta = node.op == "com.microsoft.SkipLayerNormalization";
  Norm norm;
  norm.subtracts_mean = has_beta;
  norm.epsilon = node.real("epsilon", 1e-12F);
  norm.input = float_input(match, node.input(0));
  norm.skip.codes = float_input(match, node.input(1));
  norm.weight = float_parameter(match, node.input(2));
  if (has_beta) norm.bias = float_parameter(match, node.input(3));
  norm.input_bias = float_parameter(match, node.input(has_beta ? 4 : 3));
  const DataType type = match.carried_type(node.output());
  norm.sum = {node.output(3), type};
  // A unit runs in the place of its last node, and the sum may be needed before a QuantizeLinear.
  norm.output =
      node.output(3) == kNoValue ? float_output(match, node.output()) : Codes{node.output(), type};
  return norm.finish(match);
}

Unit match_spelled_norm(Match& match) {
  const Node& first = match.anchor;
  const ValueId x = first.input(0);
  Norm norm;
  norm.subtracts_mean = first.op == "ReduceMean";
  norm.has_one_axis = true;
  const Node* centring = norm.subtracts_mean ? match.only_reader(first.output(), "Sub") : nullptr;
  if (norm.subtracts_mean && (centring == nullptr || centring->input(0) != x))
    throw OtherPattern("it is not the start of a LayerNorm");
  std::vector<const Node*> nodes = spelled_division(match, centring ? centring->output() : x, norm);
  if (centring != nullptr) nodes.insert(nodes.begin(), {&first, centring});
  if (nodes[0] != &first || (centring && axis_of_mean(match.graph, &first) != norm.axis) ||
      !match.try_cover(nodes))
    throw OtherPattern("it is not the start of a LayerNorm or an RMSNorm");
  norm.input = {x, match.use(x, {DataType::kFloat32})};
  ValueId result = nodes.back()->output();
  norm.weight = cover_affine_step(match, result, "Mul");
  norm.bias = cover_affine_step(match, result, "Add");
  norm.output = float_output(match, result);
  return norm.finish(match);
}

}  // namespace qfuse::ort
