#include "primitives/product/drivers/blocks/blocking.h"

#include <algorithm>

#include "primitives/product/kernel.h"

namespace qfuse::detail {
namespace {

// Sized for 32 KiB of first-level and 512 KiB of second-level cache. All are counts of elements.
constexpr std::int64_t kPassDepth = 768;
constexpr std::int64_t kItemInputs = 196608;
constexpr std::int64_t kFinishedSums = 1024;

// Fewer rows than this do not repay widening the weights once more.
constexpr std::int64_t kLeastItemRows = 32;
constexpr std::int64_t kMostItemRows = 128;
// A gate's epilogue takes two chunks at a time.
constexpr std::int64_t kColumnStep = 2 * kChunk;

BlockFormat widened_format(BlockFormat format) {
  const bool has_zero_points = format.zero_points != BlockNumber::kNone;
  return {8, format.log2_size, BlockNumber::kFloat32,
          has_zero_points ? BlockNumber::kFloat32 : BlockNumber::kNone};
}

std::int64_t step_depth_of(const Problem& p) { return std::min(p.blocks.size(), kInputBlockSize); }

// A shorter step takes as much room as a whole one.
std::int64_t gathered_depth(const Problem& p) {
  return divide_up(p.channels, step_depth_of(p)) * kInputBlockSize;
}

}  // namespace

Estimate BlocksBlocking::estimate(const Problem& p, const Cpu& cpu) {
  // For the eight quads of a step, which ends in four instructions on floats.
  const double step = cpu.runs_dots        ? cycles_of(cpu, 10, 2)
                      : p.blocks.bits == 4 ? cycles_of(cpu, 11, 9)
                                           : cycles_of(cpu, 18, 22);
  const double per_row =
      real(p.channels) * step / (8 * cpu.vector_bytes) + cycles_per_output(p, cpu, 11);
  return {real(p.out_channels) *
          (real(p.rows()) * per_row + real(p.channels) * kCyclesPerFetchedByte)};
}

BlockItems::BlockItems(const Problem& problem, const Cpu& cpu, const Estimate& estimate, Room room)
    : TaskBlocking(Effort(problem, estimate.shared)),
      panels{problem.blocks, problem.channels, problem.out_channels},
      dots(cpu.runs_dots) {
  const std::int64_t rows = problem.rows();
  const std::int64_t most_rows = std::clamp(room.rows, kLeastItemRows, kMostItemRows);
  // A few rows read four panels at once.
  const std::int64_t column_step = rows <= kWholeTileRows ? 2 * kColumnStep : kColumnStep;
  const Division item = divide(effort, 1, {rows, room.tile_rows, most_rows, 6},
                               {panels.columns, column_step, panels.columns, 12});
  item_rows = item.rows;
  item_columns = round_up(item.columns, column_step);
  column_ranges = divide_up(panels.columns, item_columns);
  items = divide_up(rows, item_rows) * column_ranges;
  finished_columns = std::min(item_columns, round_up(room.sums / item_rows, column_step));
  sums = scratch.add<float>(item_rows * finished_columns);

  // Within a model even a small layer's weights have left the second-level cache by its next call.
  in_streams = !cpu.reads_one_stream_fastest;
}

BlocksBlocking::BlocksBlocking(const Problem& problem, const Cpu& cpu)
    : BlockItems(problem, cpu, estimate(problem, cpu),
                 {kItemInputs / gathered_depth(problem), kFinishedSums}),
      widened_panel{widened_format(problem.blocks), std::min(problem.channels, kPassDepth), kChunk},
      step_depth(step_depth_of(problem)),
      steps(divide_up(problem.channels, step_depth)),
      pass_blocks(balanced(panels.blocks(), widened_panel.blocks(), 1)),
      inputs(scratch.add<std::byte>(item_rows * steps * sizeof(Step<std::int16_t>))),
      widened(scratch.add<std::byte>(widened_panel.bytes())) {}

}  // namespace qfuse::detail
