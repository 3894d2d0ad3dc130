// Runs a matmul, or a convolution as one, on any micro-kernel.

#include "primitives/product/drivers/gemm/driver.h"

#include <algorithm>
#include <limits>

#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/gemm/gather.h"
#include "primitives/product/kernel_table.h"

namespace qfuse::detail {
namespace {

/// One task's items.
class GemmTask {
 public:
  GemmTask(const Problem& problem, const GemmBlocking& blocking, const KernelCall& call,
           std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t item) {
    // A call of a microsecond has one item, and notices each division.
    const std::int64_t block = item == 0 ? 0 : item / b_.column_ranges;
    if (block != block_index_) load_block(block);
    if (block_.rows <= 0) return;
    const std::int64_t first = (item - block * b_.column_ranges) * b_.item_columns;
    const std::int64_t end = std::min(first + b_.item_columns, columns_);
    const Epilogue& epilogue = call_.epilogue;
    const std::int64_t step = micro_->finished_columns == 0 || problem_.weight_zero_points ? 0
                              : epilogue.is_plain_requantization() ? micro_->finished_columns
                              : epilogue.is_plain_scaling()        ? kChunk
                                                                   : 0;
    for (std::int64_t column = first; column < end; column += micro_->pass_columns) {
      const std::int64_t columns = std::min(micro_->pass_columns, end - column);
      const std::int64_t finished = columns & -step;
      if (finished > 0) run_columns(column, finished, true);
      if (finished < columns) run_columns(column + finished, columns - finished, false);
    }
  }

 private:
  void load_block(std::int64_t block) {
    block_index_ = block;
    const std::int64_t product = block == 0 ? 0 : block / b_.row_blocks;
    const std::int64_t matrix = product == 0 ? 0 : product / problem_.groups;
    const std::int64_t first_row = (block - product * b_.row_blocks) * b_.block_rows;
    group_ = product - matrix * problem_.groups;
    const std::int64_t rows = b_.matrices == 1 ? call_.rows : call_.rows / b_.matrices;
    block_.rows = std::min(b_.block_rows, rows - first_row);
    output_row_ = matrix * call_.matrix_rows + first_row;
    if (block_.rows <= 0) return;

    batch_item_ = call_.weights.item(matrix);
    InputCodes codes{call_.input + group_ * problem_.group_channels(), call_.input_end,
                     call_.input_stride, call_.input_flip, call_.input_zero_point};
    std::int64_t input_row = batch_item_.input_index * call_.matrix_rows + first_row;
    if (problem_.transposed_input) {
      std::uint8_t* copy = b_.transposed_rows.in(scratch_);
      call_.transposed.copy(call_.input, problem_.channels, input_row, block_.rows, copy);
      codes.data = copy;
      codes.end = copy + block_.rows * problem_.channels;
      input_row = 0;
    }
    if (!offer_rows(b_.first, codes, input_row) && b_.second)
      offer_rows(*b_.second, codes, input_row);
  }

  /// Returns whether the micro-kernel takes them.
  bool offer_rows(const CutMicroKernel& micro, const InputCodes& input, std::int64_t first_row) {
    const std::int64_t depth = block_.depth;
    const std::int64_t reach =
        (first_row + block_.rows - 1) * input.stride + ((depth - 1) | (micro.load_bytes - 1)) + 1;
    std::uint8_t* gathered = b_.inputs.in(scratch_);
    if (problem_.is_flat() && (input.flip == 0 || micro.stage != nullptr) &&
        reach <= input.end - input.data) {
      block_.codes = input.data + first_row * input.stride;
      block_.stride = input.stride;
      block_.flip = input.flip;
    } else if (&micro == &b_.first || block_.codes != gathered) {
      gather_rows(b_.gathered, input, first_row, block_.rows, gathered, b_.input_stride);
      block_.codes = gathered;
      block_.stride = b_.input_stride;
      block_.flip = 0;
    }
    micro_ = &micro;
    if (&micro == &b_.first) settle_zero_points();
    return micro.stage == nullptr || micro.stage(block_);
  }

  // Those of the weights' columns are left to correct().
  void settle_zero_points() {
    if (const RowCoding* coding = call_.corrections.rows) {
      std::int32_t* points = b_.row_zero_points.in(scratch_);
      for (std::int64_t row = 0; row < block_.rows; ++row)
        points[row] = coding->zero_point_at(coding->index_of(output_row_ + row));
      block_.row_zero_points = points;
    }
    const std::int32_t of_weights = call_.weights.zero_point;
    block_.has_row_terms = of_weights != 0;
    if (of_weights == 0 && !problem_.weight_zero_points) return;
    for (std::int64_t row = 0; row < block_.rows; ++row) {
      const std::int64_t total =
          add_up_codes(block_.codes + row * block_.stride, block_.depth, block_.flip) -
          block_.depth * block_.zero_point_of(row);
      block_.row_terms[row] = static_cast<std::int32_t>(-total * of_weights);
      b_.input_totals.in(scratch_)[row] = static_cast<std::int32_t>(total);
    }
  }

