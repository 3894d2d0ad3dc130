// The walk over items that all our matrix kernels share, for each Highway target.

#if defined(QFUSE_GEMM_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_BLOCK_INL_H
#undef QFUSE_GEMM_BLOCK_INL_H
#else
#define QFUSE_GEMM_BLOCK_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/gemm/rows-inl.h"
#include "primitives/product/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// One task's items. `Method` derives from this. It has `load_rows(codes, first_row)` for each new
/// block of rows, and `run_columns(column, columns)` for each pass over that.
template <typename Method>
class GemmTask {
 public:
  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): each method inherits it.
  GemmTask(const Problem& problem, const GemmBlocking& blocking, const KernelCall& call,
           std::byte* scratch)
      : problem_(problem), blocking_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t item) {
    // A call of a microsecond has one item, and notices each division.
    const std::int64_t block = item == 0 ? 0 : item / blocking_.column_ranges;
    if (block != block_) load_block(block);
    if (rows_ <= 0) return;
    const std::int64_t first = (item - block * blocking_.column_ranges) * blocking_.item_columns;
    const std::int64_t end = std::min(first + blocking_.item_columns, columns_);
    for (std::int64_t column = first; column < end; column += blocking_.pass_columns) {
      static_cast<Method&>(*this).run_columns(column,
                                              std::min(blocking_.pass_columns, end - column));
    }
  }

 protected:
  template <typename T>
  T* gather(const InputCodes& codes, std::int64_t first_row) const {
    T* rows = reinterpret_cast<T*>(blocking_.inputs.in(scratch_));
    gather_rows(blocking_.gathered, codes, first_row, rows_, rows, blocking_.input_stride);
    return rows;
  }

  /// For `rows` rows of the block from `row` on, and columns of its group.
  void finish_sums(std::int64_t row, std::int64_t rows, std::int64_t column,
                   std::int64_t columns) const {
    const RawSums raw{blocking_.sums.in(scratch_),
                      blocking_.pass_columns,
                      output_row_ + row,
                      rows,
                      group_ * columns_ + column,
                      columns,
                      blocking_.input_totals.in(scratch_) + row};
    if (call_.corrections.are_due()) correct(call_.corrections, raw);
    finish(call_.epilogue, {raw.sums, raw.stride, raw.row, rows, raw.column, columns});
  }

  const Problem& problem_;
  const GemmBlocking& blocking_;
  const KernelCall& call_;
  std::byte* scratch_;
  /// Of one group.
  const std::int64_t columns_ = problem_.group_out_channels();

  // The block of rows that is loaded.
  std::int64_t group_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t output_row_ = 0;
  BatchItem batch_item_;

 private:
  void load_block(std::int64_t block) {
    block_ = block;
    const std::int64_t product = block == 0 ? 0 : block / blocking_.row_blocks;
    const std::int64_t matrix = product == 0 ? 0 : product / problem_.groups;
    const std::int64_t first_row = (block - product * blocking_.row_blocks) * blocking_.block_rows;
    group_ = product - matrix * problem_.groups;
    rows_ = std::min(blocking_.block_rows, call_.rows / blocking_.matrices - first_row);
    output_row_ = matrix * call_.matrix_rows + first_row;
    if (rows_ <= 0) return;

    batch_item_ = call_.weights.item(matrix);
    InputCodes codes{call_.input + group_ * problem_.group_channels(), call_.input_end,
                     call_.input_stride, call_.input_flip, call_.input_zero_point};
    std::int64_t input_row = batch_item_.input_index * call_.matrix_rows + first_row;
    if (problem_.transposed_input) {
      std::uint8_t* turned = blocking_.turned_rows.in(scratch_);
      call_.transposed.copy(call_.input, problem_.channels, input_row, rows_, turned);
      codes.data = turned;
      codes.end = turned + rows_ * problem_.channels;
      input_row = 0;
    }
    static_cast<Method&>(*this).load_rows(codes, input_row);
  }

  std::int64_t block_ = -1;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
