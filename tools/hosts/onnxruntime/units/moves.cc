// Reshape, Transpose and the conversions between qfuse's other units. Where a tensor's bytes can
// stay as they are, in either layout, they only get a new name.

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "qfuse/limits.h"
#include "qfuse/transpose.h"
#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

struct Move {
  Codes input;
  Codes output;
};

// Covers the DequantizeLinear before `from` and the QuantizeLinear after `to`, if they undo each
// other.
std::optional<Move> cover_same_quantization(Match& match, ValueId from, ValueId to) {
  const auto cover = [&](Match& in) { return Move{in.dequantized(from, ""), in.quantized(to)}; };
  try {
    Match attempt = match;
    const auto [input, output] = cover(attempt);
    if (have_one_format(input, output)) return cover(match);
  } catch (const Declined&) {
    return std::nullopt;
  }
  return std::nullopt;
}

Move cover_move(Match& match) {
  const ValueId from = match.anchor.input(0);
  const ValueId to = match.anchor.output();
  if (const std::optional<Move> move = cover_same_quantization(match, from, to)) return *move;
  using enum DataType;
  const DataType type = match.use(from, {kFloat32, kFloat16, kUInt8, kInt8, kInt32});
  match.carries_any_type = true;
  return {{from, type}, {to, type}};
}

Unit finish_link(Match& match, const Codes& output, Layout layout,
                 std::function<void(Frame&)> run) {
  Unit unit = match.finish({output}, layout, std::move(run));
  unit.role = Unit::Role::kLink;
  return unit;
}

Shape reshaped(const Shape& input, const ConstTensorView& request, bool allows_zero) {
  const Shape wanted(
      std::span(static_cast<const std::int64_t*>(request.data), request.shape.elements()));
  Shape shape = wanted;
  int open = -1;
  bool is_valid = request.shape.rank() == 1;
  // Without the empty axes, which an open size is found from if both shapes have one.
  double known = 1;
  bool is_empty = false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == -1 && open < 0) {
      open = axis;
      continue;
    }
    if (shape[axis] == 0 && !allows_zero) shape[axis] = axis < input.rank() ? input[axis] : -1;
    is_valid = is_valid && shape[axis] >= 0;
    is_empty = is_empty || shape[axis] == 0;
    if (shape[axis] > 0) known *= static_cast<double>(shape[axis]);
  }
  is_valid = is_valid && known <= limits::kMaxElements;
  if (is_valid && open >= 0) {
    std::int64_t total = 1;
    for (const std::int64_t size : input)
      total *= is_empty ? std::max<std::int64_t>(size, 1) : size;
    shape[open] = total / static_cast<std::int64_t>(known);
  }
  if (is_valid && shape.elements() == input.elements()) return shape;
  throw std::invalid_argument("input has shape " + to_string(input) +
                              ", expected one that can become " + to_string(wanted));
}

// ONNX's axes in the order of the memory.
std::vector<int> axes_in_memory(int rank, Layout layout) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (layout == Layout::kChannelsLast && rank > 2)
    std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

void run_transpose(Frame& frame, const Context& context, const Move& move, std::vector<int> order) {
  const Shape& input = frame.shape(move.input.value);
  const int rank = input.rank();
  if (order.empty()) {
    order = axes_in_memory(rank, Layout::kOnnx);
    std::ranges::reverse(order);
  }
  const Shape output = transpose_output_shape(input, order);
  const Layout own = frame.layout(move.input.value);
  const std::vector<int> stored = axes_in_memory(rank, own);
  const auto without_ones = [&](std::vector<int> axes) {
    std::erase_if(axes, [&](int axis) { return input[axis] == 1; });
    return axes;
  };
  for (const Layout layout : {Layout::kOnnx, Layout::kChannelsLast}) {
    std::vector<int> wanted = axes_in_memory(rank, layout);
    for (int& axis : wanted) axis = order[axis];
    if (without_ones(wanted) == without_ones(stored))
      return frame.rename(move.input.value, own, move.output.value, output, layout);
  }
  for (int& axis : order) axis = static_cast<int>(std::ranges::find(stored, axis) - stored.begin());
  transpose(context, frame.read(move.input.value, own),
            frame.write(move.output.value, move.output.type, output), order);
}

