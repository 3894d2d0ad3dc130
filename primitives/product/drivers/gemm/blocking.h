#pragma once

#include <cstdint>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// How our matrix kernel cuts a problem into items of work, and an item into pieces that fit the
/// caches. An item is a block of rows by a range of columns, of one group of one matrix.
struct GemmBlocking : TaskBlocking {
  enum class Method : std::uint8_t {
    kPacked,     ///< Widens weights as it reads them. For a few rows, which read them only once.
    kWidened,    ///< Widens a stretch of weights into the first-level cache, for all rows to share.
    kInnerSums,  ///< The same with half the multiplications; see tile-inl.h.
    kBytes,      ///< Multiplies in 8 bits; see byte_tile-inl.h.
    kColumns,    ///< Has the depth across the lanes, for a few rows or a few columns.
  };

  /// The rows that remainders-inl.h turns together, and the bytes of each that it loads at once.
  static constexpr std::int64_t kBandRows = 16;
  static constexpr std::int64_t kLeastBandDepth = 16;

  GemmBlocking(const Problem& problem, const Cpu& cpu, Method of_method);

  /// The problem as its rows are gathered.
  Problem gathered;
  Method method;

  /// The depth of a sum, padded with zeros to whole steps of the tile.
  std::int64_t depth = 0;
  std::int64_t matrices = 1;
  std::int64_t matrix_rows = 0;

  /// Whether there is room to turn bands of rows for the weights' remainders.
  bool turns_bands = false;

  std::int64_t block_rows = 0;
  std::int64_t row_blocks = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  /// The weights that are prepared and multiplied at once.
  std::int64_t pass_depth = 0;
  std::int64_t pass_columns = 0;
  /// The rows whose sums are finished at once.
  std::int64_t strip_rows = 0;
  std::int64_t input_stride = 0;

  // In the scratch memory of one task.
  ScratchPart<std::uint8_t> turned_rows;
  ScratchPart<std::int16_t> inputs;
  ScratchPart<std::int32_t> row_terms;
  ScratchPart<std::int32_t> input_totals;
  ScratchPart<std::int8_t> packed_weights;
  ScratchPart<std::int16_t> weights;
  ScratchPart<std::int32_t> column_terms;
  ScratchPart<std::int32_t> sums;
  ScratchPart<std::int32_t> band_quads;
  ScratchPart<std::int32_t> band_sums;

 private:
  void cut_into_items(const Problem& problem, const Cpu& cpu);
  void cut_into_passes(const Problem& problem, const Cpu& cpu);
};

}  // namespace qfuse::detail
