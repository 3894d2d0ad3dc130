#pragma once

#include <algorithm>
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
  /// Transforming the weights costs as much as so many more patches, and the input as so many
  /// columns.
  static constexpr double kPatchesOfWeights = 3.5;
  static constexpr double kColumnsOfInput = 5;
  /// The most bytes that a load reads past a pixel's channels.
  static constexpr std::int64_t kOverread = 32;

  /// `transforms` is what they cost beside the products, where that is 1 without VNNI.
  WinogradBlocking(const Problem& problem, const Cpu& cpu, double transforms)
      : TaskBlocking(Effort(problem, cpu.is_wide() ? 6 : 3)),
        across(divide_up(problem.x.output, Patch::kSide)),
        down(divide_up(problem.y.output, Patch::kSide)),
        patches(problem.batch * across * down),
        stretches(divide_up(problem.group_channels(), kStretch)) {
    // Each block transforms all the weights, so a deep layer's blocks are large although they leave
    // the second-level cache. Those of all tasks still fit the context's default scratch memory.
    const std::int64_t block_values = std::min(1 << 20, (20 << 20) / effort.tasks);
    const std::int64_t fitting = block_values / (Patch::kPositions * kStretch * stretches);
    const std::int64_t columns = problem.group_out_channels();
    const std::int64_t column_step = cpu.is_wide() ? kWidest : kChunk;
    const bool may_share = effort.tasks > 2;
    const Division item =
        divide(effort, problem.groups,
               {patches, 4, std::clamp<std::int64_t>(fitting, 4, kMostPatches),
                kPatchesOfWeights * transforms},
               {columns, column_step, columns, may_share ? 2 : kColumnsOfInput * transforms});
    waste = item.waste;
    block_patches = item.rows;
    blocks = divide_up(patches, block_patches);
    item_columns = round_up(item.columns, column_step);
    column_ranges = divide_up(columns, item_columns);
    items = problem.groups * blocks * column_ranges;
    // Where several tasks take one block, its input is transformed once for all of them.
    if (may_share && problem.groups * blocks < tasks()) preparations = problem.groups * patches;

    // The extra line keeps the positions in different sets of the cache.
    position_stride = block_patches * kStretch + kCacheLine / sizeof(std::int16_t);
    const std::int64_t pixel_bytes = problem.group_channels() + kOverread;
    block = scratch.add<Patch>(block_patches);
    padding = scratch.add<std::uint8_t>(pixel_bytes);
    last_pixels = scratch.add<std::uint8_t>(2 * pixel_bytes);
    input_values = stretches * Patch::kPositions * position_stride;
    inputs = preparations > 0 ? shared.add<std::int16_t>(problem.groups * blocks * input_values)
                              : scratch.add<std::int16_t>(input_values);
    if (problem.group_channels() % 2 == 1) {
      even_weights = scratch.add<std::int8_t>(9 * (problem.group_channels() + 1) * kWidest + 64);
    }
    weights = scratch.add<std::int16_t>(Patch::kReach * kStretch * kWidest);
    products = scratch.add<std::int32_t>(Patch::kReach * (block_patches + 1) * kWidest);
    half_done = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kReach * kWidest);
    sums = scratch.add<std::int32_t>(block_patches * Patch::kSide * Patch::kSide * kWidest);
  }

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
  /// See Division.
  double waste = 1;

  // In the scratch memory of one task.
  ScratchPart<Patch> block;
  ScratchPart<std::uint8_t> padding;
  ScratchPart<std::uint8_t> last_pixels;
  /// `[stretch, x position, y position, patch, channel]`. With preparations it is shared, and has
  /// that for each block.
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
