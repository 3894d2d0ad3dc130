#include "primitives/product/micro/chains.h"

#include <algorithm>

#include "lib/cpu/simd.h"
#include "primitives/product/estimate.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/micro/chains.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/byte_tile-inl.h"
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
#include "primitives/product/micro/chain_tile_avx2.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// How a tile gets the weights plus 128.
enum class Unsigned : std::uint8_t {
  kMakes,
  kMakesAndKeeps,  ///< For the tiles below it, in Pass::prepared.
  kReadsKept,
};

/// Leaves the sums of the tiles from `row` to `end_row`, without their outliers.
template <Unsigned kHow, int kRows, int kWidth>
HWY_NOINLINE void multiply_chain_tile(const RowBlock& block, const Pass& p, std::int64_t row,
                                      std::int64_t end_row, std::int64_t column, Lookahead& ahead) {
  const std::int64_t stride = ChainedRows::stride(block.depth);
  const std::int64_t starts_offset = ChainedRows::starts_offset(block.depth);
  const std::int64_t chain_depth = std::int64_t{4} * ChainedRows::of(block).chain;
  // A last, odd quad is paired with zeros.
  const std::int64_t depth = round_up(p.depth, 8);
  const std::int64_t panel_bytes = p.depth * kChunk;
  const std::int64_t sum_stride = p.sum_stride;
  const std::int32_t* const column_terms = p.column_terms + column;
  auto* const all_kept = reinterpret_cast<std::int8_t*>(p.prepared) + column * p.depth;
  const std::int8_t* const panels =
      kHow == Unsigned::kReadsKept ? all_kept : p.panels + column * p.depth;
  const std::byte* first_values = ChainedRows::row(block, p.first_row + row);
  std::int32_t* sums = p.sums + row * sum_stride + column;
  for (; row < end_row; row += kRows, first_values += kRows * stride, sums += kRows * sum_stride) {
    ahead.start_tile();
    const auto for_each_total = [&](const auto& visit) QFUSE_INLINE {
      std::int32_t* line = sums;
      unrolled<kRows>([&](int r) QFUSE_INLINE {
        line = opaque(line);
        unrolled<kWidth>([&](int v) QFUSE_INLINE { visit(r, v, line + v * kLanes); });
        line += sum_stride;
      });
    };
    for_each_total([&](int /*row*/, int v, std::int32_t* total) QFUSE_INLINE {
      hn::Store(hn::Load(kSums, column_terms + v * kLanes), kSums, total);
    });
    const std::byte* values = opaque(first_values);
    const std::byte* starts = values + starts_offset;
    const std::byte* const end = values + depth;
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
    if constexpr (kWidth == kVectors) {
      constexpr bool kKeeps = kHow == Unsigned::kMakesAndKeeps;
      const std::int8_t* reached = add_chains_avx2<kKeeps, kRows>(
          {values, end, starts, stride, chain_depth, panels, kKeeps ? all_kept : ahead.next,
           kKeeps ? 8 * kChunk : 2 * kWidth * ahead.bytes_per_vector, sums, sum_stride});
      if (!kKeeps) ahead.next = reached;
      continue;
    }
#endif
    const std::int8_t* weights = panels;
    std::int8_t* kept = all_kept;
    do {
      Tile<kRows, kWidth> tile;
      tile.for_each([&](int r, int /*vector*/, Accumulator& sum) QFUSE_INLINE {
        sum.first = hn::BitCast(kSums, broadcast_pair(starts + r * stride));
      });
      starts = opaque(starts + 4);
      const std::byte* const chain_end = values + std::min(chain_depth, end - values);
      do {
        Pairs operands[kWidth];
        unrolled<kWidth>([&](int v) QFUSE_INLINE {
          const std::int64_t at = v / kVectors * panel_bytes + v % kVectors * 4 * kLanes;
          operands[v] = load_quads(weights + at);
          if constexpr (kHow != Unsigned::kReadsKept)
            operands[v] = hn::Xor(operands[v], hn::BitCast(kPairs, hn::Set(kBytes, 0x80)));
          if constexpr (kHow == Unsigned::kMakesAndKeeps)
            hn::Store(operands[v], kPairs, reinterpret_cast<std::int16_t*>(kept + at));
        });
        tile.for_each([&](int r, int v, Accumulator& sum) QFUSE_INLINE {
          sum.add_to_halves(operands[v], broadcast_pair(values + r * stride));
        });
        if constexpr (kHow == Unsigned::kReadsKept) ahead.step<kWidth>();
        weights += 4 * kChunk;
        kept += 4 * kChunk;
      } while ((values += 4) != chain_end);
      for_each_total([&](int r, int v, std::int32_t* total) QFUSE_INLINE {
        Accumulator wide;
        wide.start_with_products(hn::BitCast(kPairs, tile.sums[r * kWidth + v].first),
                                 hn::Set(kPairs, 1));
        hn::Store(hn::Add(wide.total(), hn::Load(kSums, total)), kSums, total);
      });
    } while (values != end);
  }
}

