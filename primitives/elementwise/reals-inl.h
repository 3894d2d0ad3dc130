// Loads and stores the three real types as vectors of float32, for each Highway target.
// Narrowing rounds to nearest with ties to even, and gives the same bits on every target.

#if defined(QFUSE_REALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_REALS_INL_H
#undef QFUSE_REALS_INL_H
#else
#define QFUSE_REALS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "qfuse/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Without F16C, Highway's conversions of float16 truncate, and know no infinity.
constexpr bool kHasF16C = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

template <typename D>
HWY_INLINE auto load_halves(D /*d*/, const void* from) {
  const hn::Rebind<std::uint16_t, D> halves;
  return hn::PromoteTo(hn::RebindToSigned<D>(),
                       hn::LoadU(halves, static_cast<const std::uint16_t*>(from)));
}

template <typename D>
HWY_INLINE void store_halves(hn::Vec<hn::RebindToSigned<D>> bits, D /*d*/, void* to) {
  const hn::Rebind<std::uint16_t, D> halves;
  hn::StoreU(hn::DemoteTo(halves, bits), halves, static_cast<std::uint16_t*>(to));
}

template <typename D>
HWY_INLINE hn::Vec<D> load_reals(D d, const float* from) {
  return hn::LoadU(d, from);
}

template <typename D>
HWY_INLINE hn::Vec<D> load_reals(D d, const BFloat16* from) {
  return hn::BitCast(d, hn::ShiftLeft<16>(load_halves(d, from)));
}

template <typename D>
HWY_INLINE hn::Vec<D> load_reals(D d, const Float16* from) {
  if constexpr (kHasF16C) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(),
                                      reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const hn::RebindToSigned<D> bits;
    const auto half = load_halves(d, from);
    const auto magnitude = hn::And(half, hn::Set(bits, 0x7FFF));
    // Multiplying moves the exponent's bias, for subnormal values too.
    const auto finite = hn::Mul(hn::BitCast(d, hn::ShiftLeft<13>(magnitude)), hn::Set(d, 0x1p112F));
    const auto beyond =
        hn::IfThenElseZero(hn::Gt(magnitude, hn::Set(bits, 0x7BFF)), hn::Set(bits, 0x7F800000));
    return hn::Or(finite,
                  hn::BitCast(d, hn::Or(beyond, hn::ShiftLeft<16>(hn::Xor(half, magnitude)))));
  }
}

/// Drops the low bits of a magnitude.
template <int kBits, typename Bits>
HWY_INLINE Bits round_off(Bits magnitude) {
  const hn::DFromV<Bits> bits;
  const Bits odd = hn::And(hn::ShiftRight<kBits>(magnitude), hn::Set(bits, 1));
  return hn::ShiftRight<kBits>(
      hn::Add(hn::Add(magnitude, odd), hn::Set(bits, (1 << (kBits - 1)) - 1)));
}

template <typename D>
HWY_INLINE void store_with_sign(hn::Vec<D> value, hn::Vec<hn::RebindToSigned<D>> magnitude,
                                std::int32_t nan, D d, void* to) {
  const hn::RebindToSigned<D> bits;
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(bits, value)), hn::Set(bits, 0x8000));
  store_halves(hn::IfThenElse(hn::RebindMask(bits, hn::Eq(value, value)), hn::Or(magnitude, sign),
                              hn::Set(bits, nan)),
               d, to);
}

template <typename D>
HWY_INLINE void store_reals(hn::Vec<D> value, D d, float* to) {
  hn::StoreU(value, d, to);
}

template <typename D>
HWY_INLINE void store_reals(hn::Vec<D> value, D d, BFloat16* to) {
  const auto magnitude = hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(value));
  store_with_sign(value, round_off<16>(magnitude), 0x7FC0, d, to);
}

template <typename D>
HWY_INLINE void store_reals(hn::Vec<D> value, D d, Float16* to) {
  if constexpr (kHasF16C) {
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, value), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else {
    const hn::RebindToSigned<D> bits;
    const auto size = hn::Min(hn::Abs(value), hn::Set(d, 65536.F));
    const auto normal = round_off<13>(hn::Sub(hn::BitCast(bits, size), hn::Set(bits, 112 << 23)));
    // Beside 0.5, the last bit of a float32 is worth as much as that of a subnormal float16.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(bits, hn::Add(size, half)), hn::BitCast(bits, half));
    const auto is_subnormal = hn::RebindMask(bits, hn::Lt(size, hn::Set(d, 0x1p-14F)));
    store_with_sign(value, hn::IfThenElse(is_subnormal, subnormal, normal), 0x7E00, d, to);
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
