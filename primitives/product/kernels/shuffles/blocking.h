#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/runtime/packed_weights.h"
#include "lib/runtime/scratch.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// How our kernel for narrow convolutions lays a problem across the lanes, and cuts it into items:
/// a band of output rows by a stretch of them. A fold is the fewest neighbouring output pixels
/// whose channels together are whole chunks.
struct ShuffleBlocking {
  /// Whether the least input that an item must copy is small.
  static bool fits(const Problem& problem);
  /// About how many loads of 16 bytes hold two taps for eight lanes.
  static std::int64_t loads_per_vector(const Problem& problem);
  /// The panels of one fold.
  static std::shared_ptr<const WeightLayout> layout(const Problem& problem);

  /// `lanes` is the number of sums in a vector.
  ShuffleBlocking(const Problem& problem, int lanes);

  AxisGeometry y;
  AxisGeometry x;
  std::int64_t fold_pixels;
  std::int64_t fold_columns;

  int tasks;
  std::int64_t items = 0;
  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t stretch_folds = 0;
  std::int64_t stretches = 0;
  /// The folds whose sums are finished at once.
  std::int64_t strip_folds = 0;
  /// The pixels in a row of an item's copy of the input, which includes the padding.
  std::int64_t copy_width = 0;

  /// For each pair of taps, where its first is in the copy, from the window's corner.
  std::vector<std::int32_t> pair_offsets;
  /// Each vector of a fold takes this many loads of 16 bytes. Each load has an offset from the
  /// pair's, and a shuffle that moves its bytes to their lanes and clears the others.
  std::int64_t loads = 0;
  std::vector<std::int32_t> load_offsets;
  std::vector<std::uint8_t> shuffles;

  /// The scratch memory of one task.
  ScratchLayout scratch;
  ScratchPart<std::uint8_t> copy;
  ScratchPart<std::byte> epilogue_arrays;
  ScratchPart<std::int32_t> column_terms;
  ScratchPart<std::int32_t> sums;

 private:
  void cut_into_items(const Problem& problem);
  void plan_loads(const Problem& problem, int lanes, std::int64_t pair_distance);
};

}  // namespace qfuse::detail