/// For `kPanels` panels from `column` on.
template <int kPanels>
HWY_NOINLINE void add_outliers_at(const RowBlock& block, const Pass& p, std::int64_t column) {
  const Outlier* const all = ChainedRows::outliers(block);
  const Outlier* const end = all + ChainedRows::outliers_up_to(block, p.first_row + p.rows);
  const std::int8_t* const panels = p.panels + column * p.depth;
  const std::int64_t panel_bytes = p.depth * kChunk;
  const std::int64_t stride = p.sum_stride;
  const std::int64_t start = column - p.first_row * stride;
  std::int32_t* const all_sums = p.sums;
#pragma GCC unroll 2
  for (const Outlier* outlier = all + ChainedRows::outliers_up_to(block, p.first_row);
       outlier != end; ++outlier) {
    const Pairs selector = broadcast_pair(&outlier->selector);
    const Pairs value = broadcast_pair(&outlier->value);
    // An address with an index would split each of these instructions in two on Intel's cores.
    std::int32_t* const sums = opaque(all_sums + (start + outlier->row * stride));
    unrolled<kPanels>([&](int panel) QFUSE_INLINE {
      const std::int8_t* const quads = opaque(panels + panel * panel_bytes + outlier->offset);
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        std::int32_t* const at = sums + panel * kChunk + v * kLanes;
        Accumulator product;
        product.start_with_products(multiply_bytes(selector, load_quads(quads + 4 * v * kLanes)),
                                    value);
        hn::Store(hn::Add(product.total(), hn::Load(kSums, at)), kSums, at);
      });
    });
  }
}

HWY_INLINE void add_outliers(const RowBlock& block, const Pass& p) {
  std::int64_t column = 0;
  for (; column + kChunk < p.columns; column += 2 * kChunk) add_outliers_at<2>(block, p, column);
  if (column < p.columns) add_outliers_at<1>(block, p, column);
}

void multiply_chains([[maybe_unused]] const RowBlock& block, [[maybe_unused]] const Pass& p) {
  if constexpr (kMayHaveDots) {
    if (ChainedRows::of(block).chain == 1) {
      RowBlock staged = block;
      staged.codes = reinterpret_cast<const std::uint8_t*>(ChainedRows::row(block, 0));
      staged.stride = ChainedRows::stride(block.depth);
      multiply_pairs(staged, p);
      return add_outliers(block, p);
    }
    constexpr int kTallest = 6;
    if (p.first_row == 0) set_column_terms(p, ChainedRows::of(block).centre - block.zero_point);
    Lookahead ahead(block, p, kTallest);
    std::int64_t column = 0;
    // Several panels give the CPU several streams to fetch ahead in.
    for (; block.rows == 1 && column + 4 * kChunk <= p.columns; column += 4 * kChunk)
      multiply_chain_tile<Unsigned::kMakes, 1, 4 * kVectors>(block, p, 0, 1, column, ahead);
    const auto take = [&]<int kWidth>() QFUSE_INLINE {
      for (; column + kWidth * kLanes <= round_up(p.columns, kChunk); column += kWidth * kLanes) {
        for_each_height<kTallest>(p.rows,
                                  [&]<int kRows>(std::int64_t row, std::int64_t end) QFUSE_INLINE {
                                    if (p.first_row + row == 0) {
                                      multiply_chain_tile<Unsigned::kMakesAndKeeps, kRows, kWidth>(
                                          block, p, 0, kRows, column, ahead);
                                      row = kRows;
                                    }
                                    if (row == end) return;
                                    multiply_chain_tile<Unsigned::kReadsKept, kRows, kWidth>(
                                        block, p, row, end, column, ahead);
                                  });
      }
    };
    if constexpr (kIsWide) take.template operator()<4>();
    take.template operator()<kVectors>();
    add_outliers(block, p);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(multiply_chains);

std::optional<MicroKernel> chain_kernel(const Problem& p, const Cpu& cpu) {
  // There is no time to study weights that come with the call.
  if (p.kind == ProductKind::kOneCallMatMul) return std::nullopt;
  const std::int64_t rows = p.rows() / p.matrices();
  // Each chain is widened once. One of 8 quads is usual, and every sum has at least one.
  const double per_quad = 1 + 1.2 / std::min(8., real(p.depth()) / 4);
  const bool has_avx2 = cpu.is_x86 && cpu.vector_bytes >= 32;
  return MicroKernel{
      .tile_rows = 6,
      .tile_columns = rows == 1 || cpu.is_wide() ? 4 * kChunk : kChunk,
      .load_bytes = 32,
      .cached_weights = 12288,
      .staged_bytes = ChainedRows::bytes_per_row(p.depth()),
      .prepared_bytes = 1,
      // Without AVX2 it declines everything, and so counts as slower than its rivals.
      .cycles_per_product = (has_avx2 ? cycles_of(cpu, per_quad, per_quad) : 3) / cpu.vector_bytes,
      .cycles_per_input = 0.35 + 14 / real(p.depth()),
      .cycles_per_weight = cycles_of(cpu, 0, 1) / cpu.vector_bytes,
      .stage = has_avx2 ? stage_chains : [](RowBlock& /*block*/) { return false; },
      .may_decline = true,
      .multiply = HWY_DYNAMIC_POINTER(multiply_chains)};
}

}  // namespace qfuse::detail
#endif