  void run_columns(std::int64_t column, std::int64_t columns, bool finishes) const {
    const CutMicroKernel& micro = *micro_;
    Pass pass{};
    pass.columns = columns;
    pass.columns_left = columns_ - column;
    pass.prepared = b_.prepared.in(scratch_);
    pass.column_terms = b_.column_terms.in(scratch_);
    pass.sums = b_.sums.in(scratch_);
    pass.sum_stride = micro.pass_columns;
    pass.epilogue = finishes ? &call_.epilogue : nullptr;
    pass.output_column = group_ * columns_ + column;
    const std::int64_t strip_rows = finishes ? block_.rows : micro.strip_rows;
    for (; pass.first_k < b_.depth; pass.first_k += micro.pass_depth) {
      pass.depth = std::min(micro.pass_depth, b_.depth - pass.first_k);
      find_weights(column, pass);
      for (pass.first_row = 0; pass.first_row < block_.rows; pass.first_row += strip_rows) {
        pass.rows = std::min(strip_rows, block_.rows - pass.first_row);
        pass.output_row = output_row_ + pass.first_row;
        micro.multiply(block_, pass);
        if (!finishes && pass.first_k + pass.depth == b_.depth) finish_sums(pass);
      }
    }
  }

  void find_weights(std::int64_t column, Pass& pass) const {
    if (call_.weights.packed != nullptr) {
      pass.panels = reinterpret_cast<const std::int8_t*>(call_.weights.packed) +
                    (group_ * b_.group_columns + column) * b_.depth +
                    pass.first_k * micro_->column_multiple;
      pass.panel_depth = b_.depth;
      pass.column_sums = call_.weights.column_sums + pass.output_column;
      return;
    }
    pass.matrix = batch_item_.weights.from(pass.first_k, column);
    if (micro_->pack == nullptr) return;
    std::int8_t* panels = b_.packed_weights.in(scratch_);
    micro_->pack({pass.matrix, call_.weights.flip,
                  std::min(pass.depth, block_.depth - pass.first_k), pass.depth, pass.columns},
                 panels);
    pass.panels = panels;
    pass.panel_depth = pass.depth;
  }

  void finish_sums(const Pass& p) const {
    if (problem_.weight_zero_points) {
      correct({.weight_zero_points = call_.corrections.weight_zero_points},
              {p.sums, p.sum_stride, p.output_row, p.rows, p.output_column, p.columns,
               b_.input_totals.in(scratch_) + p.first_row});
    }
    finish(call_.epilogue,
           {p.sums, p.sum_stride, p.output_row, p.rows, p.output_column, p.columns});
  }

  [[nodiscard]] RowBlock block_without_rows() const {
    RowBlock block{};
    block.depth = problem_.depth();
    block.zero_point = call_.input_zero_point;
    block.row_terms = b_.row_terms.in(scratch_);
    block.staged = b_.staged.in(scratch_);
    block.weight_flip = call_.weights.flip;
    block.columns = b_.task_columns;
    if (call_.weights.packed != nullptr)
      block.weights_end = call_.weights.packed + problem_.groups * b_.group_columns * b_.depth;
    if (b_.second)
      block.slowdown_of_rival = b_.second->cycles_per_product / b_.first.cycles_per_product;
    return block;
  }

  const Problem& problem_;
  const GemmBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  /// Of one group.
  const std::int64_t columns_ = problem_.group_out_channels();

  // The block of rows that is loaded.
  std::int64_t block_index_ = -1;
  RowBlock block_ = block_without_rows();
  const CutMicroKernel* micro_ = nullptr;
  std::int64_t group_ = 0;
  std::int64_t output_row_ = 0;
  BatchItem batch_item_;
};

// The fastest micro-kernel that reads the same weights and declines nothing.
std::optional<MicroKernel> rival_of(const MicroKernel& micro, const Problem& p, const Cpu& cpu) {
  std::optional<MicroKernel> best;
  for (const KernelRow* row : kernel_rows()) {
    if (!micro.may_decline || row->micro_kernel == nullptr) continue;
    const std::optional<MicroKernel> other = row->micro_kernel(p, cpu);
    if (!other || other->may_decline || other->layout != micro.layout) continue;
    if (!best || gemm_cycles(p, cpu, *other) < gemm_cycles(p, cpu, *best)) best = other;
  }
  return best;
}

}  // namespace

Estimate estimate_gemm(const Problem& problem, const Cpu& cpu, MicroKernelOf micro_kernel) {
  const std::optional<MicroKernel> micro = micro_kernel(problem, cpu);
  // A row may be able to run a layer at one size, and not at its usual one.
  return {micro ? gemm_cycles(problem, cpu, *micro) : std::numeric_limits<double>::max()};
}

std::shared_ptr<Kernel> make_gemm(const ContextState& context, const Problem& problem,
                                  MicroKernelOf micro_kernel) {
  const Cpu cpu = context.cpu();
  const std::optional<MicroKernel> micro = micro_kernel(problem, cpu);
  if (!micro) return nullptr;
  return make_task_kernel<GemmBlocking>(
      problem, {problem, cpu, *micro, rival_of(*micro, problem, cpu)}, run_task<GemmTask>,
      highway_implementation("gemm", micro->has_dot_products), micro->layout(problem, cpu));
}

}  // namespace qfuse::detail
