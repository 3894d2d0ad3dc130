// Our own kernel for matmul and for convolutions that are not depthwise. It is exact in one pass
// on CPUs where oneDNN's would saturate.

#include <algorithm>
#include <memory>
#include <string>

#include "lib/support/cpu.h"
#include "lib/support/simd.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/kernels/gemm/blocking.h"
#include "primitives/product/weights/panel_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/kernels/gemm/gemm.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/kernels/gemm/bytes-inl.h"
#include "primitives/product/kernels/gemm/rows-inl.h"
#include "primitives/product/kernels/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// One task's walk over items, in its own scratch memory.
class GemmTask {
 public:
  GemmTask(const Problem& problem, const GemmBlocking& blocking, const KernelCall& call,
           std::byte* scratch)
      : problem_(problem), blocking_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t item) {
    const std::int64_t block = item / blocking_.column_ranges;
    if (block != block_) load_block(block);
    if (rows_ <= 0) return;
    const std::int64_t first = item % blocking_.column_ranges * blocking_.item_columns;
    const std::int64_t end =
        std::min(first + blocking_.item_columns, problem_.group_out_channels());
    for (std::int64_t column = first; column < end; column += blocking_.pass_columns) {
      run_columns(column, std::min(blocking_.pass_columns, end - column));
    }
  }

 private:
  void load_block(std::int64_t block) {
    block_ = block;
    const std::int64_t product = block / blocking_.row_blocks;
    const std::int64_t matrix = product / problem_.groups;
    const std::int64_t first_row = block % blocking_.row_blocks * blocking_.block_rows;
    group_ = product % problem_.groups;
    rows_ = std::min(blocking_.block_rows, call_.rows / blocking_.matrices - first_row);
    output_row_ = matrix * call_.matrix_rows + first_row;
    if (rows_ <= 0) return;

    batch_item_ = call_.weights.item(matrix);
    const std::int32_t weight_zero_point = call_.weights.zero_point;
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
    std::int16_t* inputs = blocking_.inputs.in(scratch_);
    const auto gather = [&]<typename T>(T* rows) {
      gather_rows(problem_, codes, input_row, rows_, rows, blocking_.input_stride);
    };
    if (blocking_.method == Method::kBytes) return gather(reinterpret_cast<std::uint8_t*>(inputs));
    gather(inputs);

    const bool inner_sums = blocking_.method == Method::kInnerSums;
    row_terms_ = inner_sums || weight_zero_point != 0 ? blocking_.row_terms.in(scratch_) : nullptr;
    if (row_terms_ == nullptr) return;
    for (std::int64_t row = 0; row < rows_; ++row) {
      row_terms_[row] = row_term(inputs + row * blocking_.input_stride, blocking_.depth, inner_sums,
                                 weight_zero_point);
    }
  }

  const std::int8_t* packed_panels(std::int64_t column, std::int64_t columns) const {
    if (call_.weights.packed != nullptr) {
      return reinterpret_cast<const std::int8_t*>(call_.weights.packed) +
             (group_ * problem_.group_out_channels() + column) * blocking_.depth;
    }
    std::int8_t* panels = blocking_.packed_weights.in(scratch_);
    for (std::int64_t i = 0; i < columns; i += kChunk) {
      pack_panel(batch_item_.weights.from(0, column + i), call_.weights.flip, problem_.channels,
                 blocking_.depth, std::min(kChunk, columns - i), panels + i * blocking_.depth);
    }
    return panels;
  }

  // Returns how many of the columns it has done.
  std::int64_t multiply_single_row(const std::int8_t* panels, std::int64_t columns) const {
    constexpr std::int64_t kStep = kTileRows * kChunk;
    if (blocking_.matrix_rows != 1 || blocking_.method != Method::kPacked) return 0;
    for (std::int64_t i = 0; i + kStep <= columns; i += kStep) {
      multiply_one_row(blocking_.inputs.in(scratch_), panels + i * blocking_.depth, blocking_.depth,
                       row_terms_ ? *row_terms_ : 0, blocking_.sums.in(scratch_) + i);
    }
    return columns / kStep * kStep;
  }

  // `first_input` counts elements of either width. The first strip prepares the panel for all.
  void multiply(const PanelProduct& product, std::int64_t first_input, bool first_strip) const {
    if (blocking_.method == Method::kPacked) return multiply_panel<Method::kPacked>(product);
    if (blocking_.method == Method::kBytes) {
      if (first_strip) regroup_panel(product, call_.input_zero_point);
      const auto* codes = reinterpret_cast<const std::uint8_t*>(blocking_.inputs.in(scratch_));
      return multiply_bytes(product, codes + first_input);
    }
    if (first_strip) widen_panel(product);
    if (blocking_.method == Method::kInnerSums) return multiply_panel<Method::kInnerSums>(product);
    multiply_panel<Method::kWidened>(product);
  }

  void run_columns(std::int64_t column, std::int64_t columns) const {
    const GemmBlocking& b = blocking_;
    const std::int8_t* panels = packed_panels(column, columns);
    const std::int64_t output_column = group_ * problem_.group_out_channels() + column;
    std::int16_t* widened = b.weights.in(scratch_);
    std::int32_t* column_terms = b.column_terms.in(scratch_);
    std::int32_t* sums = b.sums.in(scratch_);
    // The next pass's weights follow this one's, and are fetched while it computes.
    const std::int64_t lines_per_tile =
        b.method == Method::kPacked
            ? 0
            : divide_up(b.pass_depth * kChunk / kCacheLine,
                        divide_up(std::min(rows_, b.strip_rows), kTileRows));
    // With several passes a strip is the whole block, so the sums last from pass to pass.
    for (std::int64_t k = 0; k < b.depth; k += b.pass_depth) {
      const std::int64_t depth = std::min(b.pass_depth, b.depth - k);
      for (std::int64_t row = 0; row < rows_; row += b.strip_rows) {
        const std::int64_t rows = std::min(b.strip_rows, rows_ - row);
        for (std::int64_t i = multiply_single_row(panels, columns); i < columns; i += kChunk) {
          const std::int64_t width = std::min(kChunk, columns - i);
          const PanelProduct product{.inputs = b.inputs.in(scratch_) + row * b.input_stride + k,
                                     .input_stride = b.input_stride,
                                     .rows = rows,
                                     .depth = depth,
                                     .packed = panels + i * b.depth + k * width,
                                     .width = width,
                                     .widened = widened + i * depth,
                                     .row_terms = row_terms_ ? row_terms_ + row : nullptr,
                                     .column_terms = column_terms + i,
                                     .continues = k > 0,
                                     .sums = sums + i,
                                     .sum_stride = b.pass_columns,
                                     .upcoming = panels + (i + columns) * depth + k * kChunk,
                                     .upcoming_lines = row == 0 ? lines_per_tile : 0};
          multiply(product, row * b.input_stride + k, row == 0);
        }
        if (k + depth < b.depth) continue;
        finish(call_.epilogue,
               {sums, b.pass_columns, output_row_ + row, rows, output_column, columns});
      }
    }
  }

  const Problem& problem_;
  const GemmBlocking& blocking_;
  const KernelCall& call_;
  std::byte* scratch_;

  // The block of rows that is in the scratch memory.
  std::int64_t block_ = -1;
  std::int64_t group_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t output_row_ = 0;
  std::int32_t* row_terms_ = nullptr;
  BatchItem batch_item_;
};

