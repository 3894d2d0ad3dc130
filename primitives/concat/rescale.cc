#include "primitives/concat/rescale.h"

#include <cmath>

#include "lib/tensor/types.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/concat/rescale.cc"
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

template <Rounding kRounding>
class Rescale {
 public:
  HWY_INLINE Rescale(const Conversion& conversion, const Affine& affine)
      : flip_(sign_flip(conversion.from)),
        zero_(kWideningBias + static_cast<float>(flip_ - affine.shift)),
        factor_(static_cast<float>(affine.factor)),
        bias_(static_cast<float>(conversion.bias)),
        low_(static_cast<std::int16_t>(lowest_code(conversion.to) - affine.offset)),
        output_flip_(sign_flip(conversion.to)) {}

  HWY_INLINE hn::Vec<Bytes> operator()(hn::Vec<Bytes> codes) const {
    const Bytes d;
    codes = hn::Xor(codes, hn::Set(d, flip_));
    const auto lower = widen_to_words<0>(d, codes);
    const auto upper = widen_to_words<1>(d, codes);
    const auto above = bytes_above(round_to_words(steps<0>(lower), steps<1>(lower)),
                                   round_to_words(steps<0>(upper), steps<1>(upper)), low_);
    return hn::Xor(above, hn::Set(d, output_flip_));
  }

 private:
  template <int kHalf, typename V>
  [[nodiscard]] HWY_INLINE hn::Vec<FloatTag> steps(V words) const {
    const FloatTag d;
    const auto scaled =
        hn::Mul(hn::Sub(widen_to_reals<kHalf>(words), hn::Set(d, zero_)), hn::Set(d, factor_));
    if constexpr (kRounding == Rounding::kHalfToEven) {
      return scaled;
    } else {
      return round_half_away(d, hn::Add(scaled, hn::Set(d, bias_)));
    }
  }

  std::uint8_t flip_;
  float zero_;
  float factor_;
  float bias_;
  std::int16_t low_;
  std::uint8_t output_flip_;
};

template <Rounding kRounding>
void rescale_with(const TensorConversion& conversion, const std::uint8_t* from, std::uint8_t* to,
                  std::int64_t width, std::int64_t rows, std::int64_t stride) {
  const Rescale<kRounding> rescale(conversion.conversion, conversion.affine);
  for (std::int64_t row = 0; row < rows; ++row) {
    map_bytes(rescale, width, to + row * stride, from + row * width);
  }
}

void rescale_kernel(const TensorConversion& conversion, const std::byte* from, std::byte* to,
                    std::int64_t width, std::int64_t rows, std::int64_t stride) {
  const auto kernel = conversion.conversion.rounding == Rounding::kHalfToEven
                          ? rescale_with<Rounding::kHalfToEven>
                          : rescale_with<Rounding::kHalfAwayFromZero>;
  kernel(conversion, reinterpret_cast<const std::uint8_t*>(from),
         reinterpret_cast<std::uint8_t*>(to), width, rows, stride);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(rescale_kernel);

bool is_rescaling(const TensorConversion& conversion) {
  const Conversion& rule = conversion.conversion;
  const auto& [shift, factor, offset] = conversion.affine;
  // Within these, the offset fits int16 and no number of steps overflows int32.
  constexpr double kLargest = 1 << 14;
  const auto is_small_integer = [](double value) {
    return std::abs(value) <= kLargest && value == static_cast<int>(value);
  };
  const bool rounds_so = rule.rounding == Rounding::kHalfAwayFromZero ||
                         (rule.rounding == Rounding::kHalfToEven && rule.bias == 0);
  return size_of(rule.from) == 1 && size_of(rule.to) == 1 && rounds_so &&
         rule.low <= lowest_code(rule.to) && rule.high >= highest_code(rule.to) &&
         is_small_integer(shift) && is_small_integer(offset) && std::abs(factor) <= kLargest &&
         std::abs(rule.bias) <= kLargest;
}

void rescale_rows(const TensorConversion& conversion, const std::byte* from, std::byte* to,
                  std::int64_t width, std::int64_t rows, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(rescale_kernel)(conversion, from, to, width, rows, stride);
}

}  // namespace qfuse::detail
#endif
