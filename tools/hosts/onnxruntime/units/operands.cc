#include "tools/hosts/onnxruntime/units/operands.h"

#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "qfuse/cast.h"
#include "qfuse/quantize.h"
#include "qfuse/transpose.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

bool is_8_bit(DataType type) { return type == DataType::kUInt8 || type == DataType::kInt8; }

// `source` is the node's first input.
std::optional<Folded> converted_constant(const Match& match, const Node& node,
                                         const Folded& source) {
  const bool quantizes = node.op == "QuantizeLinear";
  const std::optional<DataType> type = data_type_of(match.graph.declaration(node.output()).type);
  const std::optional<Constant> scale = match.graph.constant(node.input(1));
  const std::optional<Constant> point = match.graph.constant(node.input(2));
  if (!type || (quantizes ? source.type : *type) != DataType::kFloat32 || !scale ||
      !scale->is_real() || scale->size() == 0 || node.integer("block_size", 0) != 0 ||
      node.integer("precision", 0) > ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT ||
      (node.input(2) != kNoValue && (!point || point->size() != scale->size())))
    return std::nullopt;
  node.ignore({"output_dtype", "saturate"});
  std::vector<std::int32_t> points(scale->size());
  for (std::int64_t i = 0; point && i < point->size(); ++i)
    points[i] = static_cast<std::int32_t>(point->integer(i));
  Quantization quantization{scale->reals()[0], points[0]};
  if (const std::int64_t axis = node.integer("axis", 1); points.size() > 1)
    quantization = {1, 0, scale->reals(), points, axis_in(source.shape, axis)};
  Folded result{*type, source.shape,
                std::vector<std::byte>(source.shape.elements() * size_of(*type))};
  // A float tensor ignores its quantization.
  (quantizes ? quantize : dequantize)(
      match.claims.context, {source.bytes.data(), source.type, source.shape, quantization},
      {result.bytes.data(), result.type, result.shape, quantization});
  return result;
}

std::shared_ptr<const Folded> cover_folded(Match& match, ValueId value) {
  if (match.graph.value(value).producer == nullptr) return nullptr;
  std::vector<const Node*> nodes;
  std::optional<Folded> folded = fold(match, value, nodes);
  if (!folded) return nullptr;
  for (const Node* node : nodes) match.cover(*node);
  return std::make_shared<const Folded>(*std::move(folded));
}

}  // namespace

std::optional<Folded> fold(const Match& match, ValueId value, std::vector<const Node*>& nodes) {
  if (const std::optional<Constant> constant = match.graph.constant(value)) {
    const std::optional<DataType> type = data_type_of(constant->type);
    if (!type) return std::nullopt;
    const auto* bytes = static_cast<const std::byte*>(constant->data);
    return Folded{*type, constant->shape, {bytes, bytes + constant->size() * size_of(*type)}};
  }
  const Node* node = match.producer(value, "DequantizeLinear");
  if (node == nullptr) node = match.producer(value, "QuantizeLinear");
  if (node == nullptr || match.only_reader(value) == nullptr) return std::nullopt;
  const std::optional<Folded> source = fold(match, node->input(0), nodes);
  if (!source) return std::nullopt;
  nodes.push_back(node);
  return converted_constant(match, *node, *source);
}

ConstTensorView Operand::read(Frame& frame, Layout layout, int rank) const {
  if (!folded) return read_codes(frame, codes, layout, rank);
  ConstTensorView tensor =
      frame.to_layout({folded->bytes.data(), folded->type, with_rank(folded->shape, rank)}, layout);
  tensor.quantization = codes.quantization;
  return tensor;
}

Operand coded_operand(Match& match, int index) {
  if (is_operator_form(match.anchor)) return {coded_input(match, index)};
  const Node& node = match.cover_dequantize(match.anchor.input(index), "an input");
  node.ignore({"axis", "block_size"});  // There is only one scale.
  const Codes codes = match.codes(node.input(0), node.input(1), node.input(2));
  std::shared_ptr<const Folded> folded = cover_folded(match, codes.value);
  return {folded ? codes : match.use(codes), folded};
}

