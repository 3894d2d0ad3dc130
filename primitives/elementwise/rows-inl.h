// The parts that elementwise Highway kernels share. Include this after hwy/highway.h.

// Highway's kind of include guard, which lets the file in once for each target.
#if defined(QFUSE_ELEMENTWISE_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_ELEMENTWISE_ROWS_INL_H_
#undef QFUSE_ELEMENTWISE_ROWS_INL_H_
#else
#define QFUSE_ELEMENTWISE_ROWS_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A field of a ChannelBlock, as one row sees it.
template <typename T, bool kPerElement>
class RowField {
 public:
  HWY_INLINE RowField(const T* values, std::int64_t row)
      : values_(values), value_(values[kPerElement ? 0 : row]) {}

  template <typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> at(D d, std::int64_t index) const {
    return kPerElement ? hn::LoadU(d, values_ + index) : hn::Set(d, value_);
  }

 private:
  const T* values_;
  T value_;
};

/// Calls `map.store(d, i, map.compute(d, i))` for vectors that cover `[0, length)` and no more.
template <typename Lane, typename Map>
HWY_INLINE void map_row(const Map map, std::int64_t length) {
  const hn::ScalableTag<Lane> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (HWY_UNLIKELY(length < lanes)) {
    const hn::CappedTag<Lane, 1> one;
    for (std::int64_t i = 0; i < length; ++i) map.store(one, i, map.compute(one, i));
    return;
  }
  // The last vector overlaps the one before, and the output may be the input. So each vector is
  // read before the one before it is written.
  std::int64_t i = 0;
  auto pending = map.compute(d, 0);
  while (i < length - lanes) {
    const std::int64_t next = std::min(i + lanes, length - lanes);
    const auto result = map.compute(d, next);
    map.store(d, i, pending);
    pending = result;
    i = next;
  }
  map.store(d, i, pending);
}

/// Loads bytes as int32 after an exclusive or with `flip`. With 0x80 that reads int8 codes as
/// themselves plus 128, so that one kernel serves both 8-bit types.
template <typename D>
HWY_INLINE auto load_bytes(D /*d*/, const std::uint8_t* bytes, std::int32_t flip) {
  const hn::Rebind<std::int32_t, D> d32;
  const hn::Rebind<std::uint8_t, D> d8;
  return hn::Xor(hn::PromoteTo(d32, hn::LoadU(d8, bytes)), hn::Set(d32, flip));
}

/// Stores the low byte of each 32-bit lane.
template <typename D, typename V>
HWY_INLINE void store_bytes(D /*d*/, V lanes, std::uint8_t* bytes) {
  const hn::Rebind<std::uint8_t, D> d8;
  hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::Rebind<std::uint32_t, D>(), lanes)), d8, bytes);
}

template <typename D>
HWY_INLINE hn::Vec<D> round_half_away(D d, hn::Vec<D> values) {
  using Real = hn::TFromD<D>;
  // A whole half would also carry the number just below a tie over it.
  constexpr Real kNearlyHalf = Real{0.5} - std::numeric_limits<Real>::epsilon() / 4;
  return hn::Trunc(hn::Add(values, hn::CopySign(hn::Set(d, kNearlyHalf), values)));
}

/// Adding this to a small float rounds it to nearest even, and leaves the integer in the low bits.
inline constexpr float kRoundingBias = 12582912.F;

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
