// Floats times weights in blocks: MatMulNBits, and the same as DequantizeLinear and MatMul.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "qfuse/cast.h"
#include "qfuse/matmul.h"
#include "tools/hosts/onnxruntime/units/layer_step.h"
#include "tools/hosts/onnxruntime/units/rules.h"

namespace qfuse::ort {
namespace {

// The accuracy_level that permits 8-bit input.
constexpr std::int64_t kInt8Accuracy = 4;
// Above this, a bias could overflow in the steps of the finest output that qfuse takes.
constexpr float kLargestBias = 1e28F;
constexpr const char* kBiasIsNoConstant = "its bias is not a constant for each column";

Layer share_blocks(const Match& match, const BlockWeights& weights, const Ending& ending,
                   Granularity granularity) {
  const std::vector<float>& bias = ending.bias;
  const Activation& activation = ending.activation;
  const auto all_of = [](const ConstTensorView& tensor) {
    return std::span(static_cast<const std::byte*>(tensor.data),
                     tensor.shape.elements() * size_of(tensor.type));
  };
  const Integers form{weights.depth,
                      weights.columns,
                      weights.bits,
                      weights.block_size,
                      static_cast<int>(activation.kind),
                      static_cast<int>(granularity)};
  return match.share(
      {bytes_of(form), bytes_of(weights.data), all_of(weights.scales),
       weights.zero_points ? all_of(*weights.zero_points) : std::span<const std::byte>(),
       bytes_of(bias), bytes_of(std::vector{activation.low, activation.high})},
      [&] {
        MatMulOptions options{.activation = activation, .input_granularity = granularity};
        if (!bias.empty()) options.bias = view(bias.data(), {weights.columns});
        return Layer::of(MatMul(match.claims.context, weights, options));
      });
}

// `added` is what the anchor itself adds to the product.
Ending ending_in_float32(Match& match, std::int64_t columns, ValueId added) {
  std::vector<float> bias =
      per_channel(match.graph, added, {.count = columns, .rank = 2}).value_or(std::vector<float>());
  const ValueId residual = bias.empty() ? added : kNoValue;
  if (residual != kNoValue && match.anchor.op != "Gemm") throw Declined(kBiasIsNoConstant);
  return cover_ending(match, match.anchor.output(), {.count = columns}, std::move(bias), residual);
}

// The model rounds after each node, so none of those that follow is fused.
Ending ending_in_float16(const Match& match, std::int64_t columns, ValueId added) {
  Ending ending{.output = {match.anchor.output(), DataType::kFloat16}};
  if (added == kNoValue) return ending;
  const std::optional<Constant> bias = match.graph.constant(added);
  if (!bias || bias->shape != Shape{columns} || data_type_of(bias->type) != DataType::kFloat16)
    throw Declined(kBiasIsNoConstant);
  ending.bias.resize(columns);
  cast(match.claims.context, {bias->data, DataType::kFloat16, {columns}},
       view(ending.bias.data(), {columns}));
  return ending;
}

Unit finish_blocks(Match& match, const BlockWeights& weights, std::int64_t accuracy_level,
                   ValueId added) {
  const ValueId values = match.anchor.input(0);
  const Factor input{.codes = {values, match.use(values, {DataType::kFloat32, DataType::kFloat16})},
                     .least_rank = match.anchor.op == "Gemm" ? 2 : 0};
  if (weights.depth < 1 || weights.columns < 1 || weights.columns > std::ssize(weights.data))
    throw Declined("its K or N is not that of its weights");
  const Ending ending = input.codes.type == DataType::kFloat16
                            ? ending_in_float16(match, weights.columns, added)
                            : ending_in_float32(match, weights.columns, added);
  if (std::ranges::any_of(ending.bias, [](float value) { return std::abs(value) > kLargestBias; }))
    throw Declined("its bias is too large");
  const bool may_quantize = accuracy_level == kInt8Accuracy || match.claims.int8_input_for_blocks;
  const Shape likely = likely_matrix(match.graph.declaration(values), weights.depth);
  const Layer layer = share_blocks(
      match, weights, ending, may_quantize ? Granularity::kPerBlock : Granularity::kUnquantized);
  return finish_layer(match, {layer, input, ending}, likely, weights.depth * weights.columns);
}

Constant block_constant(const Graph& graph, ValueId value) {
  const std::optional<Constant> constant = graph.constant(value);
  if (!constant)
    throw Declined("its weights are computed at run time, or are an input of the graph");
  return *constant;
}

/// A constant as a matrix `[rows, columns]`, which it may store transposed.
struct ConstantMatrix {
  [[nodiscard]] std::int64_t rows() const { return constant.shape[transposed]; }
  [[nodiscard]] std::int64_t columns() const { return constant.shape[!transposed]; }
  [[nodiscard]] std::int64_t index(std::int64_t row, std::int64_t column) const {
    return transposed ? column * rows() + row : row * columns() + column;
  }

