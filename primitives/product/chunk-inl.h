// A chunk of 16 channels in vectors, for each Highway target.

#if defined(QFUSE_CHUNK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_CHUNK_INL_H
#undef QFUSE_CHUNK_INL_H
#else
#define QFUSE_CHUNK_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/epilogue.h"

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
class Accumulator {
 public:
  HWY_INLINE void clear() {
    first_ = hn::Zero(kSums);
    second_ = hn::Zero(kSums);
  }

  HWY_INLINE void add_products(Pairs a, Pairs b) {
#if HWY_TARGET == HWY_AVX2
    // Given the plain addition, GCC copies every sum to another register in every iteration.
    asm("vpaddd %0, %1, %0" : "+x"(first_.raw) : "x"(_mm256_madd_epi16(a.raw, b.raw)));
#else
    first_ = hn::ReorderWidenMulAccumulate(kSums, a, b, first_, second_);
#endif
  }

  [[nodiscard]] HWY_INLINE Sums total() const {
    return hn::RearrangeToOddPlusEven(first_, second_);
  }

 private:
  Sums first_;
  Sums second_;
};

/// Sums for `kRows` rows of one chunk.
template <int kRows>
struct Tile {
  HWY_INLINE Tile() {
    QFUSE_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors].clear();
  }

  Accumulator sums[kRows][kVectors];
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
