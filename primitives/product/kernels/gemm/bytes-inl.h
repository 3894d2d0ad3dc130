// The inner loop of our matrix kernel for weights whose pairs cannot saturate, for each Highway
// target. It multiplies uint8 by int8 as oneDNN does, with a quarter fewer instructions than
// 16-bit operands take.

#if defined(QFUSE_GEMM_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_BYTES_INL_H
#undef QFUSE_GEMM_BYTES_INL_H
#else
#define QFUSE_GEMM_BYTES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/kernels/chunk-inl.h"
#include "primitives/product/kernels/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Adds the four products of unsigned `codes` and signed `weights` in each 32-bit lane.
HWY_INLINE void add_byte_products(Pairs codes, Pairs weights, Accumulator& sum) {
#if HWY_TARGET == HWY_AVX3
  sum.add_products(Pairs{_mm512_maddubs_epi16(codes.raw, weights.raw)}, hn::Set(kPairs, 1));
#elif HWY_TARGET == HWY_AVX2
  sum.add_products(Pairs{_mm256_maddubs_epi16(codes.raw, weights.raw)}, hn::Set(kPairs, 1));
#elif HWY_TARGET == HWY_SSE4
  sum.add_products(Pairs{_mm_maddubs_epi16(codes.raw, weights.raw)}, hn::Set(kPairs, 1));
#else
  const Pairs low_byte = hn::Set(kPairs, 0xFF);
  sum.add_products(hn::And(codes, low_byte), hn::ShiftRight<8>(hn::ShiftLeft<8>(weights)));
  sum.add_products(hn::And(hn::ShiftRight<8>(codes), low_byte), hn::ShiftRight<8>(weights));
#endif
}

/// Joins the packed panel's pairs into fours, and sums the zero point's share of each column.
HWY_NOINLINE inline void regroup_panel(const PanelProduct& product, std::int32_t zero_point) {
  const PanelProduct p = product;
  const hn::Rebind<std::uint16_t, SumTag> narrow;
  const Pairs zero_codes = hn::Set(kPairs, static_cast<std::int16_t>(zero_point * 0x101));
  Tile<1> terms;
  for (std::int64_t k = 0; k < p.depth; k += 4) {
    terms.for_each([&](int /*row*/, int v, Accumulator& term) QFUSE_INLINE {
      const auto load = [&](std::int64_t at) QFUSE_INLINE {
        const auto* pairs = reinterpret_cast<const std::uint16_t*>(p.packed + at * p.width);
        return hn::PromoteTo(kSums, hn::LoadU(narrow, pairs + v * kLanes));
      };
      const Pairs fours = hn::BitCast(kPairs, hn::Or(load(k), hn::ShiftLeft<16>(load(k + 2))));
      hn::Store(fours, kPairs, p.widened + k * kChunk / 2 + 2 * v * kLanes);
      add_byte_products(zero_codes, fours, term);
    });
  }
  terms.for_each([&](int /*row*/, int v, const Accumulator& term)
                     QFUSE_INLINE { hn::Store(term.total(), kSums, p.column_terms + v * kLanes); });
}

template <int kWidth>
HWY_NOINLINE void multiply_byte_rows(const PanelProduct& product, const std::uint8_t* codes) {
  const PanelProduct p = product;
  for_each_tile(0, p.rows, [&]<int kRows>(std::int64_t first_row) QFUSE_INLINE {
    Tile<kRows, kWidth> tile;
    const std::uint8_t* four = codes + first_row * p.input_stride;
    const std::uint8_t* const end = four + p.depth;
    const std::int16_t* weights = p.widened;
    do {
      tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
        add_byte_products(broadcast_pair(four + row * p.input_stride),
                          hn::Load(kPairs, weights + 2 * v * kLanes), sum);
      });
      four += 4;
      weights += 2 * kChunk;
    } while (four != end);
    store_tile<true>(p, first_row, tile);
  });
}

/// `codes` takes the place of the product's 16-bit inputs.
HWY_INLINE void multiply_bytes(const PanelProduct& product, const std::uint8_t* codes) {
  if (product.width <= kChunk / 2) return multiply_byte_rows<(kVectors + 1) / 2>(product, codes);
  multiply_byte_rows<kVectors>(product, codes);
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
