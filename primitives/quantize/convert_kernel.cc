#include <algorithm>
#include <type_traits>

#include "primitives/quantize/convert.h"

// clang-format off
#include "lib/tensor/types.h"
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/quantize/convert_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// Stands for both 8-bit types.
using Byte = std::uint8_t;

template <typename In, typename Real, typename Out, bool kPerElement>
struct ConvertRow {
  static constexpr bool kWide = std::is_same_v<Real, double>;

  const In* input;
  Out* output;
  RowField<Real, kPerElement> shift;
  RowField<Real, kPerElement> factor;
  RowField<Real, kPerElement> offset;
  Real bias;
  Real low;
  Real high;
  std::int32_t flip;
  Rounding rounding;
  bool divide;

  template <typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> load(D d, std::int64_t i) const {
    const hn::Rebind<In, D> from;
    if constexpr (std::is_same_v<In, float>) {
      const auto values = hn::LoadU(from, input + i);
      return to_real(d, hn::IfThenElseZero(hn::Eq(values, values), values));
    } else if constexpr (std::is_same_v<In, Byte>) {
      const hn::Rebind<std::int32_t, D> d32;
      return to_real(d, hn::Sub(load_bytes(d, input + i, flip), hn::Set(d32, flip)));
    } else {
      return to_real(d, hn::LoadU(from, input + i));
    }
  }

  template <typename D, typename V>
  static HWY_INLINE hn::Vec<D> to_real(D d, V values) {
    if constexpr (kWide) {
      return hn::PromoteTo(d, values);
    } else if constexpr (std::is_same_v<In, float>) {
      return values;
    } else {
      return hn::ConvertTo(d, values);
    }
  }

  // One float64 step, rounded to float32, gives just what the float32 step does.
  template <typename D>
  static HWY_INLINE hn::Vec<D> as_input_precision(D d, hn::Vec<D> values) {
    if constexpr (kWide && std::is_same_v<In, float>) {
      return hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<float, D>(), values));
    } else {
      return values;
    }
  }

  // `floor(x * k + 1/2)` where the product has more bits than a double. Each half of k gives an
  // exact product, so the error of their sum is known, and it settles what looks like a tie.
  template <typename D>
  static HWY_INLINE hn::Vec<D> exact_half_up(D d, hn::Vec<D> x, hn::Vec<D> k) {
    const hn::RebindToUnsigned<D> bits;
    const auto k_high = hn::And(k, hn::BitCast(d, hn::Set(bits, ~std::uint64_t{0} << 37)));
    const auto large = hn::Mul(x, k_high);
    const auto small = hn::Mul(x, hn::Sub(k, k_high));
    const auto sum = hn::Add(large, small);
    const auto error = hn::Sub(small, hn::Sub(sum, large));
    const auto below = hn::Floor(sum);
    const auto past_tie = hn::Add(hn::Sub(sum, hn::Add(below, hn::Set(d, 0.5))), error);
    return hn::Add(below, hn::IfThenZeroElse(hn::Lt(past_tie, hn::Zero(d)), hn::Set(d, 1)));
  }

  template <typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> scale_and_round(D d, hn::Vec<D> x, hn::Vec<D> k) const {
    constexpr bool kFromFloat = std::is_same_v<In, float>;
    if constexpr (kWide && !kFromFloat) {
      if (rounding == Rounding::kExactHalfUp) return exact_half_up(d, x, k);
    }
    const auto scaled = kFromFloat && divide ? hn::Div(x, k) : hn::Mul(x, k);
    const auto t = hn::Add(as_input_precision(d, scaled), hn::Set(d, bias));
    if (HWY_LIKELY(rounding == Rounding::kHalfToEven)) return hn::Round(t);
    if (rounding == Rounding::kHalfUp) {
      return hn::Floor(as_input_precision(d, hn::Add(t, hn::Set(d, Real{0.5}))));
    }
    return round_half_away(d, t);
  }

  template <typename D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> compute(D d, std::int64_t i) const {
    const auto x = hn::Add(load(d, i), shift.at(d, i));
    if constexpr (std::is_same_v<Out, float>) {
      return hn::Add(hn::Mul(x, factor.at(d, i)), offset.at(d, i));
    } else {
      const auto code = hn::Add(scale_and_round(d, x, factor.at(d, i)), offset.at(d, i));
      return hn::Min(hn::Max(code, hn::Set(d, low)), hn::Set(d, high));
    }
  }

  template <typename D>
  HWY_INLINE void store(D d, std::int64_t i, hn::Vec<D> values) const {
    const hn::Rebind<Out, D> to;
    if constexpr (std::is_same_v<Out, Byte> && kWide) {
      store_bytes(d, hn::DemoteTo(hn::Rebind<std::int32_t, D>(), values), output + i);
    } else if constexpr (std::is_same_v<Out, Byte>) {
      store_bytes(d, hn::Add(values, hn::Set(d, kRoundingBias)), output + i);
    } else if constexpr (kWide) {
      hn::StoreU(hn::DemoteTo(to, values), to, output + i);
    } else {
      hn::StoreU(values, to, output + i);
    }
  }
};

