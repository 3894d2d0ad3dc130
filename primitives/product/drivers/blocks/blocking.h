#pragma once

#include <cstdint>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/problem.h"
#include "primitives/product/weights/block_panels.h"

namespace qfuse::detail {

/// The inputs of one row that share a scale with each other, and one with their weights. It is the
/// depth over which a sum is an exact integer.
template <typename T>
struct Step {
  /// Less their zero point. As 16-bit values, each four are in the order 0, 2, 1, 3.
  T values[kInputBlockSize];
  /// What a sum starts with, to take the middle code off the weights.
  std::int32_t start;
  float scale;
  /// Of the values.
  float total;
};

/// How the kernel for weights in blocks cuts a problem into items, each some rows by some panels.
struct BlocksBlocking : TaskBlocking {
  BlocksBlocking(const Problem& problem, const Cpu& cpu);
  static Estimate estimate(const Problem& problem, const Cpu& cpu);

  BlockPanels panels;
  /// The same weights as a panel of whole bytes and float32, which many rows share.
  BlockPanels widened_panel;
  std::int64_t step_depth;
  std::int64_t steps;

  std::int64_t item_rows = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  /// The weights that all rows multiply before the next ones are read.
  std::int64_t pass_blocks = 0;
  /// The columns whose sums are finished at once.
  std::int64_t finished_columns = 0;
  /// Whether a few rows read several stretches of panels side by side.
  bool in_streams = true;

  // In the scratch memory of one task.
  ScratchPart<std::byte> inputs;
  ScratchPart<std::byte> widened;
  ScratchPart<float> sums;
};

}  // namespace qfuse::detail
