#pragma once

#include <cstdint>
#include <optional>

#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/micro/micro_kernel.h"

namespace qfuse::detail {

/// A micro-kernel, and the pieces of an item that it takes at once.
struct CutMicroKernel : MicroKernel {
  std::int64_t pass_depth = 0;
  std::int64_t pass_columns = 0;
  /// The rows whose sums are finished at once.
  std::int64_t strip_rows = 0;
};

/// The cycles of a whole problem on one core.
double gemm_cycles(const Problem& problem, const Cpu& cpu, const MicroKernel& micro);

/// How the gemm driver cuts a problem into items of work, and an item into passes that fit the
/// caches. An item is a block of rows by a range of columns, of one group of one matrix.
struct GemmBlocking : TaskBlocking {
  /// `rival` takes the blocks that `micro` declines, and reads the same weights.
  GemmBlocking(const Problem& problem, const Cpu& cpu, const MicroKernel& micro,
               const std::optional<MicroKernel>& rival);

  /// The problem as its rows are gathered.
  Problem gathered;
  CutMicroKernel first;
  std::optional<CutMicroKernel> second;

  /// As the weights' layout pads them.
  std::int64_t depth;
  std::int64_t group_columns;
  std::int64_t matrices;
  std::int64_t matrix_rows;

  std::int64_t block_rows = 0;
  std::int64_t row_blocks = 0;
  std::int64_t item_columns = 0;
  std::int64_t column_ranges = 0;
  /// About how many columns a task multiplies each of its blocks by.
  std::int64_t task_columns = 0;
  std::int64_t input_stride;

  // In the scratch memory of one task.
  ScratchPart<std::uint8_t> transposed_rows;
  ScratchPart<std::uint8_t> inputs;
  ScratchPart<std::byte> staged;
  ScratchPart<std::int32_t> row_zero_points;
  ScratchPart<std::int32_t> row_terms;
  ScratchPart<std::int32_t> input_totals;
  ScratchPart<std::int8_t> packed_weights;
  ScratchPart<std::byte> prepared;
  ScratchPart<std::int32_t> column_terms;
  ScratchPart<std::int32_t> sums;

 private:
  void cut_into_items(const Problem& problem);
  void cut_into_passes(const Problem& problem, CutMicroKernel& micro) const;
};

}  // namespace qfuse::detail