template <typename In, typename Real, typename Out, bool kPerElement>
HWY_NOINLINE void convert_rows(const Conversion& conversion, const ChannelBlock<Real, 3>& block,
                               const void* input, void* output) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::int64_t start = block.offset + row * block.stride;
    map_row<Real>(
        ConvertRow<In, Real, Out, kPerElement>{
            .input = static_cast<const In*>(input) + start,
            .output = static_cast<Out*>(output) + start,
            .shift = {block.fields[0], row},
            .factor = {block.fields[1], row},
            .offset = {block.fields[2], row},
            .bias = static_cast<Real>(conversion.bias),
            .low = static_cast<Real>(std::max(conversion.low, lowest_code(conversion.to))),
            .high = static_cast<Real>(std::min(conversion.high, highest_code(conversion.to))),
            .flip = sign_flip(conversion.from),
            .rounding = conversion.rounding,
            .divide = conversion.divide},
        block.length);
  }
}

template <typename In, typename Out, typename Real>
auto kernel_for(const ChannelBlock<Real, 3>& block) {
  return block.per_element ? convert_rows<In, Real, Out, true> : convert_rows<In, Real, Out, false>;
}

void convert_in_float32(const Conversion& conversion, const ChannelBlock<float, 3>& block,
                        const void* input, void* output) {
  auto kernel = kernel_for<Byte, Byte>(block);
  if (is_real(conversion.from)) kernel = kernel_for<float, Byte>(block);
  if (conversion.from == DataType::kInt32) kernel = kernel_for<std::int32_t, Byte>(block);
  if (is_real(conversion.to)) kernel = kernel_for<Byte, float>(block);
  kernel(conversion, block, input, output);
}

void convert_in_float64(const Conversion& conversion, const ChannelBlock<double, 3>& block,
                        const void* input, void* output) {
  using Int = std::int32_t;
  const bool from_int = conversion.from == DataType::kInt32;
  auto kernel = from_int ? kernel_for<Int, Byte>(block) : kernel_for<Byte, Byte>(block);
  if (conversion.to == DataType::kInt32) {
    kernel = from_int ? kernel_for<Int, Int>(block) : kernel_for<Byte, Int>(block);
  }
  if (is_real(conversion.from)) kernel = kernel_for<float, Int>(block);
  if (is_real(conversion.to)) kernel = kernel_for<Int, float>(block);
  kernel(conversion, block, input, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(convert_in_float32);
HWY_EXPORT(convert_in_float64);

void convert_block(const Conversion& conversion, const ChannelBlock<float, 3>& block,
                   const void* input, void* output) {
  HWY_DYNAMIC_DISPATCH(convert_in_float32)(conversion, block, input, output);
}

void convert_block(const Conversion& conversion, const ChannelBlock<double, 3>& block,
                   const void* input, void* output) {
  HWY_DYNAMIC_DISPATCH(convert_in_float64)(conversion, block, input, output);
}

}  // namespace qfuse::detail
#endif
