// The micro-kernels that multiply in 16 bits. They are exact for any weights and input, on CPUs
// where 8-bit products could saturate.

#include <algorithm>

#include "lib/cpu/simd.h"
#include "primitives/product/drivers/gemm/driver.h"
#include "primitives/product/kernel_table.h"
#include "qfuse/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/micro/words.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/word_rows-inl.h"
#include "primitives/product/micro/word_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

bool stage_words(RowBlock& block) {
  widen_rows<true>(block);
  return true;
}

bool stage_inner_sums(RowBlock& block) {
  stage_words(block);
  // The rows' own terms of the identity.
  subtract_from_row_terms(block, [](Pairs values) QFUSE_INLINE {
    const hn::Repartition<std::uint64_t, SumTag> quads;
    return hn::BitCast(kPairs, hn::ShiftRight<32>(hn::BitCast(quads, values)));
  });
  return true;
}

/// Of the pass's panel that starts at `column`.
HWY_INLINE PanelProduct panel_product(const RowBlock& block, const Pass& p, std::int64_t column) {
  const std::int8_t* panel = p.panels + column * p.panel_depth;
  return {.inputs = word_row(block, p.first_row) + p.first_k,
          .input_stride = word_stride(block.depth),
          .rows = p.rows,
          .depth = p.depth,
          .packed = panel,
          .width = std::min(kChunk, p.columns - column),
          .widened = reinterpret_cast<std::int16_t*>(p.prepared) + column * p.depth,
          .row_terms = block.has_row_terms ? block.row_terms + p.first_row : nullptr,
          .column_terms = p.column_terms + column,
          .continues = p.first_k > 0,
          .sums = p.sums + column,
          .sum_stride = p.sum_stride,
          .upcoming = panel + p.depth * (p.depth < p.panel_depth ? kChunk : p.columns),
          .upcoming_lines = 0};
}

template <WordMethod kMethod>
HWY_INLINE void multiply_prepared(const RowBlock& block, const Pass& pass) {
  // The first strip widens the weights for all, and fetches those of the next pass.
  const auto prepare = [&](std::int64_t column) QFUSE_INLINE {
    PanelProduct product = panel_product(block, pass, column);
    if (pass.first_row > 0) return product;
    widen_panel(product);
    if (pass.column_sums == nullptr) return product;
    product.upcoming_lines =
        divide_up(pass.depth * kChunk / kCacheLine, divide_up(pass.rows, kTileRows));
    return product;
  };
  std::int64_t column = 0;
  for (; kIsWide && kMethod == WordMethod::kWidened && column + kChunk < pass.columns;
       column += 2 * kChunk) {
    prepare(column + kChunk);
    multiply_two_panels(prepare(column));
  }
  for (; column < pass.columns; column += kChunk) multiply_panel<kMethod>(prepare(column));
}

void multiply_widened(const RowBlock& block, const Pass& pass) {
  multiply_prepared<WordMethod::kWidened>(block, pass);
}

void multiply_inner_sums(const RowBlock& block, const Pass& pass) {
  multiply_prepared<WordMethod::kInnerSums>(block, pass);
}

/// One row times the first `columns` of weights that lie row by row, without packing them.
HWY_INLINE void multiply_matrix(const RowBlock& block, const Pass& p, std::int64_t columns) {
  const std::int16_t* inputs = word_row(block, 0);
  if (p.first_k == 0) {
    const std::int64_t surplus = weighted_total(
        inputs, block.depth, [](Pairs /*values*/) QFUSE_INLINE { return hn::Set(kPairs, 128); });
    std::fill_n(p.sums, columns,
                static_cast<std::int32_t>((block.has_row_terms ? *block.row_terms : 0) - surplus));
  }
  for (std::int64_t i = 0; i < columns; i += kUnpackedColumns) {
    multiply_unpacked(inputs + p.first_k, p.matrix.from(0, i), block.weight_flip ^ kSignBit,
                      std::min(p.depth, block.depth - p.first_k), p.sums + i);
  }
}

