#include "primitives/add/multiply_kernel.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/add/multiply_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
#include "primitives/elementwise/widen-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Bytes = hn::ScalableTag<std::uint8_t>;
using FloatTag = hn::Repartition<float, Bytes>;

class MultiplyVectors {
 public:
  HWY_INLINE explicit MultiplyVectors(const MultiplyParameters& parameters) : p_(parameters) {}

  HWY_INLINE hn::Vec<Bytes> operator()(hn::Vec<Bytes> a, hn::Vec<Bytes> b) const {
    a = hn::Xor(a, hn::Set(Bytes(), p_.a.flip));
    b = hn::Xor(b, hn::Set(Bytes(), p_.b.flip));
    const auto codes = bytes_above(rounded_products<0>(a, b), rounded_products<1>(a, b),
                                   static_cast<std::int16_t>(-p_.output.zero));
    return hn::Xor(codes, hn::Set(Bytes(), p_.output.flip));
  }

 private:
  // float32 holds the product of the steps exactly, so only the ratio rounds.
  template <int kHalf, typename V>
  [[nodiscard]] HWY_INLINE hn::Vec<FloatTag> products(V a, V b) const {
    const auto x = hn::Sub(widen_to_reals<kHalf>(a),
                           hn::Set(FloatTag(), kWideningBias + static_cast<float>(p_.a.zero)));
    const auto y = hn::Sub(widen_to_reals<kHalf>(b),
                           hn::Set(FloatTag(), kWideningBias + static_cast<float>(p_.b.zero)));
    return hn::Mul(hn::Mul(x, y), hn::Set(FloatTag(), p_.ratio));
  }

  template <int kHalf>
  [[nodiscard]] HWY_INLINE hn::Vec<hn::Repartition<std::int16_t, Bytes>> rounded_products(
      hn::Vec<Bytes> a, hn::Vec<Bytes> b) const {
    const auto x = widen_to_words<kHalf>(Bytes(), a);
    const auto y = widen_to_words<kHalf>(Bytes(), b);
    return round_to_words(products<0>(x, y), products<1>(x, y));
  }

  MultiplyParameters p_;
};

void multiply_row(const MultiplyParameters& parameters, const std::uint8_t* a,
                  const std::uint8_t* b, std::uint8_t* output, std::int64_t count) {
  map_bytes(MultiplyVectors(parameters), count, output, a, b);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(multiply_row);

void multiply_codes(const MultiplyParameters& parameters, const std::uint8_t* a,
                    const std::uint8_t* b, std::uint8_t* output, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(multiply_row)(parameters, a, b, output, count);
}

}  // namespace qfuse::detail
#endif