Codes float_input(Match& match, ValueId value) {
  if (match.carried_type(value) == DataType::kFloat16) {
    match.carries_any_type = true;
  } else if (match.producer(value, "DequantizeLinear") != nullptr) {
    try {
      Match attempt = match;
      attempt.dequantized(value, "an input");
      return match.dequantized(value, "an input");
    } catch (const Declined&) {
      return {value, match.use(value, {DataType::kFloat32})};
    }
  }
  return {value, match.use(value, {DataType::kFloat32, DataType::kFloat16})};
}

Operand float_parameter(Match& match, ValueId value) {
  if (value == kNoValue) return {};
  std::shared_ptr<const Folded> folded = cover_folded(match, value);
  return {folded ? Codes{value, folded->type} : float_input(match, value), folded};
}

Codes float_output(Match& match, ValueId value) {
  const DataType type = match.carried_type(value);
  try {
    if (type == DataType::kFloat32) return match.quantized(value);
  } catch (const Declined&) {
    return {value, type};
  }
  return {value, type};
}

bool follows_a_unit(const Match& match, ValueId value) {
  if (const Node* node = match.producer(value, "DequantizeLinear")) value = node->input(0);
  const Node* producer = match.graph.value(value).producer;
  return producer != nullptr && match.claims.is_taken[match.graph.position(*producer)];
}

void check_follows_a_unit(const Match& match, std::initializer_list<ValueId> values) {
  if (std::ranges::none_of(values, [&](ValueId value) { return follows_a_unit(match, value); }))
    throw OtherPattern("it follows no node of qfuse's, and ONNX Runtime does it as fast");
}

Unit finish_float_unit(Match& match, const Codes& input, const std::vector<Codes>& results,
                       Layout layout, std::function<void(Frame&)> run) {
  Unit unit = match.finish(results, layout, std::move(run));
  if (!is_8_bit(input.type) || !is_8_bit(results[0].type)) unit.role = Unit::Role::kNeighbour;
  return unit;
}

void convert(const Context& context, const ConstTensorView& from, const TensorView& to) {
  if (is_8_bit(to.type)) return quantize(context, from, to);
  (is_8_bit(from.type) ? dequantize : cast)(context, from, to);
}

ConstTensorView as_float32(Frame& frame, const Context& context, const ConstTensorView& tensor) {
  if (tensor.type == DataType::kFloat32) return tensor;
  const TensorView floats = frame.temporary(DataType::kFloat32, tensor.shape);
  convert(context, tensor, floats);
  return floats;
}

void through_float32(Frame& frame, const Context& context, const TensorView& output,
                     const std::function<void(const TensorView&)>& compute) {
  if (output.type == DataType::kFloat32) return compute(output);
  const TensorView floats = frame.temporary(DataType::kFloat32, output.shape);
  compute(floats);
  convert(context, floats, output);
}

int axis_in(const Shape& shape, std::int64_t axis) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    throw std::invalid_argument("axis is " + std::to_string(axis) +
                                ", expected an axis of the shape " + to_string(shape));
  }
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

Shape as_rows(const Shape& shape, int axis) {
  const auto product = [](const std::int64_t* first, const std::int64_t* end) {
    return std::accumulate(first, end, std::int64_t{1}, std::multiplies());
  };
  return {product(shape.begin(), shape.begin() + axis), product(shape.begin() + axis, shape.end())};
}

void along_axis(Frame& frame, const Context& context, const ConstTensorView& input,
                const TensorView& output, int axis,
                const std::function<void(const ConstTensorView&, const TensorView&)>& on_rows) {
  if (axis == input.shape.rank() - 1) return on_rows(input, output);
  constexpr std::array kSwap{0, 2, 1};
  const Shape given{as_rows(input.shape, axis)[0], input.shape[axis],
                    as_rows(input.shape, axis + 1)[1]};
  TensorView from = frame.temporary(input.type, {given[0], given[2], given[1]});
  TensorView to = frame.temporary(output.type, from.shape);
  from.quantization = input.quantization;
  to.quantization = output.quantization;
  transpose(context, {input.data, input.type, given}, from, kSwap);
  on_rows(from, to);
  transpose(context, to, {output.data, output.type, given}, kSwap);
}

}  // namespace qfuse::ort