  Constant constant;
  bool transposed;
};

// To a row of `length` unsigned codes for each column.
std::vector<std::uint8_t> pack_columns(const ConstantMatrix& matrix, int bits,
                                       std::int64_t length) {
  const Constant& codes = matrix.constant;
  const bool is_signed = codes.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4 ||
                         codes.type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
  const std::int64_t row_bytes = (length * bits + 7) / 8;
  std::vector<std::uint8_t> packed(matrix.columns() * row_bytes);
  for (std::int64_t row = 0; row < matrix.rows(); ++row) {
    for (std::int64_t column = 0; column < matrix.columns(); ++column) {
      const std::int64_t code =
          codes.integer(matrix.index(row, column)) + (is_signed << (bits - 1));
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
      throw Declined("it has " + name_of(constant.type) +
                     " tensors, and qfuse takes float32 or float16");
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
  const Node& node = match.anchor;
  if (node.integer("transA", 0) != 0 || node.real("alpha", 1) != 1 || node.real("beta", 1) != 1)
    throw Declined("its weights are in blocks, and it has transA, alpha or beta");
  const bool transposed = node.integer("transB", 0) != 0;
  const Node& source = match.cover_dequantize(node.input(1), "its weight tensor");
  const Constant codes = block_constant(match.graph, source.input(0));
  const Constant scales = block_constant(match.graph, source.input(1));
  const std::int64_t size = source.integer("block_size", 0);
  const std::int64_t axis = source.integer("axis", 1);
  if (codes.shape.rank() != 2 || (axis != transposed && axis != transposed - 2) || size < 16 ||
      size > 256) {
    throw Declined("its blocks are not 16 to 256 rows of a matrix");
  }
  if (!codes.has_four_bits() && size_of(data_type_of(codes.type).value_or(DataType::kInt32)) != 1) {
    throw Declined("its weights are " + name_of(codes.type) + ", and qfuse takes 4 or 8 bits");
  }
  const ConstantMatrix matrix{codes, transposed};
  const std::int64_t columns = matrix.columns();
  const std::int64_t blocks = (matrix.rows() + size - 1) / size;
  const std::vector<std::uint8_t> zeros(blocks * columns);
  const Constant points = source.input(2) == kNoValue
                              ? Constant{codes.type, scales.shape, zeros.data()}
                              : block_constant(match.graph, source.input(2));
  if (scales.shape != (transposed ? Shape{columns, blocks} : Shape{blocks, columns}) ||
      points.shape != scales.shape || points.type != codes.type) {
    throw Declined("its scales or zero points are not one for each block");
  }
  std::vector<float> by_column(scales.size());
  for (std::int64_t i = 0; i < scales.size(); ++i)
    by_column[i] = scales.reals()[ConstantMatrix{scales, transposed}.index(i % blocks, i / blocks)];
  const int bits = codes.has_four_bits() ? 4 : 8;
  const std::vector<std::uint8_t> packed = pack_columns(matrix, bits, blocks * size);
  const std::vector<std::uint8_t> packed_points = pack_columns({points, transposed}, bits, blocks);
  return finish_blocks(match,
                       {.depth = matrix.rows(),
                        .columns = columns,
                        .data = packed,
                        .bits = bits,
                        .block_size = static_cast<int>(size),
                        .scales = view(by_column.data(), {scales.size()}),
                        .zero_points = view(packed_points.data(), {std::ssize(packed_points)})},
                       match.claims.accuracy_level, node.input(2));
}

}  // namespace qfuse::ort
