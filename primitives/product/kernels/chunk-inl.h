// A chunk of 16 channels in vectors, for each Highway target.

#if defined(QFUSE_CHUNK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_CHUNK_INL_H
#undef QFUSE_CHUNK_INL_H
#else
#define QFUSE_CHUNK_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "primitives/product/epilogue/epilogue.h"

/// For lambdas that hold vectors, and for loops over arrays of vectors: the arrays stay in
/// registers only if the lambdas are inlined and the loops are gone.
#define QFUSE_INLINE HWY_ATTR __attribute__((always_inline))
#define QFUSE_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// One 32-bit sum per channel, and in the same room a pair of 16-bit values per channel.
using SumTag = hn::CappedTag<std::int32_t, kChunk>;
using PairTag = hn::Repartition<std::int16_t, SumTag>;
using Sums = hn::Vec<SumTag>;
using Pairs = hn::Vec<PairTag>;
constexpr SumTag kSums;
constexpr PairTag kPairs;

constexpr int kLanes = static_cast<int>(hn::MaxLanes(kSums));
constexpr int kVectors = kChunk / kLanes;
/// A tile has eight vectors of sums, which leaves half of x86's registers for operands.
constexpr int kTileRows = 8 / kVectors;

/// Sums of products of 16-bit pairs. Unlike the 8-bit multiply-add, this one cannot saturate.
struct Accumulator {
  HWY_INLINE Accumulator() : first(hn::Zero(kSums)), second(hn::Zero(kSums)) {}

  HWY_INLINE void add_products(Pairs a, Pairs b) {
#if HWY_TARGET == HWY_AVX2
    // Given the plain addition, GCC copies every sum to another register in every iteration.
    asm("vpaddd %1, %0, %0" : "+x"(first.raw) : "x"(_mm256_madd_epi16(a.raw, b.raw)));
#else
    first = hn::ReorderWidenMulAccumulate(kSums, a, b, first, second);
#endif
  }

  /// The same for an accumulator that is still zero, which saves the addition.
  HWY_INLINE void start_with_products(Pairs a, Pairs b) {
    first = hn::ReorderWidenMulAccumulate(kSums, a, b, hn::Zero(kSums), second);
  }

  [[nodiscard]] HWY_INLINE Sums total() const { return hn::RearrangeToOddPlusEven(first, second); }

  Sums first;
  Sums second;  // Some targets keep the two products of a pair apart until the end.
};

/// Sums for `kRows` rows of the first `kWidth` vectors of a chunk.
template <int kRows, int kWidth = kVectors>
struct Tile {
  // Written out, since an implicit constructor would be compiled for the baseline target.
  HWY_INLINE Tile() {}

  /// Calls `visit(row, vector, accumulator)` for each.
  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) QFUSE_INLINE {
      (visit(kIndex / kWidth, kIndex % kWidth, sums[kIndex]), ...);
    }(std::make_integer_sequence<int, kRows * kWidth>());
  }

  Accumulator sums[kRows * kWidth];
};

/// Calls `work.template operator()<kRows>(first)` on whole tiles, then on one smaller tile.
template <int kRows = kTileRows, typename Work>
HWY_INLINE void for_each_tile(std::int64_t first, std::int64_t end, const Work& work) {
  if constexpr (kRows == kTileRows) {
    for (; first + kRows <= end; first += kRows) work.template operator()<kRows>(first);
  } else if (first + kRows == end) {
    return work.template operator()<kRows>(first);
  }
  if constexpr (kRows > 1) for_each_tile<kRows - 1>(first, end, work);
}

HWY_INLINE Pairs load_weight_pairs(const std::int8_t* packed) {
  return hn::PromoteTo(kPairs, hn::LoadU(hn::Rebind<std::int8_t, PairTag>(), packed));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
