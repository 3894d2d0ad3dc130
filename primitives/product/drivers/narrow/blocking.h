#pragma once

#include <cstdint>
#include <vector>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// How our kernel for narrow convolutions lays a problem across the lanes, and cuts it into items:
/// a band of output rows by a stretch of them. A fold is the fewest neighbouring output pixels
/// whose channels together are whole chunks.
struct NarrowBlocking : TaskBlocking {
  enum class Method : std::uint8_t {
    kFolds,  ///< The lanes are the outputs of a fold.
    kRuns,   ///< The lanes are the taps of a run.
  };
  /// The pixels that kRuns takes at a time, and the most taps.
  static constexpr int kRunPixels = 8;
  static constexpr std::int64_t kRunStep = 32;

  static std::int64_t pixels_in_fold(const Problem& problem);
  /// How many of a sum's taps at a time are evenly spaced in memory. They are adjacent unless a
  /// group has one channel.
  static std::int64_t run_of(const Problem& problem);
  /// Whether the least input that an item must copy is small.
  static bool fits(const Problem& problem);
  /// About how many loads of 16 bytes hold two taps for eight lanes.
  static std::int64_t loads_per_vector(const Problem& problem);

  /// Of the whole problem, on one core.
  static double cycles(const Problem& problem, const Cpu& cpu, Method method);

  NarrowBlocking(const Problem& problem, const Cpu& cpu, Method of_method);

  Method method;
  AxisGeometry y;
  AxisGeometry x;
  std::int64_t fold_pixels;
  std::int64_t fold_columns;
  std::int64_t run_length;

  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t stretch_folds = 0;
  std::int64_t stretches = 0;
  /// The folds whose sums are finished at once.
  std::int64_t strip_folds = 0;
  /// The pixels in a row of an item's copy of the input, which includes the padding.
  std::int64_t copy_width = 0;

  /// For each pair of taps or each run, where its first is in the copy, from the window's corner.
  std::vector<std::int32_t> tap_offsets;
  /// Each vector of a fold takes this many loads of 16 bytes. Each load has an offset from the
  /// pair's, and a shuffle that moves its bytes to their lanes and clears the others. With kRuns,
  /// the offsets are those of each output's group.
  std::int64_t loads = 0;
  std::vector<std::int32_t> load_offsets;
  std::vector<std::uint8_t> shuffles;

  // In the scratch memory of one task.
  ScratchPart<std::uint8_t> copy;
  ScratchPart<std::byte> epilogue_arrays;
  ScratchPart<std::int32_t> column_terms;
  ScratchPart<std::int32_t> sums;

 private:
  void cut_into_items(const Problem& problem);
  void plan_loads(const Problem& problem, int lanes, std::int64_t pair_distance);
};

}  // namespace qfuse::detail
