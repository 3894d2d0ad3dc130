// Our own matrix kernel for a few rows or a few columns. It reads each column's weights in order,
// with the depth across the lanes. So transposed weights that come with the call need no packing,
// and one column leaves no lane idle.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/weights/byte_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/gemm/columns.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/gemm/block-inl.h"
#include "primitives/product/drivers/totals-inl.h"
#include "primitives/product/micro/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

constexpr int kMany = 8;

/// One row by kMany columns, or the reverse. The rows end in zeros up to a whole vector.
template <bool kDots, typename Weight, int kRows, int kColumns>
HWY_INLINE void multiply_tile(const std::int16_t* rows, std::int64_t row_step,
                              const std::uint8_t* columns, std::int64_t column_step,
                              std::int64_t depth, std::int32_t row_term, std::int32_t* sums) {
  Tile<kRows, kColumns> tile;
  for (std::int64_t k = 0; k < depth; k += 2 * kLanes) {
    tile.for_each([&](int row, int column, Accumulator& sum) QFUSE_INLINE {
      const auto weights =
          hn::LoadU(hn::Rebind<Weight, PairTag>(),
                    reinterpret_cast<const Weight*>(columns) + column * column_step + k);
      sum.add_products<kDots>(hn::PromoteTo(kPairs, weights),
                              hn::Load(kPairs, rows + row * row_step + k));
    });
  }
  unrolled<kMany / 4>([&](int i) QFUSE_INLINE {
    hn::StoreU(hn::Sub(add_lanes(tile.sums + 4 * i), hn::Set(kFour, row_term)), kFour,
               sums + 4 * i);
  });
}

template <bool kDots>
class ColumnTask : public GemmTask<ColumnTask<kDots>> {
  using Base = GemmTask<ColumnTask>;
  using Base::blocking_, Base::call_, Base::problem_, Base::rows_, Base::scratch_;

 public:
  using Base::Base;

  void load_rows(const InputCodes& codes, std::int64_t first_row) {
    inputs_ = this->template gather<std::int16_t>(codes, first_row);
    // Unsigned weights are read as they are.
    const std::int32_t zero_point = call_.weights.zero_point + call_.weights.flip;
    for (std::int64_t row = 0; row < rows_ && call_.weights.packed == nullptr; ++row) {
      blocking_.row_terms.in(scratch_)[row] =
          row_term(inputs_ + row * blocking_.input_stride, depth_, false, zero_point);
    }
  }

  void run_columns(std::int64_t column, std::int64_t columns) const {
    if (call_.weights.packed != nullptr) {
      multiply_many_rows(column, columns);
    } else if (call_.weights.flip != 0) {
      multiply_many_columns<std::uint8_t>(column, columns);
    } else {
      multiply_many_columns<std::int8_t>(column, columns);
    }
    this->finish_sums(0, rows_, column, columns);
  }

 private:
  HWY_NOINLINE void multiply_many_rows(std::int64_t column, std::int64_t columns) const {
    const auto* packed = reinterpret_cast<const std::uint8_t*>(call_.weights.packed);
    for (std::int64_t row = 0; row < rows_; row += kMany) {
      // The block has room for whole tiles, whose surplus sums are dropped.
      const std::int16_t* rows = inputs_ + row * blocking_.input_stride;
      for (std::int64_t j = 0; j < columns; ++j) {
        const std::uint8_t* weights =
            packed + (this->group_ * this->columns_ + column + j) * depth_;
        std::array<std::int32_t, kMany> sums;
        multiply_tile<kDots, std::int8_t, kMany, 1>(rows, blocking_.input_stride, weights, 0,
                                                    depth_, 0, sums.data());
        for (std::int64_t i = 0; i < std::min<std::int64_t>(kMany, rows_ - row); ++i) {
          blocking_.sums.in(scratch_)[(row + i) * blocking_.pass_columns + j] = sums[i];
        }
      }
    }
  }

