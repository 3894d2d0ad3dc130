#include <algorithm>
#include <cstring>
#include <limits>

#include "primitives/elementwise/float_rows.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/elementwise/float_conversion.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
#include "primitives/elementwise/reals-inl.h"
#include "primitives/elementwise/rows-inl.h"
#include "primitives/elementwise/widen-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Calls `convert(from, to)` on groups of `kGroup` elements, the last of them through a copy.
template <int kGroup, typename From, typename To, typename Convert>
HWY_INLINE void convert_groups(const From* from, To* to, std::int64_t count,
                               const Convert& convert) {
  std::int64_t done = 0;
  for (; done + kGroup <= count; done += kGroup) convert(from + done, to + done);
  if (done == count) return;
  From last[kGroup] = {};
  To result[kGroup];
  std::memcpy(last, from + done, (count - done) * sizeof(From));
  convert(last, result);
  std::memcpy(to + done, result, (count - done) * sizeof(To));
}

template <typename From, typename To>
HWY_INLINE void convert_floats(const From* from, To* to, std::int64_t count) {
  convert_groups<kLanes>(from, to, count, [](const From* in, To* out) QFUSE_INLINE {
    store_reals(load_reals(kFloats, in), kFloats, out);
  });
}

void widen_elements(const ElementFormat& format, const void* from, float* to, std::int64_t count) {
  if (is_real(format.type)) {
    return with_real_type(format.type, [&]<typename T>() HWY_ATTR {
      convert_floats(static_cast<const T*>(from), to, count);
    });
  }
  const std::int32_t flip = sign_flip(format.type);
  const Sums zero = hn::Set(kSums, format.zero_point + flip);
  const Floats scale = splat(format.scale);
  convert_groups<kLanes>(static_cast<const std::uint8_t*>(from), to, count,
                         [&](const std::uint8_t* in, float* out) QFUSE_INLINE {
                           const Sums steps = hn::Sub(load_bytes(kFloats, in, flip), zero);
                           hn::StoreU(hn::Mul(hn::ConvertTo(kFloats, steps), scale), kFloats, out);
                         });
}

void narrow_elements(const ElementFormat& format, const float* from, void* to, std::int64_t count) {
  if (is_real(format.type)) {
    return with_real_type(format.type, [&]<typename T>() HWY_ATTR {
      convert_floats(from, static_cast<T*>(to), count);
    });
  }
  const std::uint8_t flip = sign_flip(format.type);
  const auto lowest = static_cast<std::int16_t>(-format.zero_point - flip);
  const Floats factor = splat(std::min(1 / format.scale, std::numeric_limits<float>::max()));
  // Narrowing leaves block b of vector v in lane 4 * b + v.
  constexpr int kBlocks = kLanes / 4;
  std::int32_t order[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) order[lane] = lane % kBlocks * 4 + lane / kBlocks;
  const auto in_order = hn::SetTableIndices(kSums, order);
  convert_groups<4 * kLanes>(
      from, static_cast<std::uint8_t*>(to), count,
      [&](const float* in, std::uint8_t* out) QFUSE_INLINE {
        const auto steps = [&](int v) QFUSE_INLINE {
          const Floats x = hn::Mul(hn::LoadU(kFloats, in + v * kLanes), factor);
          return hn::Min(hn::IfThenElseZero(hn::Eq(x, x), x), splat(512));
        };
        const Bytes mixed = bytes_above(round_to_words(steps(0), steps(1)),
                                        round_to_words(steps(2), steps(3)), lowest);
        const Sums sorted = hn::TableLookupLanes(hn::BitCast(kSums, mixed), in_order);
        hn::StoreU(hn::Xor(hn::BitCast(kBytes, sorted), hn::Set(kBytes, flip)), kBytes, out);
      });
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(widen_elements);
HWY_EXPORT(narrow_elements);

void widen_to_floats(const ElementFormat& format, const void* from, float* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen_elements)(format, from, to, count);
}

void narrow_floats(const ElementFormat& format, const float* from, void* to, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_elements)(format, from, to, count);
}

}  // namespace qfuse::detail
#endif
