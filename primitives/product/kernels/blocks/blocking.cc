#include "primitives/product/kernels/blocks/blocking.h"

#include <algorithm>

#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

// Sized for 32 KiB of first-level and 512 KiB of second-level cache. All are counts of elements.
constexpr std::int64_t kPassDepth = 768;
constexpr std::int64_t kItemInputs = 196608;
constexpr std::int64_t kFinishedSums = 1024;

// Items are whole tiles on every target.
constexpr std::int64_t kWholeTileRows = 8;
// Fewer rows than this do not repay widening the weights once more.
constexpr std::int64_t kLeastItemRows = 32;
constexpr std::int64_t kMostItemRows = 128;
constexpr std::int64_t kSharesPerTask = 8;
// A gate's epilogue takes two chunks at a time.
constexpr std::int64_t kColumnStep = 2 * kChunk;

BlockFormat widened_format(BlockFormat format) {
  const bool has_zero_points = format.zero_points != BlockNumber::kNone;
  return {8, format.log2_size, BlockNumber::kFloat32,
          has_zero_points ? BlockNumber::kFloat32 : BlockNumber::kNone};
}

// Its inputs are few, so a second thread pays from about 8 microseconds of work.
int tasks_for(const Problem& p) {
  const bool repays_two = capped_product({p.rows() + 1, p.channels, p.out_channels}) >= 1'000'000;
  return std::max(useful_threads(p), std::min(p.threads, repays_two ? 2 : 1));
}

}  // namespace

BlocksBlocking::BlocksBlocking(const Problem& problem)
    : panels{problem.blocks, problem.channels, problem.out_channels},
      widened_panel{widened_format(problem.blocks), std::min(problem.channels, kPassDepth), kChunk},
      step_depth(std::min(problem.blocks.size(), kInputBlockSize)),
      steps(divide_up(problem.channels, step_depth)),
      tasks(tasks_for(problem)),
      pass_blocks(balanced(panels.blocks(), widened_panel.blocks(), 1)) {
  const std::int64_t rows = problem.rows();
  const std::int64_t wanted_items = tasks == 1 ? 1 : tasks * kSharesPerTask;
  std::int64_t most_rows =
      std::clamp(kItemInputs / (steps * kInputBlockSize), kLeastItemRows, kMostItemRows);
  // Tasks that share rows each gather them, so a narrow product is better cut into rows.
  most_rows = std::min(most_rows, std::max(divide_up(rows, tasks), kLeastItemRows));
  item_rows = std::min(rows, balanced(rows, most_rows, kWholeTileRows));
  const std::int64_t row_ranges = divide_up(rows, item_rows);
  // A few rows read four panels at once.
  const std::int64_t column_step = rows <= kWholeTileRows ? 2 * kColumnStep : kColumnStep;
  item_columns =
      round_up(divide_up(panels.columns, divide_up(wanted_items, row_ranges)), column_step);
  column_ranges = divide_up(panels.columns, item_columns);
  items = row_ranges * column_ranges;
  tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));
  finished_columns = std::min(item_columns, round_up(kFinishedSums / item_rows, column_step));

  // From the second-level cache, side by side is always faster, since the panels share the inputs.
  constexpr std::int64_t kCachedBytes = 1 << 20;
  in_streams = panels.bytes() <= kCachedBytes || !reads_one_stream_fastest();

  inputs = scratch.add<std::byte>(item_rows * steps * sizeof(Step<std::int16_t>));
  widened = scratch.add<std::byte>(widened_panel.bytes());
  sums = scratch.add<float>(item_rows * finished_columns);
}

}  // namespace qfuse::detail
