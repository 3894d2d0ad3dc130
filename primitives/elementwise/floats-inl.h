// Walks over rows of float32, for each Highway target.

#if defined(QFUSE_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_FLOATS_INL_H
#undef QFUSE_FLOATS_INL_H
#else
#define QFUSE_FLOATS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/epilogue/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// A vector's place in a row. Only the last may have fewer floats than lanes.
template <bool kWhole>
struct RowPart {
  [[nodiscard]] HWY_INLINE Floats load(const float* row) const {
    return kWhole ? hn::LoadU(kFloats, row + index) : hn::LoadN(kFloats, row + index, count);
  }
  HWY_INLINE void store(Floats values, float* row) const {
    kWhole ? hn::StoreU(values, kFloats, row + index)
           : hn::StoreN(values, kFloats, row + index, count);
  }
  /// `values` with `filler` in the lanes beyond the row.
  [[nodiscard]] HWY_INLINE Floats filled(Floats values, Floats filler) const {
    return kWhole ? values : hn::IfThenElse(hn::FirstN(kFloats, count), values, filler);
  }

  std::int64_t index;
  std::int64_t count = kLanes;
};

template <typename Visit>
HWY_INLINE void for_each_part(std::int64_t length, const Visit& visit) {
  std::int64_t index = 0;
  for (; index + kLanes <= length; index += kLanes) visit(RowPart<true>{index});
  if (index < length) visit(RowPart<false>{index, length - index});
}

/// Adds the upper half to the lower one, until one lane is left.
template <typename D>
HWY_INLINE float fold_lanes(D d, hn::Vec<D> values) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(values);
  } else {
    const hn::Half<D> half;
    (void)d;
    return fold_lanes(half, hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values)));
  }
}

/// The sum of `term(x)` over a row. It has the same bits on each target, since each keeps 16
/// partial sums and joins them in one order. Long rows carry on in float64.
template <typename Term>
HWY_INLINE double sum_of_row(const float* row, std::int64_t length, const Term& term) {
  constexpr std::int64_t kStretch = 1024;
  double total = 0;
  for (std::int64_t index = 0; index < length;) {
    const std::int64_t end = std::min(length, index + kStretch);
    Floats sums[kVectors];
    unrolled<kVectors>([&](int v) QFUSE_INLINE { sums[v] = splat(0); });
    for (; index + kChunk <= end; index += kChunk) {
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        sums[v] = hn::Add(sums[v], term(hn::LoadU(kFloats, row + index + v * kLanes)));
      });
    }
    unrolled<kVectors>([&](int v) QFUSE_INLINE {
      if (index == end) return;
      const RowPart<false> part{index, std::min<std::int64_t>(end - index, kLanes)};
      sums[v] = hn::Add(sums[v], part.filled(term(part.load(row)), splat(0)));
      index += part.count;
    });
    if constexpr (kVectors == 4) {
      total += fold_lanes(kFloats, hn::Add(hn::Add(sums[0], sums[2]), hn::Add(sums[1], sums[3])));
    } else {
      total += fold_lanes(kFloats, kVectors == 2 ? hn::Add(sums[0], sums[kVectors - 1]) : sums[0]);
    }
  }
  return total;
}

HWY_INLINE double sum_of_row(const float* row, std::int64_t length) {
  return sum_of_row(row, length, [](Floats x) QFUSE_INLINE { return x; });
}

/// NaN stays NaN, which Highway's Clamp leaves to the target.
HWY_INLINE Floats clip_floats(Floats x, Floats low, Floats high) {
  x = hn::IfThenElse(hn::Lt(x, low), low, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
