// The micro-kernel for a few rows or a few columns. It reads each column's weights in order,
// with the depth across the lanes. So transposed weights that come with the call need no packing,
// and one column leaves no lane idle.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/driver.h"
#include "primitives/product/kernel_table.h"
#include "qfuse/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/micro/columns.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/totals-inl.h"
#include "primitives/product/micro/word_rows-inl.h"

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
    hn::StoreU(hn::Add(add_lanes(tile.sums + 4 * i), hn::Set(kFour, row_term)), kFour,
               sums + 4 * i);
  });
}

bool stage_for_columns(RowBlock& block) {
  widen_rows<false>(block);
  // Unsigned weights are read as they are.
  if (block.weight_flip != 0) {
    subtract_from_row_terms(block,
                            [](Pairs /*values*/) QFUSE_INLINE { return hn::Set(kPairs, 128); });
  }
  return true;
}

template <bool kDots>
HWY_NOINLINE void multiply_many_rows(const RowBlock& block, const Pass& p) {
  const auto* packed = reinterpret_cast<const std::uint8_t*>(p.panels);
  for (std::int64_t row = 0; row < p.rows; row += kMany) {
    // The block has room for whole tiles, whose surplus sums are dropped.
    const std::int16_t* rows = word_row(block, p.first_row + row);
    for (std::int64_t j = 0; j < p.columns; ++j) {
      std::array<std::int32_t, kMany> sums;
      multiply_tile<kDots, std::int8_t, kMany, 1>(rows, word_stride(p.depth), packed + j * p.depth,
                                                  0, p.depth, 0, sums.data());
      for (std::int64_t i = 0; i < std::min<std::int64_t>(kMany, p.rows - row); ++i)
        p.sums[(row + i) * p.sum_stride + j] = sums[i];
    }
  }
}

template <bool kDots, typename Weight>
HWY_NOINLINE void multiply_many_columns(const RowBlock& block, const Pass& pass) {
  const Pass p = pass;
  // Whole vectors of these last columns would reach past the matrix.
  const std::int64_t overread = round_up(p.depth, 2 * kLanes) - p.depth;
  const std::int64_t readable = p.columns_left - divide_up(overread, p.matrix.column_step);
  for (std::int64_t row = 0; row < p.rows; ++row) {
    const std::int16_t* inputs = word_row(block, p.first_row + row);
    const std::int32_t term = block.has_row_terms ? block.row_terms[p.first_row + row] : 0;
    std::int32_t* sums = p.sums + row * p.sum_stride;
    std::int64_t j = 0;
    for (; j < p.columns && j + kMany <= readable; j += kMany) {
      multiply_tile<kDots, Weight, 1, kMany>(inputs, 0, p.matrix.from(0, j).data,
                                             p.matrix.column_step, p.depth, term, sums + j);
    }
    for (; j < p.columns; j += kMany) {
      auto* copies = reinterpret_cast<std::uint8_t*>(p.prepared);
      for (std::int64_t i = 0; i < std::min<std::int64_t>(kMany, p.columns - j); ++i)
        std::memcpy(copies + i * p.depth, p.matrix.from(0, j + i).data, p.depth);
      multiply_tile<kDots, Weight, 1, kMany>(inputs, 0, copies, p.depth, p.depth, term, sums + j);
    }
  }
}

template <bool kDots>
HWY_INLINE void multiply_any_columns(const RowBlock& block, const Pass& pass) {
  if (pass.panels != nullptr) return multiply_many_rows<kDots>(block, pass);
  if (block.weight_flip != 0) return multiply_many_columns<kDots, std::uint8_t>(block, pass);
  multiply_many_columns<kDots, std::int8_t>(block, pass);
}

void multiply_columns(const RowBlock& block, const Pass& pass) {
  multiply_any_columns<false>(block, pass);
}

void multiply_columns_with_dots(const RowBlock& block, const Pass& pass) {
  multiply_any_columns<kMayHaveDots>(block, pass);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(stage_for_columns);
HWY_EXPORT(multiply_columns);
HWY_EXPORT(multiply_columns_with_dots);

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

std::shared_ptr<const WeightLayout> column_layout(const Problem& p, const Cpu& /*cpu*/) {
  return std::make_shared<ColumnLayout>(p);
}

std::optional<MicroKernel> column_kernel(const Problem& p, const Cpu& cpu) {
  const bool is_constant = p.kind != ProductKind::kOneCallMatMul;
  if (is_constant ? p.gated || p.weight_zero_points : !p.transposed_weights) return std::nullopt;
  // Each vector of inputs is loaded for one multiplication, and a sum's lanes are added at the end.
  const double vectors = real(divide_up(2 * p.depth(), cpu.vector_bytes));
  const double per_sum = vectors * (is_constant ? 0.7 : 0.9) + 3.5;
  return MicroKernel{.tile_rows = 8,
                     .load_bytes = cpu.vector_bytes / 2,
                     .cached_weights = limits::kMaxElements,
                     .staged_bytes = 2 * HWY_NAMESPACE::word_stride(p.depth()),
                     .prepared_bytes = is_constant ? 0 : 1,
                     .has_dot_products = cpu.runs_dots,
                     .cycles_per_product = per_sum / real(p.depth()),
                     .cycles_per_input = 2.5 / cpu.vector_bytes,
                     .layout = column_layout,
                     .column_multiple = 1,
                     .depth_multiple = 1,
                     .pack = nullptr,
                     .stage = HWY_DYNAMIC_POINTER(stage_for_columns),
                     .multiply = cpu.runs_dots ? HWY_DYNAMIC_POINTER(multiply_columns_with_dots)
                                               : HWY_DYNAMIC_POINTER(multiply_columns)};
}

}  // namespace

constinit const KernelRow kGemmColumns = gemm_row<column_kernel>("gemm-columns", "columns");

}  // namespace qfuse::detail
#endif
