// For kernels that have the depth across the lanes, for each Highway target.

#if defined(QFUSE_TOTALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_TOTALS_INL_H
#undef QFUSE_TOTALS_INL_H
#else
#define QFUSE_TOTALS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr hn::Full128<std::int32_t> kFour;
using Four = hn::Vec<hn::Full128<std::int32_t>>;

template <typename D>
HWY_INLINE Four add_blocks(D d, hn::Vec<D> sums) {
  if constexpr (hn::MaxLanes(d) == 4) {
    return sums;
  } else {
    const hn::Half<D> half;
    return add_blocks(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
}

/// The totals of four accumulators' lanes.
HWY_INLINE Four add_lanes(const Accumulator* four) {
  const auto fold = [](auto d, Sums a, Sums b) QFUSE_INLINE {
    const auto first = hn::BitCast(d, a);
    const auto second = hn::BitCast(d, b);
    return hn::Add(hn::BitCast(kSums, hn::InterleaveLower(d, first, second)),
                   hn::BitCast(kSums, hn::InterleaveUpper(d, first, second)));
  };
  return add_blocks(kSums, fold(hn::Repartition<std::int64_t, SumTag>(),
                                fold(kSums, four[0].total(), four[1].total()),
                                fold(kSums, four[2].total(), four[3].total())));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