void run_gemm_task(const Problem& problem, const GemmBlocking& blocking, const KernelCall& call,
                   std::byte* scratch, ItemQueue& items, int index) {
  GemmTask task(problem, blocking, call, scratch);
  items.drain(index, [&](std::int64_t item) { task.run_item(item); });
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(run_gemm_task);

using Method = GemmBlocking::Method;

class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Problem& p, Method method)
      : Kernel(p),
        blocking_(p, method),
        items_(blocking_.matrices * p.groups * blocking_.row_blocks * blocking_.column_ranges),
        tasks_(static_cast<int>(std::min<std::int64_t>(blocking_.tasks, items_))),
        task_scratch_(scratch.add<std::byte>(tasks_ * blocking_.scratch.bytes())) {
    implementation = std::string("gemm via highway:") + highway_target_name();
    layout =
        std::make_shared<PanelLayout>(PanelLayout::Sizes{.groups = p.groups,
                                                         .columns = p.group_out_channels(),
                                                         .run_length = p.depth(),
                                                         .padded_run_length = blocking_.depth});
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    ItemQueue items(items_, tasks_);
    executor.run(tasks_, [&](int task) {
      std::byte* own = task_scratch_.in(call.workspace) + task * blocking_.scratch.bytes();
      HWY_DYNAMIC_DISPATCH(run_gemm_task)(problem, blocking_, call, own, items, task);
    });
  }

 private:
  GemmBlocking blocking_;
  std::int64_t items_;
  int tasks_;
  ScratchPart<std::byte> task_scratch_;
};

template <Method kMethod>
bool able(const Problem& p, const Cpu& /*cpu*/) {
  // Only the 16-bit methods can take off a zero point of the weights.
  return kMethod != Method::kBytes || p.kind != ProductKind::kOneCallMatMul;
}

template <Method kMethod>
float cost(const Problem& p, const Cpu& cpu) {
  // One input channel leaves most of a tile idle.
  if (p.is_depthwise()) return 4;
  // Up to so many rows, preparing a panel costs more than it saves.
  const std::int64_t rows = p.rows() / p.matrices();
  switch (kMethod) {
    case Method::kPacked:
      return rows <= 24 ? 0.9F : 1.3F;
    case Method::kBytes:
      return !cpu.is_x86 ? 1.5F : rows <= 8 ? 0.95F : 0.75F;
    case Method::kInnerSums:
      return p.depth() > 60 && p.group_out_channels() >= 64 ? 0.92F : 1.1F;
    default:
      return 1;
  }
}

template <Method kMethod>
constexpr KernelRow row_of(std::string_view name,
                           bool (*exact)(const Problem&) = always_exact) noexcept {
  return {name,
          KernelRow::Backend::kHighway,
          "panels",
          able<kMethod>,
          exact,
          cost<kMethod>,
          [](const ContextState& /*context*/, const Problem& p) -> std::shared_ptr<Kernel> {
            return std::make_shared<GemmKernel>(p, kMethod);
          }};
}

}  // namespace

constinit const KernelRow kGemmPacked = row_of<Method::kPacked>("gemm-packed");
constinit const KernelRow kGemmWidened = row_of<Method::kWidened>("gemm-widened");
constinit const KernelRow kGemmInnerSums = row_of<Method::kInnerSums>("gemm-inner-sums");
constinit const KernelRow kGemmBytes =
    row_of<Method::kBytes>("gemm-bytes", [](const Problem& p) { return p.safe_pairs; });

}  // namespace qfuse::detail
#endif
