// Floats times weights in blocks: MatMulNBits, and the same as DequantizeLinear and MatMul.

#include <algorithm>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "qfuse/matmul.h"
#include "qfuse/quantize.h"
#include "tools/onnxruntime/provider/run/ranges.h"
#include "tools/onnxruntime/provider/run/reals.h"
#include "tools/onnxruntime/provider/units/product.h"
#include "tools/onnxruntime/provider/units/rules.h"

namespace qfuse::ort {
namespace {

// The accuracy_level that permits 8-bit input.
constexpr std::int64_t kInt8Accuracy = 4;
// Enough rows to repay reading the weights, and few enough for their digits to stay in the cache.
constexpr std::int64_t kRowsOfDigits = 64;

/// Where a model does not permit 8-bit input, each value gets two 8-bit digits: its code, and the
/// code of what that leaves. Each block then has about 16 bits. The digits go through the layer as
/// rows of their own, and their results are added.
class TwoDigitStep {
 public:
  TwoDigitStep(const Context& context, Layer layer, ValueId input, ValueId output)
      : context_(context), layer_(std::move(layer)), input_(input), output_(output) {}

  void operator()(Frame& frame) const {
    const ConstTensorView input = frame.read(input_);
    const TensorView output =
        frame.write(output_, DataType::kFloat32, layer_.output_shape(input.shape));
    const std::int64_t depth = input.shape[input.shape.rank() - 1];
    const std::int64_t columns = output.shape[output.shape.rank() - 1];
    const std::int64_t all_rows = input.shape.elements() / depth;
    const std::int64_t most = std::min(all_rows, kRowsOfDigits * Call::current()->threads);
    const std::int64_t blocks = (depth + kInputBlockSize - 1) / kInputBlockSize;
    auto* codes =
        static_cast<std::int8_t*>(frame.temporary(DataType::kInt8, {2 * most, depth}).data);
    const auto room = [&](std::int64_t count) {
      return static_cast<float*>(frame.temporary(DataType::kFloat32, {count}).data);
    };
    float* scales = room(2 * most * blocks);
    float* rests = room(most * depth);
    float* products = room(2 * most * columns);
    for (std::int64_t first = 0; first < all_rows; first += most) {
      const std::int64_t rows = std::min(most, all_rows - first);
      const auto quantize_digit = [&](const float* values, std::int64_t row) {
        (void)quantize_dynamic(
            context_, view(values, {rows, depth}), view(codes + row * depth, {rows, depth}),
            std::span(scales + row * blocks, rows * blocks), {}, {Granularity::kPerBlock, true});
      };
      const float* values = static_cast<const float*>(input.data) + first * depth;
      quantize_digit(values, 0);
      in_ranges(rows, kRealsPerTask / depth, [&](std::int64_t row, std::int64_t end) {
        for (; row < end; ++row)
          subtract_digit(values + row * depth, codes + row * depth, scales + row * blocks, depth,
                         rests + row * depth);
      });
      quantize_digit(rests, rows);
      layer_.run(view(codes, {2 * rows, depth},
                      {.scales = std::span(scales, 2 * rows * blocks), .axis = kAxisOfBlocks}),
                 view(products, {2 * rows, columns}));
      add_reals(view(products, {rows, columns}), view(products + rows * columns, {rows, columns}),
                view(static_cast<float*>(output.data) + first * columns, {rows, columns}));
    }
  }

 private:
  static void subtract_digit(const float* values, const std::int8_t* codes, const float* scales,
                             std::int64_t depth, float* __restrict rests) {
    for (std::int64_t start = 0; start < depth; start += kInputBlockSize) {
      const float scale = *scales++;
      const std::int64_t end = std::min(start + kInputBlockSize, depth);
      for (std::int64_t k = start; k < end; ++k)
        rests[k] = values[k] - static_cast<float>(codes[k]) * scale;
    }
  }

