// Our own kernel for matmul and for convolutions that are not depthwise, in 16 bits. It is exact in
// one pass for any weights, on CPUs where oneDNN's would saturate.

#include <algorithm>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/weights/pack.h"
#include "primitives/product/weights/panel_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/gemm/gemm.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/gemm/block-inl.h"
#include "primitives/product/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

class WordTask : public GemmTask<WordTask> {
 public:
  using GemmTask::GemmTask;

  void load_rows(const InputCodes& codes, std::int64_t first_row) {
    const std::int16_t* inputs = gather<std::int16_t>(codes, first_row);
    const bool inner_sums = blocking_.method == Method::kInnerSums;
    const std::int32_t zero_point = call_.weights.zero_point;
    row_terms_ = inner_sums || zero_point != 0 ? blocking_.row_terms.in(scratch_) : nullptr;
    for (std::int64_t row = 0; row < rows_ && row_terms_ != nullptr; ++row) {
      row_terms_[row] =
          row_term(inputs + row * blocking_.input_stride, blocking_.depth, inner_sums, zero_point);
    }
    for (std::int64_t row = 0; row < rows_ && problem_.weight_zero_points; ++row) {
      blocking_.input_totals.in(scratch_)[row] =
          row_term(inputs + row * blocking_.input_stride, blocking_.depth, false, 1);
    }
  }

  void run_columns(std::int64_t column, std::int64_t columns) const {
    const bool skips_packing = blocking_.matrix_rows == 1 && blocking_.method == Method::kPacked &&
                               call_.weights.packed == nullptr && !problem_.transposed_weights;
    const std::int64_t unpacked = skips_packing ? columns / kUnpackedColumns * kUnpackedColumns : 0;
    if (unpacked > 0) run_unpacked(column, unpacked);
    if (unpacked < columns) run_panels(column + unpacked, columns - unpacked);
  }

 private:
  void run_unpacked(std::int64_t column, std::int64_t columns) const {
    const GemmBlocking& b = blocking_;
    const std::int16_t* inputs = b.inputs.in(scratch_);
    std::int32_t* sums = b.sums.in(scratch_);
    std::fill_n(sums, columns,
                row_term(inputs, b.depth, false, -call_.weights.zero_point - kSignBit));
    for (std::int64_t k = 0; k < problem_.channels; k += b.pass_depth) {
      for (std::int64_t i = 0; i < columns; i += kUnpackedColumns) {
        multiply_unpacked(inputs + k, batch_item_.weights.from(k, column + i),
                          call_.weights.flip ^ kSignBit,
                          std::min(b.pass_depth, problem_.channels - k), sums + i);
      }
    }
    finish_sums(0, 1, column, columns);
  }

  void run_panels(std::int64_t column, std::int64_t columns) const {
    const GemmBlocking& b = blocking_;
    const bool is_constant = call_.weights.packed != nullptr;
    std::int16_t* widened = b.weights.in(scratch_);
    std::int32_t* column_terms = b.column_terms.in(scratch_);
    std::int32_t* sums = b.sums.in(scratch_);
    // The next pass's weights follow this one's, and are fetched while it computes.
    const std::int64_t lines_per_tile =
        b.method == Method::kPacked || !is_constant
            ? 0
            : divide_up(b.pass_depth * kChunk / kCacheLine,
                        divide_up(std::min(rows_, b.strip_rows), kTileRows));
    // With several passes a strip is the whole block, so the sums last from pass to pass.
    for (std::int64_t k = 0; k < b.depth; k += b.pass_depth) {
      const std::int64_t depth = std::min(b.pass_depth, b.depth - k);
      const std::int8_t* panels =
          is_constant ? constant_panels(column) : pack(k, depth, column, columns);
      const std::int64_t panel_depth = is_constant ? b.depth : depth;
      const std::int64_t skipped = is_constant ? k : 0;
      for (std::int64_t row = 0; row < rows_; row += b.strip_rows) {
        const std::int64_t rows = std::min(b.strip_rows, rows_ - row);
        const auto panel_at = [&](std::int64_t i) -> PanelProduct {
          const std::int64_t width = std::min(kChunk, columns - i);
          return {.inputs = b.inputs.in(scratch_) + row * b.input_stride + k,
                  .input_stride = b.input_stride,
                  .rows = rows,
                  .depth = depth,
                  .packed = panels + i * panel_depth + skipped * width,
                  .width = width,
                  .widened = widened + i * depth,
                  .row_terms = row_terms_ ? row_terms_ + row : nullptr,
                  .column_terms = column_terms + i,
                  .continues = k > 0,
                  .sums = sums + i,
                  .sum_stride = b.pass_columns,
                  .upcoming = panels + (i + columns) * depth + skipped * kChunk,
                  .upcoming_lines = row == 0 ? lines_per_tile : 0};
        };
        std::int64_t i = multiply_single_row(panels, k, depth, columns);
        for (; kIsWide && b.method == Method::kWidened && i + kChunk < columns; i += 2 * kChunk)
          multiply_two(panel_at(i), panel_at(i + kChunk), row == 0);
        for (; i < columns; i += kChunk) multiply(panel_at(i), row == 0);
        if (k + depth == b.depth) finish_sums(row, rows, column, columns);
      }
    }
  }

