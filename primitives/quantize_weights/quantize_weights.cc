#include "qfuse/quantize_weights.h"

#include <algorithm>
#include <bit>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/quantize/rows.h"
#include "primitives/quantize_weights/block_search.h"

namespace qfuse {

using namespace detail;

namespace {

void check_float_weights(const TensorArgument& weights) {
  check_rank(weights.name, weights.shape, 2);
  check_strided(weights, kFloatTypes);
  if (weights.shape.elements() == 0) {
    fail(weights.name, "has shape {}, expected no empty dimension", to_string(weights.shape));
  }
}

void check_weight_result(const TensorArgument& result, const Shape& shape, DataTypes types,
                         std::initializer_list<TensorArgument> others) {
  check_shape_is(result.name, result.shape, shape);
  check_dense(result, types);
  for (const TensorArgument& other : others) check_disjoint(result, other);
}

/// Refuses weights that are not finite.
float largest_weight(const Executor& executor, const ConstTensorView& weights) {
  const FiniteRange found = range_of_finite_rows(executor, RealRows::of(weights));
  if (found.has_other_rows) fail("weights", "has a NaN or an infinity, expected finite values");
  return std::max(-found.range.min, found.range.max);
}

}  // namespace

Quantization quantize_weights(const Context& context, const ConstTensorView& weights,
                              const TensorView& codes, std::span<float> scales) {
  return guarded("quantize_weights", [&] {
    const TensorArgument from("weights", weights);
    const TensorArgument to("codes", codes);
    check_float_weights(from);
    check_weight_result(to, weights.shape, {DataType::kInt8}, {from});
    check_span("scales", scales.data(), scales.size(), weights.shape[0]);
    for (const TensorArgument& other : {from, to})
      check_disjoint("scales", {scales.data(), scales.size_bytes()}, other.name, Region(other));

    const ElementwiseCall call{state_of(context), "quantize_weights"};
    call.run("rows", from, [&] {
      largest_weight(call.state.executor, weights);
      quantize_rows(
          call.state.executor, RealRows::of(weights),
          {static_cast<std::uint8_t*>(codes.data), codes.type, weights.shape[1], scales.data()},
          {.granularity = Granularity::kPerRow, .symmetric = true});
    });
    return Quantization{.scales = scales, .axis = 0};
  });
}

BlockWeights quantize_weight_blocks(const Context& context, const ConstTensorView& weights,
                                    const TensorView& codes, const TensorView& scales,
                                    const WeightBlockOptions& options) {
  return guarded("quantize_weight_blocks", [&] {
    const int size = options.block_size;
    if (size < 16 || size > kLargestWeightBlock ||
        !std::has_single_bit(static_cast<unsigned>(size))) {
      fail("block_size", "is {}, expected a power of two from 16 to {}", size, kLargestWeightBlock);
    }
    const TensorArgument from("weights", weights);
    const TensorArgument to_codes("codes", codes);
    const TensorArgument to_scales("scales", scales);
    check_float_weights(from);
    const std::int64_t rows = weights.shape[0];
    const std::int64_t depth = weights.shape[1];
    const std::int64_t blocks = divide_up(depth, size);
    check_weight_result(to_codes, {rows, blocks * size / 2}, {DataType::kUInt8}, {from});
    check_weight_result(to_scales, {rows, blocks}, kFloatTypes, {from, to_codes});
    BlockSearch search{FloatRows(weights), depth, size, static_cast<std::uint8_t*>(codes.data),
                       FloatRows(scales)};
    if (options.zero_points) {
      check_weight_result({"zero_points", *options.zero_points}, {rows, divide_up(blocks, 2)},
                          {DataType::kUInt8}, {from, to_codes, to_scales});
      search.zero_points = static_cast<std::uint8_t*>(options.zero_points->data);
    }

    const ElementwiseCall call{state_of(context), "quantize_weight_blocks"};
    call.run("search", from, [&] {
      // No scale is larger than the weights, so this bound keeps all of them finite.
      constexpr float kLargestFloat16 = 65504;
      const float largest = largest_weight(call.state.executor, weights);
      if (scales.type == DataType::kFloat16 && largest > kLargestFloat16) {
        fail("scales", "is float16, expected a wider type for a weight of magnitude {}", largest);
      }
      constexpr std::int64_t kLeastWeightsPerTask = 4096;
      call.state.executor.for_ranges(
          rows, kLeastWeightsPerTask / depth,
          [&](std::int64_t first, std::int64_t end) { search_blocks(search, first, end); });
    });
    return BlockWeights{.depth = depth,
                        .columns = rows,
                        .data = {search.codes, static_cast<std::size_t>(codes.shape.elements())},
                        .block_size = size,
                        .scales = scales,
                        .zero_points = options.zero_points};
  });
}

}  // namespace qfuse