  template <typename Weight>
  HWY_NOINLINE void multiply_many_columns(std::int64_t column, std::int64_t columns) const {
    const ByteMatrix matrix = this->batch_item_.weights;
    const std::int64_t depth = depth_;
    // Whole vectors of these last columns would reach past the matrix.
    const std::int64_t overread = round_up(depth, 2 * kLanes) - depth;
    const std::int64_t readable = this->columns_ - divide_up(overread, matrix.column_step);
    const std::int64_t input_stride = blocking_.input_stride;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const std::int16_t* inputs = inputs_ + row * input_stride;
      const std::int32_t term = blocking_.row_terms.in(scratch_)[row];
      std::int32_t* sums = blocking_.sums.in(scratch_) + row * blocking_.pass_columns;
      std::int64_t j = 0;
      for (; j < columns && column + j + kMany <= readable; j += kMany) {
        multiply_tile<kDots, Weight, 1, kMany>(inputs, 0, matrix.from(0, column + j).data,
                                               matrix.column_step, depth, term, sums + j);
      }
      for (; j < columns; j += kMany) {
        auto* copies = reinterpret_cast<std::uint8_t*>(blocking_.packed_weights.in(scratch_));
        for (std::int64_t i = 0; i < std::min<std::int64_t>(kMany, columns - j); ++i) {
          std::memcpy(copies + i * input_stride, matrix.from(0, column + j + i).data, depth);
        }
        multiply_tile<kDots, Weight, 1, kMany>(inputs, 0, copies, input_stride, depth, term,
                                               sums + j);
      }
    }
  }

  const std::int64_t depth_ = problem_.depth();
  const std::int16_t* inputs_ = nullptr;
};

TaskRunner<GemmBlocking> column_runner(bool dots) {
  if (dots) return run_task<ColumnTask<kMayHaveDots>>;
  return run_task<ColumnTask<false>>;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(column_runner);

/// `[columns, depth]`, and room to read a whole vector at the end.
class ColumnLayout final : public WeightLayout {
 public:
  explicit ColumnLayout(const Problem& p) : depth_(p.depth()), columns_(p.out_channels) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    return dynamic_cast<const ColumnLayout*>(&other) != nullptr;
  }
  [[nodiscard]] std::string description() const override { return "columns"; }
  [[nodiscard]] std::size_t bytes() const override { return depth_ * columns_ + kSlack; }
  void pack(const Executor& /*executor*/, const std::int8_t* plain,
            std::byte* packed) const override {
    copy_dense({reinterpret_cast<const std::uint8_t*>(plain), 1, columns_}, columns_, depth_,
               packed);
    std::memset(packed + depth_ * columns_, 0, kSlack);
  }
  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    copy_dense({reinterpret_cast<const std::uint8_t*>(packed), 1, depth_}, depth_, columns_, plain);
  }

 private:
  static constexpr std::int64_t kSlack = 32;
  std::int64_t depth_;
  std::int64_t columns_;
};

bool columns_is_able(const Problem& p, const Cpu& /*cpu*/) {
  return p.kind == ProductKind::kOneCallMatMul ? p.transposed_weights : !p.gated;
}

float columns_cost(const Problem& p, const Cpu& /*cpu*/) {
  // Adding up the lanes costs as much as 32 products of each.
  if (p.kind == ProductKind::kOneCallMatMul) return p.x.input <= 2 && p.depth() >= 16 ? 0.5F : 3;
  return p.group_out_channels() * (p.depth() + 32) <= 5 * p.depth() && !p.is_depthwise() ? 0.65F
                                                                                         : 5;
}

std::shared_ptr<Kernel> make_columns(const ContextState& context, const Problem& p) {
  const Cpu cpu = context.cpu();
  const bool dots = cpu.runs_dots;
  return make_task_kernel(p, GemmBlocking(p, cpu, GemmBlocking::Method::kColumns),
                          HWY_DYNAMIC_DISPATCH(column_runner)(dots),
                          highway_implementation("gemm", dots), std::make_shared<ColumnLayout>(p));
}

}  // namespace

constinit const KernelRow kGemmColumns{.name = "gemm-columns",
                                       .backend = KernelRow::Backend::kHighway,
                                       .layout = "columns",
                                       .able = columns_is_able,
                                       .exact = always_exact,
                                       .cost = columns_cost,
                                       .make = make_columns};

}  // namespace qfuse::detail
#endif