  const std::int8_t* constant_panels(std::int64_t column) const {
    return reinterpret_cast<const std::int8_t*>(call_.weights.packed) +
           (group_ * columns_ + column) * blocking_.depth;
  }

  const std::int8_t* pack(std::int64_t k, std::int64_t depth, std::int64_t column,
                          std::int64_t columns) const {
    std::int8_t* panels = blocking_.packed_weights.in(scratch_);
    pack_pairs({batch_item_.weights.from(k, column), call_.weights.flip,
                std::min(depth, problem_.channels - k), depth, columns},
               panels);
    return panels;
  }

  // Returns how many of the columns it has done.
  std::int64_t multiply_single_row(const std::int8_t* panels, std::int64_t k, std::int64_t depth,
                                   std::int64_t columns) const {
    constexpr std::int64_t kStep = kTileRows * kChunk;
    if (blocking_.matrix_rows != 1 || blocking_.method != Method::kPacked) return 0;
    for (std::int64_t i = 0; i + kStep <= columns; i += kStep) {
      multiply_one_row(blocking_.inputs.in(scratch_) + k, panels + i * depth, depth,
                       row_terms_ ? *row_terms_ : 0, k > 0, blocking_.sums.in(scratch_) + i);
    }
    return columns / kStep * kStep;
  }

  // The first strip prepares the panel for all.
  void multiply(const PanelProduct& product, bool first_strip) const {
    if (blocking_.method == Method::kPacked) return multiply_panel<Method::kPacked>(product);
    if (first_strip) widen_panel(product);
    if (blocking_.method == Method::kInnerSums) return multiply_panel<Method::kInnerSums>(product);
    multiply_panel<Method::kWidened>(product);
  }

  static void multiply_two(const PanelProduct& left, const PanelProduct& right, bool first_strip) {
    if (first_strip) widen_panel(left);
    if (first_strip) widen_panel(right);
    multiply_two_panels(left);
  }

  std::int32_t* row_terms_ = nullptr;
};

TaskRunner<GemmBlocking> word_runner() { return run_task<WordTask>; }

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(word_runner);

using Method = GemmBlocking::Method;

template <Method kMethod>
float gemm_cost(const Problem& p, const Cpu& cpu) {
  // A few outputs for one input channel leave most of a tile idle.
  if (p.is_depthwise() && p.group_out_channels() < kChunk) return 4;
  // Up to so many rows, preparing a panel costs more than it saves.
  if (kMethod == Method::kPacked) return p.rows() / p.matrices() <= 24 ? 0.9F : 1.3F;
  if (kMethod == Method::kWidened) return 1;
  // With AVX-512, additions take the same two units as multiplications.
  if (cpu.is_x86 && !cpu.runs_avx2()) return 1.1F;
  return p.depth() > 60 && p.group_out_channels() >= 64 ? 0.92F : 1.1F;
}

template <Method kMethod>
std::shared_ptr<Kernel> make_gemm(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  return make_task_kernel(p, GemmBlocking(p, cpu, kMethod), HWY_DYNAMIC_DISPATCH(word_runner)(),
                          highway_implementation("gemm"), panels_for(p));
}

template <Method kMethod>
constexpr KernelRow row_of(std::string_view name) noexcept {
  return {.name = name,
          .backend = KernelRow::Backend::kHighway,
          .layout = "panels",
          .able = [](const Problem& /*problem*/, const Cpu& /*cpu*/) { return true; },
          .exact = always_exact,
          .cost = gemm_cost<kMethod>,
          .make = make_gemm<kMethod>,
          .takes_weight_zero_points = true};
}

}  // namespace

constinit const KernelRow kGemmPacked = row_of<Method::kPacked>("gemm-packed");
constinit const KernelRow kGemmWidened = row_of<Method::kWidened>("gemm-widened");
constinit const KernelRow kGemmInnerSums = row_of<Method::kInnerSums>("gemm-inner-sums");

}  // namespace qfuse::detail
#endif
