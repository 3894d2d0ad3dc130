#include "primitives/product/drivers/gemm/blocking.h"

#include <algorithm>

#include "lib/cpu/cpu.h"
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
// The widest vector, in 16-bit values, which rows start on. In bytes, a row's last store may reach
// that far past its end.
constexpr std::int64_t kRowAlignment = 32;
constexpr std::int64_t kRowSlack = 64;

}  // namespace

GemmBlocking::GemmBlocking(const Problem& problem, const Cpu& cpu, Method of_method)
    : TaskBlocking(Effort(problem, of_method == Method::kBytes ? speed_of_bytes(cpu) : 1)),
      gathered(problem.x.input == 1 ? problem.as_row() : problem),
      method(of_method),
      depth(panel_depth(problem)),
      matrices(problem.matrices()),
      matrix_rows(problem.rows() / matrices),
      input_stride(round_up(depth, kRowAlignment) + kRowSlack) {
  turns_bands = method == Method::kBytes && (!problem.safe_pairs || problem.chain > 1) &&
                cpu.runs_avx2() && !cpu.runs_dots && matrix_rows >= kBandRows &&
                depth >= kLeastBandDepth;
  cut_into_items(problem, cpu);
  cut_into_passes(problem, cpu);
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

void GemmBlocking::cut_into_items(const Problem& problem, const Cpu& cpu) {
  const bool in_bytes = method == Method::kBytes;
  std::int64_t most_rows = std::clamp(kBlockInputs / depth, kLeastBlockRows, kMostBlockRows);
  // So few columns are done before the rows have left the first-level cache.
  if (method == Method::kColumns)
    most_rows = std::clamp(kWidenedWeights / depth, kRowStep, most_rows);
  // Such a kernel also has a tile of three rows, which helps to share few rows among many tasks.
  const bool has_six_rows = in_bytes && (cpu.is_wide() || cpu.runs_dots);
  const std::int64_t row_step = turns_bands        ? kBandRows
                                : !has_six_rows    ? kRowStep
                                : effort.tasks > 8 ? 3
                                                   : 6;
  // Narrow outputs are cut at whole cache lines, so that no two tasks write to one.
  std::int64_t column_step = matrix_rows == 1 || (in_bytes && cpu.is_wide()) || depth < 256
                                 ? 4 * kChunk
                             : cpu.is_wide() ? 2 * kChunk
                                             : kChunk;
  const std::int64_t columns = problem.group_out_channels();
  // Weights that lie row by row are read fast only in long stretches.
  if (method == Method::kPacked && problem.kind == ProductKind::kOneCallMatMul &&
      !problem.transposed_weights)
    column_step = round_up(divide_up(columns, divide_up(effort.tasks, matrices)), column_step);
  const bool reads_in_place = in_bytes && problem.is_flat();
  const Division item = divide(
      effort, matrices * problem.groups, {matrix_rows, row_step, most_rows, in_bytes ? 6. : 10.},
      {columns, column_step, columns, reads_in_place && !turns_bands ? 4. : 8.});
  block_rows = item.rows;
  row_blocks = divide_up(matrix_rows, block_rows);
  item_columns = round_up(item.columns, matrix_rows == 1 ? kWidestPass / 2 : kChunk);
  column_ranges = divide_up(columns, item_columns);
  items = matrices * problem.groups * row_blocks * column_ranges;
}

void GemmBlocking::cut_into_passes(const Problem& problem, const Cpu& cpu) {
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
    const std::int64_t least = matrix_rows == 1 || cpu.is_wide() ? 4 * kChunk : kChunk;
    pass_columns =
        std::min(pass_columns, std::max(kByteWeights / depth / least, std::int64_t{1}) * least);
  } else if (method == Method::kWidened && cpu.is_wide()) {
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
