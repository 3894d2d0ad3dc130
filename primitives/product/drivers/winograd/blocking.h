#pragma once

#include <cstdint>

#include "lib/support/integers.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// A patch is 4x4 pixels of the output, or less at an edge of the image.
struct Patch {
  static constexpr int kSide = 4;
  /// The input pixels that it reads, along one axis. Each becomes a position of the transform.
  static constexpr int kReach = 6;
  static constexpr int kPositions = kReach * kReach;

  std::int64_t first_pixel;
  std::int32_t height;
  std::int32_t width;
};

/// How our Winograd kernel cuts a problem into items: a block of patches by a range of columns, of
/// one group.
struct WinogradBlocking : TaskBlocking {
  /// So many input channels are multiplied at a time. Six positions' weights for them then take
  /// under half the first-level cache.
  static constexpr std::int64_t kStretch = 64;
  /// The most columns that any target works on at a time.
  static constexpr std::int64_t kWidest = 2 * kChunk;
  static constexpr std::int64_t kMostPatches = 36;
  /// The most bytes that a load reads past a pixel's channels.
  static constexpr std::int64_t kOverread = 32;

  WinogradBlocking(const Problem& problem, const Cpu& cpu, bool with_dot_products);

  std::int64_t across;
  std::int64_t down;
  std::int64_t patches;
  std::int64_t stretches;
  std::int64_t block_patches = 0;
  std::int64_t blocks = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  std::int64_t position_stride = 0;
  /// Of one block, transformed.
  std::int64_t input_values = 0;
  /// With what many threads repeat.
  Estimate estimate;

  // In the scratch memory of one task.
  ScratchPart<Patch> block;
  ScratchPart<std::uint8_t> padding;
  ScratchPart<std::uint8_t> last_pixels;
  /// `[stretch, x position, y position, patch, channel]`. With preparations it is shared, and has
  /// that for each block.
  ScratchPart<std::int16_t> inputs;
  ScratchPart<std::int8_t> whole_quads;
  /// For one x position: `[y position, pair of channels, column, 2]`
  ScratchPart<std::int16_t> weights;
  /// For one x position: `[y position, patch, column]`
  ScratchPart<std::int32_t> products;
  /// `[patch, row, x position, column]`
  ScratchPart<std::int32_t> half_done;
  ScratchPart<std::int32_t> sums;
};

}  // namespace qfuse::detail
