#pragma once

#include <algorithm>
#include <cstdint>

#include "lib/runtime/scratch.h"
#include "lib/support/integers.h"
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
struct WinogradBlocking {
  /// So many input channels are multiplied at a time. Six positions' weights for them then take
  /// under half the first-level cache.
  static constexpr std::int64_t kStretch = 64;
  /// The most columns that any target works on at a time.
  static constexpr std::int64_t kWidest = 2 * kChunk;
  static constexpr std::int64_t kMostPatches = 36;
  /// The most bytes that a load reads past a pixel's channels.
  static constexpr std::int64_t kOverread = 32;

  explicit WinogradBlocking(const Problem& problem)
      : tasks(useful_threads(problem, 3)),
        across(divide_up(problem.x.output, Patch::kSide)),
        down(divide_up(problem.y.output, Patch::kSide)),
        patches(problem.batch * across * down),
        stretches(divide_up(problem.group_channels(), kStretch)) {
    // Each block transforms all the weights, which costs as much as two more patches would. So a
    // deep layer's blocks are large although they leave the second-level cache.
    constexpr std::int64_t kBlockValues = 1 << 20;
    constexpr std::int64_t kItemsPerTask = 4;
    const std::int64_t columns = problem.group_out_channels();
    const std::int64_t fitting = kBlockValues / (Patch::kPositions * kStretch * stretches);
    block_patches = balanced(patches, std::clamp<std::int64_t>(fitting, 4, kMostPatches), 4);
    block_patches = std::min(block_patches, patches);
    blocks = divide_up(patches, block_patches);
    const std::int64_t wanted = tasks == 1 ? 1 : tasks * kItemsPerTask;
    item_columns =
        round_up(divide_up(columns, divide_up(wanted, problem.groups * blocks)), kWidest);
    column_ranges = divide_up(columns, item_columns);
    items = problem.groups * blocks * column_ranges;
    tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));

    // The extra line keeps the positions in different sets of the cache.
    position_stride = block_patches * kStretch + kCacheLine / sizeof(std::int16_t);
    const std::int64_t pixel_bytes = problem.group_channels() + kOverread;
    block = scratch.add<Patch>(block_patches);
    padding = scratch.add<std::uint8_t>(pixel_bytes);
    last_pixels = scratch.add<std::uint8_t>(2 * pixel_bytes);
    inputs = scratch.add<std::int16_t>(stretches * Patch::kPositions * position_stride);
    if (problem.group_channels() % 2 == 1) {
      even_weights = scratch.add<std::int8_t>(9 * (problem.group_channels() + 1) * kWidest + 64);
    }
    weights = scratch.add<std::int16_t>(Patch::kReach * kStretch * kWidest);
    products = scratch.add<std::int32_t>(Patch::kReach * (block_patches + 1) * kWidest);
    half_done = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kReach * kWidest);
    sums = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kSide * kWidest);
  }

  int tasks;
  std::int64_t across;
  std::int64_t down;
  std::int64_t patches;
  std::int64_t stretches;
  std::int64_t block_patches = 0;
  std::int64_t blocks = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  std::int64_t items = 0;
  std::int64_t position_stride = 0;

  /// The scratch memory of one task.
  ScratchLayout scratch;
  ScratchPart<Patch> block;
  ScratchPart<std::uint8_t> padding;
  ScratchPart<std::uint8_t> last_pixels;
  /// `[stretch, x position, y position, patch, channel]`
  ScratchPart<std::int16_t> inputs;
  ScratchPart<std::int8_t> even_weights;
  /// For one x position: `[y position, pair of channels, column, 2]`
  ScratchPart<std::int16_t> weights;
  /// For one x position: `[y position, patch, column]`
  ScratchPart<std::int32_t> products;
  /// `[patch, row, x position, column]`
  ScratchPart<std::int32_t> half_done;
  ScratchPart<std::int32_t> sums;
};

}  // namespace qfuse::detail
