#include "primitives/matmul/matmul_weights.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "lib/support/fail.h"
#include "lib/support/hash.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/product/weights/block_source.h"
#include "primitives/quantize/rows.h"

namespace qfuse::detail {
namespace {

/// Seeds, so that equal codes in different roles have different hashes.
enum Role : std::uint8_t { kAsItIs = 10, kTransposed = 20, kInBlocks = 30, kGated = 40 };

PlainWeights copy_matrix(const Names& names, const ConstTensorView& weights, bool transposed,
                         const std::optional<ConstTensorView>& bias) {
  const Matrices matrix{weights.shape, transposed};
  if (weights.shape.rank() > 2) {
    unsupported(names.weights, "has shape {}, expected rank 2 for constant weights",
                to_string(weights.shape));
  }
  check_matmul_weights(names, matrix);
  if (matrix.rows() == 0) {
    unsupported(names.weights, "has shape {}, expected an inner dimension above 0",
                to_string(weights.shape));
  }
  check_row_stride(names.weights, weights.shape, weights.row_stride);
  PlainWeights plain({names.weights, weights}, matrix.column_axis(), 1, bias);
  plain.source = hash_of_tensor({"", weights}, transposed ? kTransposed : kAsItIs);
  plain.fill = [codes = matrix.at(weights, 0)](PlainWeights& to) {
    to.data = Buffer(to.plain_bytes());
    copy_dense(codes, to.channels, to.columns, to.data.data());
  };
  return plain;
}

// Only the kernels for blocks keep the sums of the input's blocks apart, or take floats.
PlainWeights in_blocks_if_needed(PlainWeights plain, const MatMulOptions& options) {
  if (options.input_granularity < Granularity::kPerBlock) return plain;
  plain.source = hash_values(std::array{plain.source}, kInBlocks);
  plain.fill = [copy = std::move(plain.fill)](PlainWeights& to) {
    copy(to);
    to.cut_into_blocks();
  };
  return plain;
}

/// `value_of(side, i)` for each i below `count`, with side 0 before side 1.
template <typename ValueOf>
auto interleave(std::int64_t count, const ValueOf& value_of) {
  std::vector<decltype(value_of(0, 0))> values(2 * count);
  for (std::int64_t i = 0; i < 2 * count; ++i) values[i] = value_of(i % 2, i / 2);
  return values;
}

void fill_with_both(std::array<PlainWeights, 2>& sides, PlainWeights& to) {
  for (PlainWeights& side : sides) {
    side.fill(side);
    side.normalize();
  }
  to.data = Buffer(to.plain_bytes());
  std::byte* __restrict both = to.data.data();
  const std::byte* gates = sides[0].data.data();
  const std::byte* partners = sides[1].data.data();
  for (std::size_t i = 0, end = sides[0].data.size(); i < end; ++i) {
    both[2 * i] = gates[i];
    both[2 * i + 1] = partners[i];
  }
  to.zero_points = interleave(sides[0].columns, [&](std::int64_t side, std::int64_t i) {
    return sides.at(side).zero_points.empty() ? 0 : sides.at(side).zero_points[i];
  });
}

void add_gate_and_biases(const MatMulOptions& options, PlainWeights& plain) {
  std::array<ChannelTerms, 2> sides{};
  const std::array names{"gate_bias", "bias"};
  for (const int side : {0, 1}) {
    check_bias(names.at(side), side == 0 ? options.gate_bias : options.bias, plain.columns / 2,
               sides.at(side));
    if (!sides.at(side).code_bias.empty())
      unsupported(names.at(side), "is int32, expected float32 with a gate");
  }
  plain.gated = true;
  plain.own_bias = interleave(plain.columns / 2, [&](std::int64_t side, std::int64_t i) {
    return sides.at(side).real_bias.empty() ? 0.F : sides.at(side).real_bias[i];
  });
  plain.terms.real_bias = plain.own_bias;
  plain.terms.largest_real_bias = std::max(sides[0].largest_real_bias, sides[1].largest_real_bias);
}

}  // namespace

void check_options(const MatMulOptions& options, bool is_gated) {
  if (options.input_granularity && options.input_granularity != Granularity::kUnquantized)
    check_granularity("input_granularity", *options.input_granularity);
  if (options.gate_bias && !is_gated) fail("gate_bias", "is given, expected it only with a gate");
}

PlainWeights copy_weights(const Names& names, const ConstTensorView& weights,
                          const MatMulOptions& options) {
  check_options(options);
  return in_blocks_if_needed(copy_matrix(names, weights, options.transpose_weights, options.bias),
                             options);
}

PlainWeights copy_weights(const BlockWeights& weights, const MatMulOptions& options) {
  check_options(options);
  const BlockSource source("weights", weights);
  PlainWeights plain(source.panels());
  check_bias("bias", options.bias, plain.columns, plain.terms);
  plain.source = source.hash(kAsItIs);
  plain.fill = [source](PlainWeights& to) {
    to.data = make_room(source.panels());
    source.copy_to(source.panels(), 0, 1, to.data.data());
  };
  return plain;
}

PlainWeights copy_gated_weights(const ConstTensorView& gate, const ConstTensorView& weights,
                                const MatMulOptions& options) {
  check_options(options, true);
  const auto copy = [&](std::string_view name, const ConstTensorView& matrix) {
    return copy_matrix({.op = "matmul", .weights = name}, matrix, options.transpose_weights, {});
  };
  const auto held = std::make_shared<std::array<PlainWeights, 2>>(
      std::array{copy("gate", gate), copy("weights", weights)});
  const std::array<PlainWeights, 2>& sides = *held;
  check_shape_is("weights", weights.shape, gate.shape);
  const std::int64_t columns = sides[0].columns;
  PlainWeights plain(BlockPanels{{}, sides[0].channels, 2 * columns});
  plain.name = "gate";
  plain.source = hash_values(std::array{sides[0].source, sides[1].source}, kGated);
  plain.fill = [held](PlainWeights& to) { fill_with_both(*held, to); };
  plain.own_scales = interleave(columns, [&](std::int64_t side, std::int64_t i) {
    return scale_at((side == 0 ? gate : weights).quantization, i);
  });
  plain.terms.scales = plain.own_scales;
  plain.terms.largest_scale = std::max(sides[0].terms.largest_scale, sides[1].terms.largest_scale);
  add_gate_and_biases(options, plain);
  return in_blocks_if_needed(std::move(plain), options);
}

PlainWeights copy_gated_weights(const BlockWeights& gate, const BlockWeights& weights,
                                const MatMulOptions& options) {
  check_options(options, true);
  const BlockSource gates("gate", gate);
  const BlockSource partners("weights", weights);
  if (weights.depth != gate.depth || weights.columns != gate.columns) {
    fail("weights", "has the depth {} and {} columns, expected the gate's {} and {}", weights.depth,
         weights.columns, gate.depth, gate.columns);
  }
  if (partners.panels().format != gates.panels().format) {
    unsupported(
        "weights",
        "differs from the gate in its format, its bits, its block size, or the types of its "
        "scales and zero points");
  }
  const BlockPanels layout{gates.panels().format, gate.depth, 2 * gate.columns};
  PlainWeights plain(layout);
  add_gate_and_biases(options, plain);
  plain.source = partners.hash(gates.hash(kGated));
  plain.fill = [=](PlainWeights& to) {
    to.data = make_room(layout);
    gates.copy_to(layout, 0, 2, to.data.data());
    partners.copy_to(layout, 1, 2, to.data.data());
  };
  return plain;
}

}  // namespace qfuse::detail
