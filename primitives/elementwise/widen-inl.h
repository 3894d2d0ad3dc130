// Takes a vector of bytes to float32 and back in few steps. Include this after rows-inl.h.
//
// Widening works within blocks of 16 bytes, which is cheap everywhere but mixes up the lanes of
// wider vectors. Narrowing undoes that, so the steps in between must treat all lanes alike.

// Highway's kind of include guard, which lets the file in once for each target.
#if defined(QFUSE_ELEMENTWISE_WIDEN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_ELEMENTWISE_WIDEN_INL_H_
#undef QFUSE_ELEMENTWISE_WIDEN_INL_H_
#else
#define QFUSE_ELEMENTWISE_WIDEN_INL_H_
#endif

#include <array>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// A widened float is this plus the 16-bit number that it came from.
inline constexpr float kWideningBias = 8388608.F;

/// The lower half (0) or the upper one (1) of each block of bytes, as 16-bit numbers.
template <int kHalf, typename D>
HWY_INLINE auto widen_to_words(D d, hn::Vec<D> bytes) {
  return hn::BitCast(hn::Repartition<std::uint16_t, D>(),
                     kHalf == 0 ? hn::InterleaveLower(d, bytes, hn::Zero(d))
                                : hn::InterleaveUpper(d, bytes, hn::Zero(d)));
}

/// The same from unsigned 16-bit numbers to floats, which have kWideningBias added.
template <int kHalf, typename V>
HWY_INLINE auto widen_to_reals(V words) {
  const hn::DFromV<V> d;
  const auto exponent = hn::Set(d, 0x4B00);
  return hn::BitCast(hn::Repartition<float, decltype(d)>(),
                     kHalf == 0 ? hn::InterleaveLower(d, words, exponent)
                                : hn::InterleaveUpper(d, words, exponent));
}

// Highway's own forms of these two reorder the blocks and mend overflow, which doubles their cost.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128

/// Rounds floats below 2^31 to nearest even, and saturates them to int16.
template <typename V>
HWY_INLINE auto round_to_words(V lower, V upper) {
  using Words = hn::Vec<hn::Repartition<std::int16_t, hn::DFromV<V>>>;
  if constexpr (sizeof(V) == 16) {
    return Words{_mm_packs_epi32(_mm_cvtps_epi32(lower.raw), _mm_cvtps_epi32(upper.raw))};
  } else if constexpr (sizeof(V) == 32) {
    return Words{_mm256_packs_epi32(_mm256_cvtps_epi32(lower.raw), _mm256_cvtps_epi32(upper.raw))};
  } else {
    // GCC 12 warns of an unset value in the form without a mask.
    return Words{_mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, lower.raw),
                                    _mm512_maskz_cvtps_epi32(0xFFFF, upper.raw))};
  }
}

/// Saturates int16 to uint8.
template <typename V>
HWY_INLINE auto narrow_to_bytes(V lower, V upper) {
  using Narrowed = hn::Vec<hn::Repartition<std::uint8_t, hn::DFromV<V>>>;
  if constexpr (sizeof(V) == 16) {
    return Narrowed{_mm_packus_epi16(lower.raw, upper.raw)};
  } else if constexpr (sizeof(V) == 32) {
    return Narrowed{_mm256_packus_epi16(lower.raw, upper.raw)};
  } else {
    return Narrowed{_mm512_packus_epi16(lower.raw, upper.raw)};
  }
}

#else

template <typename Narrow, typename V>
HWY_INLINE auto demote_both(V lower, V upper) {
  static_assert(sizeof(V) == 16, "a vector must be a single block");
  const hn::Rebind<Narrow, hn::DFromV<V>> half;
  return hn::Combine(hn::Repartition<Narrow, hn::DFromV<V>>(), hn::DemoteTo(half, upper),
                     hn::DemoteTo(half, lower));
}

template <typename V>
HWY_INLINE auto round_to_words(V lower, V upper) {
  return demote_both<std::int16_t>(hn::NearestInt(lower), hn::NearestInt(upper));
}

template <typename V>
HWY_INLINE auto narrow_to_bytes(V lower, V upper) {
  return demote_both<std::uint8_t>(lower, upper);
}

#endif

/// `steps - low` saturated to uint8, for two halves in int16.
template <typename V>
HWY_INLINE auto bytes_above(V lower, V upper, std::int16_t low) {
  const auto lows = hn::Set(hn::DFromV<V>(), low);
  return narrow_to_bytes(hn::SaturatedSub(lower, lows), hn::SaturatedSub(upper, lows));
}

/// Loads `count` elements, which are fewer than a vector has. The other lanes are 0.
template <typename D>
HWY_INLINE hn::Vec<D> load_few(D d, const hn::TFromD<D>* from, std::int64_t count) {
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> padded{};
  std::memcpy(padded.data(), from, count * sizeof(*from));
  return hn::LoadU(d, padded.data());
}

/// Loads a vector, or as much of one as comes before `end`.
template <typename D>
HWY_INLINE hn::Vec<D> load_before(D d, const hn::TFromD<D>* from, const hn::TFromD<D>* end) {
  const bool fits = end - from >= static_cast<std::int64_t>(hn::Lanes(d));
  return HWY_LIKELY(fits) ? hn::LoadU(d, from) : load_few(d, from, end - from);
}

/// Stores the first `count` lanes.
template <typename D>
HWY_INLINE void store_few(hn::Vec<D> values, D d, hn::TFromD<D>* to, std::int64_t count) {
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> padded;
  hn::StoreU(values, d, padded.data());
  std::memcpy(to, padded.data(), count * sizeof(*to));
}

/// Writes `map(vector of each input...)` to `length` bytes. The output may be an input.
template <typename Map, typename... Inputs>
HWY_INLINE void map_bytes(const Map map, std::int64_t length, std::uint8_t* output,
                          const Inputs*... inputs) {
  const hn::ScalableTag<std::uint8_t> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (HWY_UNLIKELY(length < lanes)) {
    return store_few(map(load_few(d, inputs, length)...), d, output, length);
  }
  // The last vector overlaps the one before, so it is read before anything is written.
  const auto last = map(hn::LoadU(d, inputs + length - lanes)...);
  std::int64_t i = 0;
  // A load waits for an earlier store to the same place in another page, so stores go in batches.
  constexpr std::int64_t kBatch = 4;
  for (; i < length - kBatch * lanes; i += kBatch * lanes) {
    hn::Vec<decltype(d)> batch[kBatch];
    HWY_UNROLL(4)
    for (std::int64_t j = 0; j < kBatch; ++j)
      batch[j] = map(hn::LoadU(d, inputs + i + j * lanes)...);
    for (std::int64_t j = 0; j < kBatch; ++j) hn::StoreU(batch[j], d, output + i + j * lanes);
  }
  for (; i < length - lanes; i += lanes) {
    hn::StoreU(map(hn::LoadU(d, inputs + i)...), d, output + i);
  }
  hn::StoreU(last, d, output + length - lanes);
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
