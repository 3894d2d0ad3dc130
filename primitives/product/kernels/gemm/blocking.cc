#include "primitives/product/kernels/gemm/blocking.h"

#include <algorithm>

#include "lib/support/cpu.h"
#include "lib/support/integers.h"
#include "primitives/product/kernel.h"
#include "primitives/product/weights/panel_layout.h"

namespace qfuse::detail {
namespace {

// Sized for 32 KiB of first-level and 512 KiB of second-level cache, the least that x86 has had
// for some years. All are counts of elements.
constexpr std::int64_t kWidenedWeights = 6144;
constexpr std::int64_t kWideWeights = 8192;
constexpr std::int64_t kByteWeights = 16384;
constexpr std::int64_t kStripSums = 2048;
constexpr std::int64_t kBlockInputs = 131072;
constexpr std::int64_t kLongestPass = kWidenedWeights / kChunk;
constexpr std::int64_t kWidestPass = 8 * kChunk;

// Blocks are whole tiles on every target.
constexpr std::int64_t kRowStep = 8;
// Fewer rows than this do not repay widening the weights once more.
constexpr std::int64_t kLeastBlockRows = 64;
constexpr std::int64_t kMostBlockRows = 256;
// Enough for a task that starts late to find work left, and for all to end together.
constexpr std::int64_t kItemsPerTask = 8;
// The widest vector, in 16-bit values, which rows start on. In bytes, a row's last store may reach
// that far past its end.
constexpr std::int64_t kRowAlignment = 32;
constexpr std::int64_t kRowSlack = 64;

}  // namespace

GemmBlocking::GemmBlocking(const Problem& problem, Method of_method)
    : gathered(problem.x.input == 1 ? problem.as_row() : problem),
      method(of_method),
      tasks(useful_threads(problem)),
      depth(panel_depth(problem)),
      matrices(problem.matrices()),
      matrix_rows(problem.rows() / matrices),
      input_stride(round_up(depth, kRowAlignment) + kRowSlack) {
  turns_bands = method == Method::kBytes && (!problem.safe_pairs || problem.chain > 1) &&
                highway_vector_bytes() == 32 && !highway_has_dot_products() &&
                matrix_rows >= kBandRows && depth >= kLeastBandDepth;
  cut_into_items(problem);
  cut_into_passes(problem);
  if (problem.transposed_input) turned_rows = scratch.add<std::uint8_t>(block_rows * depth);
  inputs = scratch.add<std::int16_t>(
      round_up(block_rows, method == Method::kColumns ? kRowStep : 1) * input_stride);
  row_terms = scratch.add<std::int32_t>(block_rows);
  if (problem.weight_zero_points) input_totals = scratch.add<std::int32_t>(block_rows);
  if (problem.kind == ProductKind::kOneCallMatMul) {
    packed_weights = scratch.add<std::int8_t>(
        method == Method::kColumns ? kRowStep * input_stride
                                   : pass_depth * pass_columns + PanelLayout::kSlack);
  }
  if (method == Method::kWidened || method == Method::kInnerSums) {
    weights = scratch.add<std::int16_t>(pass_depth * pass_columns);
  }
  column_terms = scratch.add<std::int32_t>(pass_columns);
  sums = scratch.add<std::int32_t>(strip_rows * pass_columns);
  if (turns_bands) {
    band_quads = scratch.add<std::int32_t>(block_rows * depth / 4);
    band_sums = scratch.add<std::int32_t>(pass_columns * kBandRows);
  }
}

void GemmBlocking::cut_into_items(const Problem& problem) {
  const std::int64_t columns = problem.group_out_channels();
  const std::int64_t wanted_items = tasks == 1 ? 1 : tasks * kItemsPerTask;
  const std::int64_t products = matrices * problem.groups;
  std::int64_t most_rows = std::clamp(kBlockInputs / depth, kLeastBlockRows, kMostBlockRows);
  // So few columns are done before the rows have left the first-level cache.
  if (method == Method::kColumns)
    most_rows = std::clamp(kWidenedWeights / depth, kRowStep, most_rows);
  // Tasks that share a block each gather its rows, so a narrow product is better cut into rows.
  const std::int64_t share = divide_up(matrix_rows * products, wanted_items);
  if (share * 4 >= kLeastBlockRows || columns <= 4 * kChunk) {
    most_rows = std::min(most_rows, std::max(share, kLeastBlockRows));
  }
  block_rows =
      std::min(matrix_rows, balanced(matrix_rows, most_rows, turns_bands ? kBandRows : kRowStep));
  row_blocks = divide_up(matrix_rows, block_rows);

  const std::int64_t ranges = divide_up(wanted_items, products * row_blocks);
  item_columns = round_up(divide_up(columns, ranges), matrix_rows == 1 ? kWidestPass / 2 : kChunk);
  column_ranges = divide_up(columns, item_columns);
  items = products * row_blocks * column_ranges;
  tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));
}

void GemmBlocking::cut_into_passes(const Problem& problem) {
  pass_depth = depth;
  pass_columns = std::min(item_columns, kWidestPass);
  strip_rows = block_rows;
  if (method == Method::kColumns) return;
  if (method == Method::kPacked) {
    // Weights that lie row by row are read in long stretches of a few rows.
    if (problem.kind != ProductKind::kOneCallMatMul || problem.transposed_weights) return;
    pass_columns = std::min(item_columns, (matrix_rows == 1 ? 32 : 4) * kWidestPass);
    pass_depth = std::min(
        depth, balanced(depth, std::max<std::int64_t>(kByteWeights / pass_columns, 16), 4));
    return;
  }
  if (method == Method::kBytes) {
    // The widest tiles take four panels, which then come from the second-level cache.
    const std::int64_t least =
        matrix_rows == 1 || highway_vector_bytes() > 32 ? 4 * kChunk : kChunk;
    pass_columns =
        std::min(pass_columns, std::max(kByteWeights / depth / least, std::int64_t{1}) * least);
  } else if (method == Method::kWidened && highway_vector_bytes() > 32) {
    // Its tiles take two panels.
    constexpr std::int64_t kStep = 2 * kChunk;
    pass_depth = balanced(depth, kWideWeights / kStep, 4);
    const std::int64_t fitting = std::max(kWideWeights / depth / kStep, std::int64_t{1}) * kStep;
    pass_columns = balanced(item_columns, std::min(fitting, kWidestPass), kStep);
    if (pass_depth < depth) return;
  } else if (depth > kLongestPass) {
    pass_depth = balanced(depth, kLongestPass, 8);
    pass_columns = kChunk;
    return;
  } else {
    const std::int64_t fitting = kWidenedWeights / depth / kChunk * kChunk;
    pass_columns = balanced(item_columns, std::min(fitting, kWidestPass), kChunk);
  }
  // Whole bands, or else whole tiles of 4 rows and of 6.
  const std::int64_t tiles = method == Method::kBytes ? 12 : kRowStep;
  strip_rows = round_up(kStripSums / pass_columns, turns_bands ? kBandRows : tiles);
}

}  // namespace qfuse::detail
