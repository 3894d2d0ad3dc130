#include "primitives/product/drivers/gemm/blocking.h"

#include <algorithm>
#include <numeric>

#include "lib/support/integers.h"
#include "primitives/product/drivers/gemm/gather.h"

namespace qfuse::detail {
namespace {

// Sized for 32 KiB of first-level and 512 KiB of second-level cache, the least that x86 has had
// for some years. All are counts of elements.
constexpr std::int64_t kStripSums = 2048;
constexpr std::int64_t kBlockInputs = 131072;
constexpr std::int64_t kCachedInputs = 6144;
constexpr std::int64_t kWidestPass = 8 * kChunk;
// Fewer rows than this do not repay preparing the weights once more.
constexpr std::int64_t kLeastBlockRows = 64;
constexpr std::int64_t kMostBlockRows = 256;

std::int64_t most_block_rows(const Problem& p, const MicroKernel& micro) {
  // So few columns are done before the rows have left the first-level cache.
  if (p.group_out_channels() <= kChunk && micro.cycles_per_weight == 0 && micro.stage != nullptr)
    return std::clamp<std::int64_t>(kCachedInputs / p.depth(), 8, kMostBlockRows);
  if (p.group_out_channels() <= 2 * kChunk && micro.cycles_per_weight == 0 && !p.is_flat())
    return std::clamp<std::int64_t>(2 * kCachedInputs / p.depth(), 12, kMostBlockRows);
  return std::clamp(kBlockInputs / p.depth(), kLeastBlockRows, kMostBlockRows);
}

// Weights that come with the call and lie row by row are read fast only in long stretches.
bool reads_long_rows(const Problem& p, const MicroKernel& micro) {
  return p.kind == ProductKind::kOneCallMatMul && !p.transposed_weights && micro.pack == nullptr;
}

double cycles_to_gather_row(const Problem& p, const Cpu& cpu) {
  if (p.is_flat()) return 0;
  const bool has_runs = p.groups == 1 && p.x.dilation == 1;
  const std::int64_t runs = p.y.window * (has_runs ? 1 : p.x.window);
  // Most of its stores cross a cache line if they are wide.
  return 3.5 * real(runs) + real(p.depth()) * (cpu.is_wide() ? 0.12 : 0.06);
}

}  // namespace

double gemm_cycles(const Problem& p, const Cpu& cpu, const MicroKernel& micro) {
  constexpr double kCyclesOfRow = 3;
  constexpr double kCyclesOfStagedRow = 12;
  const std::int64_t lanes = std::min<std::int64_t>(micro.column_multiple, cpu.vector_bytes / 4);
  const double rows = real(p.rows());
  const double depth = real(round_up(p.depth(), micro.depth_multiple));
  const double columns = real(round_up(p.group_out_channels(), lanes));
  const double blocks =
      real(p.matrices() * divide_up(p.rows() / p.matrices(), most_block_rows(p, micro)));
  const bool packs = p.kind == ProductKind::kOneCallMatMul && micro.pack != nullptr;
  const double cycles_to_pack = p.transposed_weights ? 0.18 : 0.12;
  // Later blocks fetch their weights while they multiply.
  const double per_weight = blocks * (micro.cycles_per_weight + (packs ? cycles_to_pack : 0)) +
                            real(p.matrices()) * kCyclesPerFetchedByte;
  const double per_row = cycles_to_gather_row(p, cpu) + depth * micro.cycles_per_input +
                         (micro.stage != nullptr ? kCyclesOfStagedRow : kCyclesOfRow);
  const bool finishes =
      micro.finished_columns > 0 && p.group_out_channels() % micro.finished_columns == 0;
  const double per_sum = cycles_per_output(p, cpu, finishes ? 6 : 11);
  return real(p.groups) * (rows * (per_row + columns * depth * micro.cycles_per_product +
                                   real(round_up(p.group_out_channels(), kChunk)) * per_sum) +
                           columns * depth * per_weight);
}

GemmBlocking::GemmBlocking(const Problem& problem, const Cpu& cpu, const MicroKernel& micro,
                           const std::optional<MicroKernel>& rival)
    : TaskBlocking(Effort(problem, gemm_cycles(problem, cpu, micro))),
      gathered(problem.x.input == 1 ? problem.as_row() : problem),
      first{micro},
      depth(round_up(problem.depth(), micro.depth_multiple)),
      group_columns(round_up(problem.group_out_channels(), micro.column_multiple)),
      matrices(problem.matrices()),
      matrix_rows(problem.rows() / matrices),
      input_stride(round_up(depth, kCacheLine / 2) + kGatherSlack) {
  cut_into_items(problem);
  cut_into_passes(problem, first);
  if (rival) cut_into_passes(problem, second.emplace(CutMicroKernel{*rival}));
  const auto most = [&](const auto& need) {
    return std::max<std::int64_t>(need(first), second ? need(*second) : 0);
  };
  using Cut = const CutMicroKernel&;
  if (problem.transposed_input) transposed_rows = scratch.add<std::uint8_t>(block_rows * depth);
  inputs = scratch.add<std::uint8_t>(block_rows * input_stride);
  staged = scratch.add<std::byte>(
      most([&](Cut m) { return round_up(block_rows, m.tile_rows) * m.staged_bytes; }));
  row_zero_points = scratch.add<std::int32_t>(block_rows);
  row_terms = scratch.add<std::int32_t>(block_rows);
  input_totals = scratch.add<std::int32_t>(block_rows);
  if (problem.kind == ProductKind::kOneCallMatMul && first.pack != nullptr)
    packed_weights = scratch.add<std::int8_t>(first.pass_depth * first.pass_columns + kQuadSlack);
  prepared = scratch.add<std::byte>(
      most([](Cut m) { return (m.pass_depth * m.pass_columns + kQuadSlack) * m.prepared_bytes; }));
  column_terms = scratch.add<std::int32_t>(most([](Cut m) { return m.pass_columns; }));
  sums = scratch.add<std::int32_t>(most([](Cut m) { return m.strip_rows * m.pass_columns; }));
}

void GemmBlocking::cut_into_items(const Problem& problem) {
  // Half a tile helps to share few rows among many tasks.
  const std::int64_t row_step = first.tile_rows == 6 && effort.tasks > 8 ? 3 : first.tile_rows;
  // Narrow outputs are cut at whole cache lines, so that no two tasks write to one.
  std::int64_t column_step = depth < 256 ? 4 * kChunk : round_up(first.tile_columns, kChunk);
  const std::int64_t columns = problem.group_out_channels();
  if (reads_long_rows(problem, first))
    column_step = round_up(divide_up(columns, divide_up(effort.tasks, matrices)), 4 * kChunk);
  const double rows_for_weights = 6 + first.cycles_per_weight / first.cycles_per_product;
  const double columns_for_input =
      (problem.is_flat() ? 4 : 8) + first.cycles_per_input / first.cycles_per_product;
  const Division item =
      divide(effort, matrices * problem.groups,
             {matrix_rows, row_step, most_block_rows(problem, first), rows_for_weights},
             {columns, column_step, columns, columns_for_input});
  block_rows = item.rows;
  row_blocks = divide_up(matrix_rows, block_rows);
  item_columns = round_up(item.columns, kChunk);
  column_ranges = divide_up(columns, item_columns);
  const std::int64_t blocks = matrices * problem.groups * row_blocks;
  items = blocks * column_ranges;
  task_columns = divide_up(columns, divide_up(tasks(), blocks));
}

void GemmBlocking::cut_into_passes(const Problem& problem, CutMicroKernel& micro) const {
  const std::int64_t step = round_up(micro.tile_columns, kChunk);
  std::int64_t widest = std::clamp(micro.cached_weights / depth / step * step, step, kWidestPass);
  if (reads_long_rows(problem, micro)) widest = (matrix_rows == 1 ? 32 : 4) * kWidestPass;
  micro.pass_columns = std::min(item_columns, balanced(item_columns, widest, step));
  const std::int64_t deepest =
      micro.splits_depth ? std::max(micro.cached_weights / micro.pass_columns, kChunk) : depth;
  micro.pass_depth = std::min(depth, balanced(depth, deepest, 8));
  // Sums must last from one stretch of the depth to the next.
  micro.strip_rows = block_rows;
  if (micro.pass_depth < depth || reads_long_rows(problem, micro)) return;
  micro.strip_rows = std::min(
      block_rows,
      balanced(block_rows, kStripSums / micro.pass_columns + micro.tile_rows, micro.tile_rows));
}

}  // namespace qfuse::detail