  Context context_;
  Layer layer_;
  ValueId input_;
  ValueId output_;
};

Unit finish_blocks(Match& match, const BlockWeights& weights, std::int64_t accuracy_level,
                   ValueId own_bias) {
  const Graph& graph = match.graph;
  const Context& context = match.claims.context;
  const ValueId input = match.anchor.input(0);
  match.use(input, {DataType::kFloat32});
  if (weights.depth < 1 || weights.columns < 1 || weights.columns > std::ssize(weights.data))
    throw Declined("its K or N is not that of its weights");
  const Declaration declared = graph.declaration(input);
  const Channels channels{.count = weights.columns, .rank = std::max(declared.shape.rank(), 1)};
  std::vector<float> bias = per_channel(graph, own_bias, channels).value_or(std::vector<float>());
  if (own_bias != kNoValue && bias.empty())
    throw Declined("its bias is not a constant for each column");
  const auto make_layer = [&](const std::vector<float>& offsets, const Activation& activation) {
    MatMulOptions options{.activation = activation};
    if (!offsets.empty()) options.bias = view(offsets.data(), {weights.columns});
    return Layer::of(MatMul(context, weights, options));
  };
  const Shape likely = likely_matrix(declared, weights.depth);
  ValueId real = match.anchor.output();
  if (accuracy_level == kInt8Accuracy || match.claims.int8_input_for_blocks) {
    const Ending ending = cover_ending(match, real, channels, std::move(bias));
    return finish_layer(match, make_layer(ending.bias, ending.activation),
                        {{input, DataType::kFloat32}}, ending, likely, 0);
  }
  cover_bias(match, real, channels, bias);
  for (float& value : bias) value /= 2;  // Each digit adds it.
  const Layer layer = make_layer(bias, Activation::none());
  layer.warm_up({DataType::kInt8, likely}, {DataType::kFloat32, layer.output_shape(likely)});
  return match.finish({real}, Layout::kOnnx, TwoDigitStep(context, layer, input, real));
}

Constant block_constant(const Graph& graph, ValueId value) {
  const std::optional<Constant> constant = graph.constant(value);
  if (!constant)
    throw Declined("its weights are computed at run time, or are an input of the graph");
  return *constant;
}

// From `[rows, columns]` to a row of `length` unsigned codes for each column.
std::vector<std::uint8_t> pack_columns(const Constant& codes, int bits, std::int64_t length) {
  const bool is_signed = codes.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4 ||
                         codes.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
  const std::int64_t columns = codes.shape[1];
  const std::int64_t row_bytes = (length * bits + 7) / 8;
  std::vector<std::uint8_t> packed(columns * row_bytes);
  for (std::int64_t row = 0; row < codes.shape[0]; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t code = codes.integer(row * columns + column) + (is_signed << (bits - 1));
      packed[column * row_bytes + row * bits / 8] |=
          static_cast<std::uint8_t>(code << row * bits % 8);
    }
  }
  return packed;
}

}  // namespace

Unit match_nbits_matmul(Match& match) {
  const Node& node = match.anchor;
  if (node.input(4) != kNoValue) throw Declined("it has g_idx");
  if (node.integer("weight_prepacked", 0) != 0)
    throw Declined("its weights are packed for another provider");
  const auto flat = [&](int input) {
    const Constant constant = block_constant(match.graph, node.input(input));
    const std::optional<DataType> type = data_type_of(constant.type);
    if (!type)
      throw Declined("it has " + name_of(constant.type) + " tensors, and qfuse takes float32");
    return ConstTensorView{constant.data, *type, {constant.size()}};
  };
  const auto small = [&](const char* attribute, std::int64_t absent) {
    return static_cast<int>(std::clamp<std::int64_t>(node.integer(attribute, absent), -1, 1 << 30));
  };
  const ConstTensorView codes = flat(1);
  BlockWeights weights{.depth = node.integer("K", 0),
                       .columns = node.integer("N", 0),
                       .data = std::span(static_cast<const std::uint8_t*>(codes.data),
                                         codes.shape.elements() * size_of(codes.type)),
                       .bits = small("bits", 4),
                       .block_size = small("block_size", 0),
                       .scales = flat(2)};
  if (node.input(3) != kNoValue) weights.zero_points = flat(3);
  return finish_blocks(match, weights, node.integer("accuracy_level", 0), node.input(5));
}

Unit match_block_matmul(Match& match) {
  const Node& source = match.cover_dequantize(match.anchor.input(1), "its weight tensor");
  const Constant codes = block_constant(match.graph, source.input(0));
  const Constant scales = block_constant(match.graph, source.input(1));
  const std::int64_t size = source.integer("block_size", 0);
  const std::int64_t axis = source.integer("axis", 1);
  if (codes.shape.rank() != 2 || (axis != 0 && axis != -2) || size < 16 || size > 256) {
    throw Declined("its blocks are not 16 to 256 rows of a matrix");
  }
  if (!codes.has_four_bits() && size_of(data_type_of(codes.type).value_or(DataType::kInt32)) != 1) {
    throw Declined("its weights are " + name_of(codes.type) + ", and qfuse takes 4 or 8 bits");
  }
  const std::int64_t columns = codes.shape[1];
  const std::int64_t blocks = (codes.shape[0] + size - 1) / size;
  const std::vector<std::uint8_t> zeros(blocks * columns);
  const Constant points = source.input(2) == kNoValue
                              ? Constant{codes.type, scales.shape, zeros.data()}
                              : block_constant(match.graph, source.input(2));
  if (scales.shape != Shape{blocks, columns} || points.shape != scales.shape ||
      points.type != codes.type) {
    throw Declined("its scales or zero points are not one for each block");
  }
  std::vector<float> by_column(scales.size());
  for (std::int64_t i = 0; i < scales.size(); ++i)
    by_column[i % columns * blocks + i / columns] = scales.reals()[i];
  const int bits = codes.has_four_bits() ? 4 : 8;
  const std::vector<std::uint8_t> packed = pack_columns(codes, bits, blocks * size);
  const std::vector<std::uint8_t> packed_points = pack_columns(points, bits, blocks);
  return finish_blocks(match,
                       {.depth = codes.shape[0],
                        .columns = columns,
                        .data = packed,
                        .bits = bits,
                        .block_size = static_cast<int>(size),
                        .scales = view(by_column.data(), {scales.size()}),
                        .zero_points = view(packed_points.data(), {std::ssize(packed_points)})},
                       match.claims.accuracy_level, kNoValue);
}

}  // namespace qfuse::ort