void multiply_packed(const RowBlock& block, const Pass& of_pass) {
  Pass pass = of_pass;
  if (pass.panels == nullptr) {
    const bool skips_packing = block.rows == 1 && pass.matrix.column_step == 1;
    const std::int64_t done = skips_packing ? pass.columns & -kUnpackedColumns : 0;
    if (done > 0) multiply_matrix(block, pass, done);
    if (done == pass.columns) return;
    pass.columns -= done;
    pass.sums += done;
    auto* panels = reinterpret_cast<std::int8_t*>(pass.prepared);
    if (pass.first_row == 0) {
      pack_quads({pass.matrix.from(0, done), block.weight_flip,
                  std::min(pass.depth, block.depth - pass.first_k), pass.depth, pass.columns},
                 panels);
    }
    pass.panels = panels;
    pass.panel_depth = pass.depth;
  }
  constexpr std::int64_t kStep = kTileRows * kChunk;
  std::int64_t column = 0;
  for (; block.rows == 1 && column + kStep <= pass.columns; column += kStep) {
    multiply_one_row(word_row(block, 0) + pass.first_k, pass.panels + column * pass.panel_depth,
                     pass.panel_depth * kChunk, pass.depth,
                     block.has_row_terms ? *block.row_terms : 0, pass.first_k > 0,
                     pass.sums + column);
  }
  for (; column < pass.columns; column += kChunk)
    multiply_panel<WordMethod::kPacked>(panel_product(block, pass, column));
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(stage_words);
HWY_EXPORT(stage_inner_sums);
HWY_EXPORT(multiply_packed);
HWY_EXPORT(multiply_widened);
HWY_EXPORT(multiply_inner_sums);

std::optional<MicroKernel> widened_kernel(const Problem& p, const Cpu& cpu) {
  return MicroKernel{.tile_rows = 8,
                     .tile_columns = cpu.is_wide() ? 2 * kChunk : kChunk,
                     .load_bytes = cpu.vector_bytes / 2,
                     .cached_weights = cpu.is_wide() ? 8192 : 6144,
                     .splits_depth = true,
                     .staged_bytes = 2 * HWY_NAMESPACE::word_stride(p.depth()),
                     .prepared_bytes = 2,
                     .cycles_per_product = cycles_of(cpu, 2, 2.3) / cpu.vector_bytes,
                     .cycles_per_input = 2.5 / cpu.vector_bytes,
                     .cycles_per_weight = 3. / cpu.vector_bytes,
                     .stage = HWY_DYNAMIC_POINTER(stage_words),
                     .multiply = HWY_DYNAMIC_POINTER(multiply_widened)};
}

std::optional<MicroKernel> inner_sums_kernel(const Problem& p, const Cpu& cpu) {
  MicroKernel micro = widened_kernel(p, cpu).value_or(MicroKernel());
  micro.tile_columns = kChunk;
  micro.cached_weights = 6144;
  // Only with three operands do the additions need no copies.
  micro.cycles_per_product = cycles_of(cpu, 1, cpu.runs_avx2() ? 3.3 : 4) / cpu.vector_bytes;
  micro.cycles_per_input += (2 + 200 / real(p.depth())) / cpu.vector_bytes;
  micro.stage = HWY_DYNAMIC_POINTER(stage_inner_sums);
  micro.multiply = HWY_DYNAMIC_POINTER(multiply_inner_sums);
  return micro;
}

std::optional<MicroKernel> packed_kernel(const Problem& p, const Cpu& cpu) {
  MicroKernel micro = widened_kernel(p, cpu).value_or(MicroKernel());
  const std::int64_t rows = p.rows() / p.matrices();
  const bool is_constant = p.kind != ProductKind::kOneCallMatMul;
  micro.tile_columns = rows == 1 ? 4 * kChunk : kChunk;
  micro.splits_depth = !is_constant && !p.transposed_weights;
  micro.cached_weights = micro.splits_depth ? 16384 : limits::kMaxElements;
  micro.prepared_bytes = is_constant ? 0 : 1;
  // Each tile of rows widens the weights anew.
  const double widening = 3 / real(std::clamp<std::int64_t>(rows, 1, cpu.vector_bytes / 8));
  micro.cycles_per_product = cycles_of(cpu, 2, 2.3 + widening) / cpu.vector_bytes;
  micro.cycles_per_weight = is_constant || (rows == 1 && !p.transposed_weights) ? 0 : 0.12;
  micro.pack = nullptr;
  micro.multiply = HWY_DYNAMIC_POINTER(multiply_packed);
  return micro;
}

}  // namespace

constinit const KernelRow kGemmPacked = gemm_row<packed_kernel>("gemm-packed");
constinit const KernelRow kGemmWidened = gemm_row<widened_kernel>("gemm-widened");
constinit const KernelRow kGemmInnerSums = gemm_row<inner_sums_kernel>("gemm-inner-sums");

}  // namespace qfuse::detail
#endif
