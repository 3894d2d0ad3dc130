// The inner loops of our matrix kernel, for each Highway target.
//
// Inputs and weights are 16-bit, so that no sum saturates. That costs two multiply-adds for every
// four products of a column, and the multipliers are then the bottleneck. Winograd's identity for
// inner products (1968) trades one of the two for two additions, which any vector unit can do:
//
//   a0*b0 + a2*b2 = (a0 + b2) * (a2 + b0) - a0*a2 - b0*b2
//
// The last two terms depend on the row alone and on the column alone, so they are summed once.
// Totals wrap around in 32 bits on the way and still end exact.

#if defined(QFUSE_GEMM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_TILE_INL_H
#undef QFUSE_GEMM_TILE_INL_H
#else
#define QFUSE_GEMM_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "primitives/product/chunk-inl.h"
#include "primitives/product/gemm_blocking.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

using Method = GemmBlocking::Method;

/// Some rows times one panel of 16 columns, over a stretch of the depth.
struct PanelProduct {
  const std::int16_t* inputs;
  std::int64_t input_stride;
  std::int64_t rows;
  std::int64_t depth;
  /// For Method::kPacked, a packed panel and its width. Otherwise a widened one.
  const std::int8_t* packed;
  std::int64_t width;
  const std::int16_t* widened;
  /// Subtracted from the sums. With null row terms, the products are added to what is there.
  const std::int32_t* row_terms;
  const std::int32_t* column_terms;
  std::int32_t* sums;
  std::int64_t sum_stride;
};

HWY_INLINE Pairs broadcast_pair(const std::int16_t* pair) {
  std::int32_t bits = 0;
  std::memcpy(&bits, pair, sizeof(bits));
  return hn::BitCast(kPairs, hn::Set(kSums, bits));
}

/// Adds the four products of each row and column that start at `k`.
template <Method kMethod, int kRows>
HWY_INLINE void add_step(const std::int16_t* inputs, std::int64_t input_stride,
                         const std::int8_t* packed, std::int64_t width, const std::int16_t* widened,
                         Tile<kRows>& tile) {
  Pairs weights[2][kVectors];
  QFUSE_UNROLL
  for (int i = 0; i < 2 * kVectors; ++i) {
    const int half = i / kVectors;
    const int v = i % kVectors;
    weights[half][v] = kMethod == Method::kPacked
                           ? load_weight_pairs(packed + 2 * (half * width + v * kLanes))
                           : hn::Load(kPairs, widened + 2 * i * kLanes);
  }
  QFUSE_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Pairs first = broadcast_pair(inputs + row * input_stride);
    const Pairs second = broadcast_pair(inputs + row * input_stride + 2);
    QFUSE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Accumulator& sum = tile.sums[row][v];
      if constexpr (kMethod == Method::kInnerSums) {
        sum.add_products(hn::Add(first, weights[1][v]), hn::Add(second, weights[0][v]));
      } else {
        sum.add_products(first, weights[0][v]);
        sum.add_products(second, weights[1][v]);
      }
    }
  }
}

template <Method kMethod, int kRows>
HWY_INLINE void multiply_tile(const PanelProduct& p, std::int64_t first_row) {
  Tile<kRows> tile;
  const std::int16_t* inputs = p.inputs + first_row * p.input_stride;
  const std::int16_t* const end = inputs + p.depth;
  const std::int8_t* packed = p.packed;
  const std::int16_t* widened = p.widened;
#pragma GCC unroll 2
  do {
    add_step<kMethod>(inputs, p.input_stride, packed, p.width, widened, tile);
    inputs += 4;
    if constexpr (kMethod == Method::kPacked) {
      packed += 4 * p.width;
    } else {
      widened += 4 * kChunk;
    }
  } while (inputs != end);

  QFUSE_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const std::int64_t row = first_row + i / kVectors;
    const int lane = i % kVectors * kLanes;
    std::int32_t* out = p.sums + row * p.sum_stride + lane;
    Sums sum = tile.sums[i / kVectors][i % kVectors].total();
    if constexpr (kMethod == Method::kInnerSums) {
      sum = hn::Sub(sum, hn::Load(kSums, p.column_terms + lane));
    }
    sum = p.row_terms != nullptr ? hn::Sub(sum, hn::Set(kSums, p.row_terms[row]))
                                 : hn::Add(sum, hn::Load(kSums, out));
    hn::Store(sum, kSums, out);
  }
}

template <Method kMethod>
HWY_NOINLINE void multiply_panel(const PanelProduct& product) {
  const PanelProduct p = product;
  for_each_tile(0, p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    multiply_tile<kMethod, kRows>(p, row);
  });
}

/// Widens `depth` weights of each column of a packed panel, and sums the columns' own terms.
HWY_INLINE void widen_panel(const std::int8_t* packed, std::int64_t width, std::int64_t depth,
                            std::int16_t* widened, std::int32_t* column_terms) {
  Tile<1> terms;
  for (std::int64_t k = 0; k < depth; k += 4, packed += 4 * width, widened += 4 * kChunk) {
    QFUSE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Pairs first = load_weight_pairs(packed + 2 * v * kLanes);
      const Pairs second = load_weight_pairs(packed + 2 * (width + v * kLanes));
      hn::Store(first, kPairs, widened + 2 * v * kLanes);
      hn::Store(second, kPairs, widened + 2 * (kChunk + v * kLanes));
      terms.sums[0][v].add_products(first, second);
    }
  }
  QFUSE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    hn::Store(terms.sums[0][v].total(), kSums, column_terms + v * kLanes);
  }
}

/// What a row's sums have too much: its own terms of the identity, and its share of the weights'
/// zero point. The row must be followed by zeros up to a whole vector.
HWY_INLINE std::int32_t row_term(const std::int16_t* row, std::int64_t depth, bool inner_sums,
                                 std::int32_t weight_zero_point) {
  const hn::Repartition<std::uint64_t, SumTag> quads;
  const Pairs zero_point = hn::Set(kPairs, static_cast<std::int16_t>(weight_zero_point));
  Accumulator term;
  term.clear();
  for (std::int64_t k = 0; k < depth; k += 2 * kLanes) {
    const Pairs values = hn::Load(kPairs, row + k);
    const Pairs partners = hn::BitCast(kPairs, hn::ShiftRight<32>(hn::BitCast(quads, values)));
    term.add_products(values, inner_sums ? hn::Add(partners, zero_point) : zero_point);
  }
  return hn::GetLane(hn::SumOfLanes(kSums, term.total()));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
