#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "primitives/product/drivers/blocks/blocking.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// What the tasks of the kernels for weights in blocks share. `Task` has `gather()`, which
/// prepares the rows, and `multiply(column, columns, sums)`.
template <typename Task, typename Blocking>
class BlockItemTask {
 public:
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): tasks inherit it
  BlockItemTask(const Problem& problem, const Blocking& blocking, const KernelCall& call,
                std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t item) {
    Task& task = static_cast<Task&>(*this);
    if (const std::int64_t row = item / b_.column_ranges * b_.item_rows; row != first_row_) {
      first_row_ = row;
      rows_ = std::min(b_.item_rows, call_.rows - row);
      task.gather();
    }
    const std::int64_t first = item % b_.column_ranges * b_.item_columns;
    const std::int64_t end = std::min(first + b_.item_columns, problem_.out_channels);
    float* sums = b_.sums.in(scratch_);
    for (std::int64_t column = first; column < end; column += b_.finished_columns) {
      const std::int64_t columns = std::min(b_.finished_columns, end - column);
      task.multiply(column, columns, sums);
      finish_generally(call_.epilogue,
                       {nullptr, b_.finished_columns, first_row_, rows_, column, columns, sums});
    }
  }

 protected:
  /// The columns of each of kMostStreams stretches of whole panels that a few rows read side by
  /// side. It may be 0.
  [[nodiscard]] std::int64_t stream_columns(std::int64_t columns) const {
    return b_.in_streams ? columns / kChunk / kMostStreams * kChunk : 0;
  }

  const Problem& problem_;
  const Blocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;

  // The rows that are gathered.
  std::int64_t first_row_ = -1;
  std::int64_t rows_ = 0;
};

}  // namespace qfuse::detail
