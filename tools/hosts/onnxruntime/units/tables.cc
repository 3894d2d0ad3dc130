// Any function of one 8-bit value, as a table. It may be many nodes, as GELU and SiLU are once a
// quantizer has put QuantizeLinear and DequantizeLinear between their parts. The table rounds
// wherever they do.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string_view>
#include <vector>

#include "qfuse/activate.h"
#include "qfuse/lookup.h"
#include "tools/hosts/onnxruntime/units/activations.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

/// What a tensor holds for each value of the table's input, from the lowest on.
using Column = std::array<float, 256>;
/// A function of one value ignores its second argument.
using Function = std::function<double(double, double)>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.) + std::log1p(std::exp(-std::abs(x))); }

std::string_view plain_op(const Node& node) {
  return std::string_view(node.op).substr(
      is_operator_form(node) ? sizeof("com.microsoft.QLinear") - 1 : 0);
}

// Empty for an op that is no such function, or is one that the library's activate() has.
Function function_of(const Node& node) {
  static const std::map<std::string_view, double (*)(double, double)> plain{
      {"Abs", [](double x, double) { return std::abs(x); }},
      {"Add", [](double x, double y) { return x + y; }},
      {"Div", [](double x, double y) { return x / y; }},
      {"Erf", [](double x, double) { return std::erf(x); }},
      {"Exp", [](double x, double) { return std::exp(x); }},
      {"Mish", [](double x, double) { return x * std::tanh(softplus(x)); }},
      {"Mul", [](double x, double y) { return x * y; }},
      {"Neg", [](double x, double) { return -x; }},
      {"Pow", [](double x, double y) { return std::pow(x, y); }},
      {"Sigmoid", [](double x, double) { return sigmoid(x); }},
      {"Softplus", [](double x, double) { return softplus(x); }},
      {"Sqrt", [](double x, double) { return std::sqrt(x); }},
      {"Sub", [](double x, double y) { return x - y; }},
      {"Tanh", [](double x, double) { return std::tanh(x); }}};
  const std::string_view op = plain_op(node);
  if (plain.contains(op)) return plain.at(op);
  if (op == "Elu")
    return [alpha = node.real("alpha", 1)](double x, double) {
      return x < 0 ? alpha * std::expm1(x) : x;
    };
  if (op == "LeakyRelu")
    return [alpha = node.real("alpha", 0.01F)](double x, double) { return x < 0 ? alpha * x : x; };
  if (op != "HardSigmoid") return {};
  return [alpha = node.real("alpha", 0.2F), beta = node.real("beta", 0.5F)](double x, double) {
    return std::clamp(alpha * x + beta, 0., 1.);
  };
}

bool is_binary(const Node& node) {
  return std::ranges::count(std::array<std::string_view, 5>{"Add", "Sub", "Mul", "Div", "Pow"},
                            plain_op(node)) > 0;
}

bool gives_codes(const Node& node) { return node.op == "QuantizeLinear" || is_operator_form(node); }

float lowest_code(DataType type) { return type == DataType::kInt8 ? -128 : 0; }

Column every_code(DataType type) {
  Column codes;
  std::iota(codes.begin(), codes.end(), lowest_code(type));
  return codes;
}

/// Computes the tensors that depend on nothing but `source` and constants of one element.
class TableMaker {
 public:
  TableMaker(const Match& match, const Codes& source) : match_(match) {
    known_[source.value].emplace().column = every_code(source.type);
  }

  struct Result {
    Column column{};
    /// Those that compute it, in the graph's order.
    std::set<const Node*> nodes{};
    /// The highest among the constants.
    int rank = 0;
  };

  const std::optional<Result>& result_of(ValueId value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    std::optional<Result>& entry = known_[value];
    try {
      if (known_.size() < kMostValues) entry = compute(value);
    } catch (const Declined&) {
      entry.reset();
    }
    return entry;
  }

  /// The quantized tensors after the anchor that could end a table, the last first.
  [[nodiscard]] std::vector<const Result*> possible_ends() {
    std::set<const Node*> reached{&match_.anchor};
    std::vector<const Result*> ends;
    // Readers come later in the graph, so this loop meets those that it adds.
    for (const Node* node : reached) {
      const std::optional<Result>& result = result_of(node->output());
      if (!result) continue;
      if (gives_codes(*node)) ends.insert(ends.begin(), &*result);
      for (const Node* reader : match_.graph.value(node->output()).readers) {
        if (reader->output() != kNoValue) reached.insert(reader);
      }
    }
    return ends;
  }

 private:
  static constexpr std::size_t kMostValues = 128;

