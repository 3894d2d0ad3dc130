#pragma once

#include <algorithm>
#include <cstdint>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/weights/block_panels.h"

namespace qfuse::detail {

/// An item is some rows by some columns. It takes the depth a stretch at a time.
struct FloatBlocking : TaskBlocking {
  /// A stretch of 64 columns of weights, as float32, is 16 KiB.
  static constexpr std::int64_t kStretch = 64;
  static constexpr std::int64_t kColumns = 4 * kChunk;
  /// Up to so many rows do not repay converting the weights once for all.
  static constexpr std::int64_t kFewRows = 2;

  static Estimate estimate(const Problem& p, const Cpu& cpu) {
    const double vectors = real(p.channels) * real(p.out_channels) * 4 / cpu.vector_bytes;
    return {vectors * (real(p.rows()) * cycles_of(cpu, 1.05, 0) + cycles_of(cpu, 1, 3))};
  }

  FloatBlocking(const Problem& p, const Cpu& cpu)
      : TaskBlocking(Effort(p, estimate(p, cpu).shared)),
        panels{p.blocks, p.channels, p.out_channels},
        step(std::min(p.blocks.size(), kStretch)),
        depth(round_up(p.channels, step)),
        reads_in_place(p.real_input_type == DataType::kFloat32 && depth == p.channels &&
                       p.out_channels <= kColumns) {
    // An item's input stays in the second-level cache.
    const std::int64_t most_rows = std::clamp<std::int64_t>((96 << 10) / depth, 48, 192);
    const Division item = divide(effort, 1, {p.rows(), 6, most_rows, 3},
                                 {p.out_channels, kColumns, p.out_channels, 3});
    item_rows = item.rows;
    item_columns = round_up(item.columns, kColumns);
    column_ranges = divide_up(p.out_channels, item_columns);
    items = divide_up(p.rows(), item_rows) * column_ranges;
    if (!reads_in_place) inputs = scratch.add<float>(item_rows * round_up(depth, kStretch));
    weights = scratch.add<float>(kStretch * kColumns);
    scales = scratch.add<float>(kStretch / step * kColumns);
    sums = scratch.add<float>(item_rows * kColumns);
  }

  BlockPanels panels;
  /// The inputs that share a scale, and the depth in whole steps.
  std::int64_t step;
  std::int64_t depth;
  /// Few columns read the input once, which does not repay a copy.
  bool reads_in_place;
  std::int64_t item_rows = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  std::int64_t finished_columns = kColumns;

  // In the scratch memory of one task.
  /// `[stretch, row, kStretch]`
  ScratchPart<float> inputs;
  /// `[kStretch, kColumns]`, less their zero points, and `[step, kColumns]`.
  ScratchPart<float> weights;
  ScratchPart<float> scales;
  ScratchPart<float> sums;
};

}  // namespace qfuse::detail
