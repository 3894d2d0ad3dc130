#include "primitives/add/add_kernel.h"

// clang-format off
#include "lib/support/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/add/add_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// Takes a whole vector of bytes at a time, as four sets of 32-bit lanes, which needs no shuffles.
struct AddRow {
  AddParameters parameters;
  const std::uint8_t* a;
  const std::uint8_t* b;
  std::uint8_t* output;

  template <int kShift, typename D>
  static HWY_INLINE auto steps(D d, hn::Vec<D> codes, const Addend& addend) {
    const hn::RebindToSigned<D> ints;
    const hn::RebindToFloat<D> reals;
    const auto code = hn::BitCast(ints, hn::And(hn::ShiftRight<kShift>(codes), hn::Set(d, 0xFF)));
    return hn::Mul(hn::Sub(hn::ConvertTo(reals, code), hn::Set(reals, addend.zero)),
                   hn::Set(reals, addend.factor));
  }

  template <int kShift, typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> sum(D d, hn::Vec<D> a_codes, hn::Vec<D> b_codes) const {
    const hn::RebindToFloat<D> reals;
    const auto total =
        hn::Add(steps<kShift>(d, a_codes, parameters.a), steps<kShift>(d, b_codes, parameters.b));
    const auto clamped =
        hn::Min(hn::Max(total, hn::Set(reals, parameters.low)), hn::Set(reals, parameters.high));
    const auto rounded = hn::BitCast(d, hn::Add(clamped, hn::Set(reals, kRoundingBias)));
    return hn::ShiftLeft<kShift>(hn::And(rounded, hn::Set(d, 0xFF)));
  }

  template <typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> compute(D d, std::int64_t i) const {
    const auto a_codes = hn::Xor(hn::LoadU(d, a + i), hn::Set(d, parameters.a.flip));
    const auto b_codes = hn::Xor(hn::LoadU(d, b + i), hn::Set(d, parameters.b.flip));
    if constexpr (hn::MaxLanes(D()) == 1) {
      const hn::Rebind<std::uint32_t, D> word;
      return hn::TruncateTo(
          d, sum<0>(word, hn::PromoteTo(word, a_codes), hn::PromoteTo(word, b_codes)));
    } else {
      const hn::Repartition<std::uint32_t, D> words;
      const auto x = hn::BitCast(words, a_codes);
      const auto y = hn::BitCast(words, b_codes);
      return hn::BitCast(d, hn::Or(hn::Or(sum<0>(words, x, y), sum<8>(words, x, y)),
                                   hn::Or(sum<16>(words, x, y), sum<24>(words, x, y))));
    }
  }

  template <typename D>
  HWY_INLINE void store(D d, std::int64_t i, hn::Vec<D> codes) const {
    hn::StoreU(hn::Add(codes, hn::Set(d, parameters.zero_point)), d, output + i);
  }
};

void add_row(const AddParameters& parameters, const std::uint8_t* a, const std::uint8_t* b,
             std::uint8_t* output, std::int64_t count) {
  map_row<std::uint8_t>(AddRow{parameters, a, b, output}, count);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(add_row);

void add_codes(const AddParameters& parameters, const std::uint8_t* a, const std::uint8_t* b,
               std::uint8_t* output, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_row)(parameters, a, b, output, count);
}

}  // namespace qfuse::detail
#endif