Unit finish_conversion(Match& match, const Codes& input, const Codes& output) {
  return finish_link(
      match, output, match.layout_of_inputs(), [=, context = match.claims.context](Frame& frame) {
        const Layout layout = frame.layout(input.value);
        if (have_one_format(input, output))
          return frame.rename(input.value, layout, output.value, frame.shape(input.value), layout);
        const ConstTensorView from = read_codes(frame, input, layout);
        convert(context, from, write_codes(frame, output, from.shape, layout));
      });
}

}  // namespace

Unit match_reshape(Match& match) {
  const Node& node = match.anchor;
  check_follows_a_unit(match, {node.input(0)});
  const Move move = cover_move(match);
  match.use(node.input(1), {kInt64});
  const Declaration before = match.graph.declaration(node.input(0));
  const Declaration after = match.graph.declaration(node.output());
  const bool may_keep_channels =
      before.shape.rank() > 2 && after.shape.rank() > 2 && before.shape[1] == after.shape[1];
  return finish_link(
      match, move.output, may_keep_channels ? match.layout_of_inputs() : Layout::kOnnx,
      [move, request = node.input(1),
       allows_zero = node.integer("allowzero", 0) == 1](Frame& frame) {
        const Shape& input = frame.shape(move.input.value);
        const Shape shape = reshaped(input, frame.read(request), allows_zero);
        const bool keeps_channels =
            input.rank() > 2 && shape.rank() > 2 && shape[0] == input[0] && shape[1] == input[1];
        const Layout layout = keeps_channels ? frame.layout(move.input.value) : Layout::kOnnx;
        frame.rename(move.input.value, layout, move.output.value, shape, layout);
      });
}

Unit match_transpose(Match& match) {
  const Node& node = match.anchor;
  const Integers given = node.integers("perm");
  if (!given.empty() &&
      (std::ranges::min(given) < 0 || std::ranges::max(given) >= std::ssize(given)))
    throw Declined("its perm is no permutation");
  const std::vector<int> order(given.begin(), given.end());
  const std::vector<int> last =
      axes_in_memory(static_cast<int>(order.size()), Layout::kChannelsLast);
  const bool brings_channels_forward =
      order.size() > 2 && std::ranges::all_of(last, [&](int i) { return order[last[i]] == i; });
  const bool follows = follows_a_unit(match, node.input(0));
  if (!brings_channels_forward) check_follows_a_unit(match, {node.input(0)});
  const Move move = cover_move(match);
  const bool was_last = match.layout_of_inputs() == Layout::kChannelsLast;
  Unit unit =
      finish_link(match, move.output,
                  brings_channels_forward && !was_last ? Layout::kChannelsLast : Layout::kOnnx,
                  [=, context = match.claims.context](Frame& frame) {
                    run_transpose(frame, context, move, order);
                  });
  // Even at the end of a region, this spares a transposition there and back.
  if (follows && was_last) unit.role = Unit::Role::kNeighbour;
  return unit;
}

Unit match_quantize(Match& match) {
  const ValueId value = match.anchor.input(0);
  check_follows_a_unit(match, {value});
  if (const std::optional<Move> move = cover_same_quantization(match, value, value))
    return finish_conversion(match, move->input, move->output);
  const Codes input{value, match.use(value, {DataType::kFloat32})};
  return finish_conversion(match, input, match.quantized_by(match.anchor));
}

Unit match_dequantize(Match& match) {
  const Node& node = match.anchor;
  check_follows_a_unit(match, {node.input(0)});
  node.ignore({"axis", "block_size", "output_dtype"});  // It has one scale, and gives float32.
  const Codes input = match.use(match.codes(node.input(0), node.input(1), node.input(2)));
  return finish_conversion(match, input, {node.output(), DataType::kFloat32});
}

Unit match_cast(Match& match) {
  const Node& node = match.anchor;
  check_follows_a_unit(match, {node.input(0)});
  const Codes input{node.input(0),
                    match.use(node.input(0), {DataType::kFloat32, DataType::kFloat16})};
  const Codes output{node.output(), match.carried_type(node.output())};
  if (output.type != DataType::kFloat32 && output.type != DataType::kFloat16)
    throw Declined("it gives no floats");
  node.ignore({"to", "saturate", "round_mode"});  // The last two are for 8-bit floats.
  match.carries_any_type = true;
  return finish_conversion(match, input, output);
}

}  // namespace qfuse::ort
