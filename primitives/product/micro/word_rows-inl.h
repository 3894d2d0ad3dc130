// Stages a block's rows as 16-bit values without their zero point, for each Highway target.

#if defined(QFUSE_WORD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_WORD_ROWS_INL_H
#undef QFUSE_WORD_ROWS_INL_H
#else
#define QFUSE_WORD_ROWS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/micro/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// In values. A row is followed by zeros up to a whole vector.
constexpr std::int64_t word_stride(std::int64_t depth) { return round_up(depth, 2 * kChunk) | 32; }

HWY_INLINE const std::int16_t* word_row(const RowBlock& block, std::int64_t row) {
  return reinterpret_cast<const std::int16_t*>(block.staged) + row * word_stride(block.depth);
}

/// `kForQuads` puts each four values in the order 0, 2, 1, 3, so that one pair meets the even bytes
/// of a quad of weights, and the next the odd ones.
template <bool kForQuads>
HWY_INLINE void widen_rows(const RowBlock& of_block) {
  constexpr std::int64_t kStep = 2 * kLanes;
  alignas(16) static constexpr std::uint8_t kOrder[] = {0, 2,  1, 3,  4,  6,  5,  7,
                                                        8, 10, 9, 11, 12, 14, 13, 15};
  const RowBlock block = of_block;
  const hn::Rebind<std::uint8_t, PairTag> bytes;
  const auto order = hn::LoadDup128(bytes, kOrder);
  const auto flip = hn::Set(bytes, block.flip);
  const std::int64_t last = (block.depth - 1) / kStep * kStep;
  const auto present = hn::FirstN(bytes, block.depth - last);
  auto* out = reinterpret_cast<std::int16_t*>(block.staged);
  for (std::int64_t row = 0; row < block.rows; ++row, out += word_stride(block.depth)) {
    const std::uint8_t* codes = block.codes + row * block.stride;
    const std::int32_t zero_point = block.zero_point_of(row);
    const auto load = [&](std::int64_t k)
                          QFUSE_INLINE { return hn::Xor(hn::LoadU(bytes, codes + k), flip); };
    const auto put = [&](std::int64_t k, auto part) QFUSE_INLINE {
      if constexpr (kForQuads) part = hn::TableLookupBytes(part, order);
      hn::Store(hn::Sub(hn::PromoteTo(kPairs, part),
                        hn::Set(kPairs, static_cast<std::int16_t>(zero_point))),
                kPairs, out + k);
    };
    for (std::int64_t k = 0; k < last; k += kStep) put(k, load(k));
    put(last,
        hn::IfThenElse(present, load(last), hn::Set(bytes, static_cast<std::uint8_t>(zero_point))));
  }
}

/// Adds up `values[k] * factor(values)[k]` over a staged row.
template <typename Factor>
HWY_INLINE std::int32_t weighted_total(const std::int16_t* row, std::int64_t depth,
                                       const Factor& factor) {
  Accumulator total;
  for (std::int64_t k = 0; k < depth; k += 2 * kLanes) {
    const Pairs values = hn::Load(kPairs, row + k);
    total.add_products(values, factor(values));
  }
  return hn::GetLane(hn::SumOfLanes(kSums, total.total()));
}

/// Takes each row's weighted_total() off its row term. The terms wrap around in 32 bits.
template <typename Factor>
HWY_INLINE void subtract_from_row_terms(RowBlock& block, const Factor& factor) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::int64_t before = block.has_row_terms ? block.row_terms[row] : 0;
    block.row_terms[row] = static_cast<std::int32_t>(
        before - weighted_total(word_row(block, row), block.depth, factor));
  }
  block.has_row_terms = true;
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
