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

/// Most cores read main memory faster in several places at once than in one.
inline constexpr std::int64_t kMostStreams = 4;
inline constexpr std::int64_t kStreamLead = 1024;

/// So many rows are whole tiles of vectors on every target.
inline constexpr std::int64_t kWholeTileRows = 8;

/// How the integer kernels for weights in blocks cut a problem into items, each some rows by some
/// panels.
struct BlockItems : TaskBlocking {
  /// What a kernel can keep in the caches.
  struct Room {
    std::int64_t rows;
    std::int64_t sums;
    std::int64_t tile_rows = kWholeTileRows;
  };

  BlockItems(const Problem& problem, const Cpu& cpu, const Estimate& estimate, Room room);

  BlockPanels panels;
  /// Whether the CPU has VNNI.
  bool dots;
  std::int64_t item_rows = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  /// The columns whose sums are finished at once.
  std::int64_t finished_columns = 0;
  /// Whether a few rows read several stretches of panels side by side.
  bool in_streams = true;

  /// In the scratch memory of one task.
  ScratchPart<float> sums;
};

/// Of the kernel for linear formats.
struct BlocksBlocking : BlockItems {
  BlocksBlocking(const Problem& problem, const Cpu& cpu);
  static Estimate estimate(const Problem& problem, const Cpu& cpu);

  /// The same weights as a panel of whole bytes and float32, which many rows share.
  BlockPanels widened_panel;
  std::int64_t step_depth;
  std::int64_t steps;
  /// The weights that all rows multiply before the next ones are read.
  std::int64_t pass_blocks;

  ScratchPart<std::byte> inputs;
  ScratchPart<std::byte> widened;
};

}  // namespace qfuse::detail
