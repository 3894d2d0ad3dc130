// RotaryEmbedding, of ONNX and of ONNX Runtime.

#include "qfuse/rotary.h"

#include <numeric>
#include <stdexcept>
#include <string>

#include "tools/hosts/onnxruntime/units/operands.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

struct Rotation {
  void run(Frame& frame, const Context& context) const {
    ConstTensorView x = frame.read(input.value);
    ConstTensorView cosines = frame.read(cos);
    ConstTensorView sines = frame.read(sin);
    const Shape given = x.shape;
    const Shape tables = cosines.shape;
    const int table_rank = positions == kNoValue ? 3 : 2;
    if (given.rank() != 3 && given.rank() != 4) refuse("input", given, "rank 3 or 4");
    if (tables.rank() != table_rank || sines.shape != tables)
      refuse("cos_cache", tables, "that of sin_cache, with rank " + std::to_string(table_rank));
    TensorView y = frame.write(output, input.type, given);
    if (given.elements() == 0) return;
    const std::int64_t width = tables[table_rank - 1];
    const std::int64_t pairs = rotated > 0 ? rotated / 2 : width;
    if (pairs > width) refuse("cos_cache", tables, std::to_string(pairs) + " columns");
    cosines.shape = sines.shape = {as_rows(tables, table_rank - 1)[0], pairs};

    RotaryOptions options{.interleaved = interleaved};
    x.shape = y.shape = heads_of(given, pairs);
    if (given.rank() == 4) {
      options.input_strides = options.output_strides =
          RotaryStrides{given[1] * given[2] * given[3], given[3], given[2] * given[3]};
    }
    const Shape tokens{x.shape[0], x.shape[1]};
    if (positions == kNoValue) {
      if (Shape{tables[0], tables[1]} != tokens)
        refuse("cos_cache", tables, "one that starts with " + to_string(tokens));
      auto* const own_rows = static_cast<std::int64_t*>(frame.temporary(kInt64, tokens).data);
      std::iota(own_rows, own_rows + tokens.elements(), 0);
      options.positions = std::span(own_rows, tokens.elements());
    } else {
      const ConstTensorView ids = frame.read(positions);
      const std::span values(static_cast<const std::int64_t*>(ids.data), ids.shape.elements());
      if (ids.shape == tokens) {
        options.positions = values;
      } else if (may_have_offset && ids.shape.rank() < 2 && values.size() == 1) {
        options.first_position = values[0];
      } else {
        refuse("position_ids", ids.shape, to_string(tokens));
      }
    }
    rotary_embedding(context, x, cosines, sines, y, options);
  }

  // As `[batch, tokens, heads, depth]`.
  [[nodiscard]] Shape heads_of(const Shape& given, std::int64_t pairs) const {
    if (given.rank() == 4) return {given[0], given[2], given[1], given[3]};
    const std::int64_t count = heads > 0 || pairs == 0 ? heads : given[2] / (2 * pairs);
    if (count == 0 || given[2] % count != 0) refuse("input", given, "a whole number of heads");
    return {given[0], given[1], count, given[2] / count};
  }

  [[noreturn]] static void refuse(const std::string& name, const Shape& shape,
                                  const std::string& expected) {
    throw std::invalid_argument(name + " has shape " + to_string(shape) + ", expected " + expected);
  }

  Codes input;
  ValueId cos;
  ValueId sin;
  ValueId positions;
  ValueId output;
  bool may_have_offset;
  bool interleaved;
  std::int64_t heads;
  std::int64_t rotated;
};

}  // namespace

Unit match_rotary_embedding(Match& match) {
  const Node& node = match.anchor;
  const bool is_standard = node.op == "RotaryEmbedding";
  const Rotation rotation{
      .input = {node.input(0), match.use(node.input(0), {DataType::kFloat32, DataType::kFloat16})},
      .cos = node.input(is_standard ? 1 : 2),
      .sin = node.input(is_standard ? 2 : 3),
      .positions = node.input(is_standard ? 3 : 1),
      .output = node.output(),
      .may_have_offset = !is_standard,
      .interleaved = node.integer("interleaved", 0) == 1,
      .heads = node.integer("num_heads", 0),
      .rotated = node.integer("rotary_embedding_dim", 0)};
  if (node.integer("is_packed_batching", 0) != 0) throw Declined("its batch is packed");
  if (node.real("scale", 1) != 1) throw Declined("it has a scale");
  if (rotation.heads < 0 || rotation.rotated < 0 || rotation.rotated % 2 != 0 ||
      (!is_standard && rotation.rotated > 0 && rotation.heads == 0))
    throw Declined("its num_heads or its rotary_embedding_dim is not valid");
  for (const ValueId table : {rotation.cos, rotation.sin}) match.use(table, {rotation.input.type});
  if (rotation.positions != kNoValue || !is_standard) match.use(rotation.positions, {kInt64});
  match.carries_any_type = true;
  return finish_float_unit(
      match, rotation.input, {{rotation.output, rotation.input.type}}, Layout::kOnnx,
      [rotation, context = match.claims.context](Frame& frame) { rotation.run(frame, context); });
}

}  // namespace qfuse::ort