  std::optional<Result> compute(ValueId value) {
    const Node* node = match_.graph.value(value).producer;
    Result result;
    if (const std::optional<Constant> constant = match_.graph.constant(value)) {
      if (constant->size() != 1) return std::nullopt;
      result.column.fill(constant->is_real() ? constant->reals()[0]
                                             : static_cast<float>(constant->integer(0)));
      result.rank = constant->shape.rank();
      return result;
    }
    if (node == nullptr || !match_.is_free(*node)) return std::nullopt;
    const bool dequantizes = node->op == "DequantizeLinear";
    if (!dequantizes && node->op != "QuantizeLinear" && !has_table(*node)) return std::nullopt;
    // Integers would wrap and truncate.
    if (!gives_codes(*node) && match_.carried_type(value) != DataType::kFloat32)
      return std::nullopt;
    const int stride = is_operator_form(*node) ? 3 : 1;
    const int count = is_binary(*node) ? 2 : 1;
    std::array<Column, 2> inputs{};
    for (int i = 0; i < count; ++i) {
      const std::optional<Result>& input = result_of(node->input(i * stride));
      if (!input) return std::nullopt;
      inputs[i] = input->column;
      result.nodes.insert(input->nodes.begin(), input->nodes.end());
      result.rank = std::max(result.rank, input->rank);
      if (dequantizes || stride == 3) dequantize(*node, i * stride, inputs[i]);
    }
    result.nodes.insert(node);
    result.column = has_table(*node) ? apply(*node, inputs) : inputs[0];
    if (gives_codes(*node)) quantize(output_of(*node), result.column);
    return result;
  }

  void dequantize(const Node& node, int first, Column& column) const {
    node.ignore({"axis", "block_size", "output_dtype"});  // It has one scale, and gives float32.
    const Quantization q =
        match_.codes(node.input(first), node.input(first + 1), node.input(first + 2)).quantization;
    for (float& x : column) x = (x - static_cast<float>(q.zero_point)) * q.scale;
  }

  [[nodiscard]] Codes output_of(const Node& node) const {
    if (!is_operator_form(node)) return match_.quantized_by(node);
    const int first = is_binary(node) ? 6 : 3;
    return match_.codes(node.output(), node.input(first), node.input(first + 1));
  }

  static void quantize(const Codes& output, Column& column) {
    const float lowest = lowest_code(output.type);
    for (float& x : column) {
      const float steps = std::isnan(x) ? 0 : std::nearbyint(x / output.quantization.scale);
      x = std::clamp(steps + static_cast<float>(output.quantization.zero_point), lowest,
                     lowest + 255);
    }
  }

  [[nodiscard]] Column apply(const Node& node, const std::array<Column, 2>& inputs) const {
    Column column{};
    if (const Function function = function_of(node)) {
      std::ranges::transform(inputs[0], inputs[1], column.begin(),
                             [&](float x, float y) { return static_cast<float>(function(x, y)); });
      return column;
    }
    std::optional<Activation> activation = smooth_activation_of(node);
    if (!activation) activation = clip_of(match_.graph, node);
    if (!activation) throw Declined("its bounds are not float constants in order");
    activate(match_.claims.context, view(inputs[0].data(), {256}), view(column.data(), {256}),
             {*activation});
    return column;
  }

  const Match& match_;
  std::map<ValueId, std::optional<Result>> known_;
};

// The first quantized input of the anchor that is not made from a constant.
Codes source_of_table(const Match& match) {
  const Node& node = match.anchor;
  const int stride = is_operator_form(node) ? 3 : 1;
  for (int first = 0; first <= (is_binary(node) ? stride : 0); first += stride) {
    const Node* owner = stride == 3 ? &node : match.producer(node.input(first), "DequantizeLinear");
    if (owner == nullptr) continue;
    const int at = stride == 3 ? first : 0;
    const Node* quantizer = match.producer(owner->input(at), "QuantizeLinear");
    if (is_binary(node) && match.graph.constant(quantizer ? quantizer->input(0) : owner->input(at)))
      continue;
    return match.codes(owner->input(at), owner->input(at + 1), owner->input(at + 2));
  }
  throw OtherPattern("an input is not quantized");
}

}  // namespace

bool has_table(const Node& node) {
  return function_of(node) != nullptr || node.op == "Relu" || node.op == "Clip" ||
         (smooth_activation_of(node) && node.input(1) == kNoValue);
}

Unit match_table(Match& match) {
  const Codes input = source_of_table(match);
  TableMaker maker(match, input);
  for (const TableMaker::Result* possible : maker.possible_ends()) {
    const TableMaker::Result& result = *possible;
    const Node* end = *result.nodes.rbegin();
    if (!match.try_cover({result.nodes.begin(), result.nodes.end()})) continue;
    match.use(input);
    const Codes output{end->output(), match.carried_type(end->output())};
    std::array<std::uint8_t, 256> table{};
    std::ranges::transform(result.column, table.begin(), [](float code) {
      return static_cast<std::uint8_t>(static_cast<int>(code));
    });
    // A product with a constant often changes nothing but the scale.
    const bool keeps_values = input.type == output.type && result.column == every_code(input.type);
    return match.finish({output}, match.layout_of_inputs(),
                        [=, rank = result.rank, context = match.claims.context](Frame& frame) {
                          const Shape shape = with_rank(frame.shape(input.value), rank);
                          const Layout layout = shape == frame.shape(input.value)
                                                    ? frame.layout(input.value)
                                                    : Layout::kOnnx;
                          if (keeps_values)
                            return frame.rename(input.value, layout, output.value, shape, layout);
                          const ConstTensorView codes = frame.read(input.value, layout, rank);
                          lookup(context, codes, {table.data(), output.type, {256}},
                                 frame.write(output.value, output.type, codes.shape, layout));
                        });
  }
  throw Declined(maker.result_of(match.anchor.output())
                     ? "its output is needed as floats"
                     : "it is no function of one quantized tensor and of constants");
}

}  // namespace qfuse::ort
