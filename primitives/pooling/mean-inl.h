// From sums of flipped codes to the codes of their means. Include this after widen-inl.h.

// Highway's kind of include guard, which lets the file in once for each target.
#if defined(QFUSE_POOLING_MEAN_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_POOLING_MEAN_INL_H_
#undef QFUSE_POOLING_MEAN_INL_H_
#else
#define QFUSE_POOLING_MEAN_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lib/tensor/types.h"
#include "primitives/elementwise/call.h"
#include "primitives/pooling/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// The formula itself, in float64. A true division comes last, so that a mean which is a tie is
/// computed as one.
class ExactMeans {
 public:
  HWY_INLINE explicit ExactMeans(const PoolProblem& problem)
      : input_zero_(problem.input.zero_point + sign_flip(problem.input_type)),
        input_scale_(problem.input.scale),
        output_scale_(problem.output.scale),
        output_zero_(problem.output.zero_point),
        low_(lowest_code(problem.output_type)),
        high_(highest_code(problem.output_type)) {}

  /// Sets the number of codes in each sum, and what it is divided by.
  HWY_INLINE void set_window(std::int64_t pixels, std::int64_t divisor) {
    zero_ = kBias + static_cast<double>(pixels * input_zero_);
    step_ = static_cast<double>(divisor) * output_scale_;
  }

  /// From uint32 sums to lanes that have the output's codes in their low bytes.
  template <typename V>
  [[nodiscard]] HWY_INLINE V of(V sums) const {
    const hn::DFromV<V> d;
    const auto exponent = hn::Set(d, 0x43300000);
    const V lower = codes_of(hn::InterleaveLower(d, sums, exponent));
    const V upper = codes_of(hn::InterleaveUpper(d, sums, exponent));
    // Within each block of four lanes, lanes 0 and 2 of the one and then of the other.
    return hn::InterleaveLower(d, hn::InterleaveLower(d, lower, upper),
                               hn::InterleaveUpper(d, lower, upper));
  }

 private:
  /// A 32-bit number below that exponent makes a double of this plus the number.
  static constexpr double kBias = 0x1p52;

  template <typename V>
  [[nodiscard]] HWY_INLINE V codes_of(V widened) const {
    const hn::Repartition<double, hn::DFromV<V>> d;
    const auto total = hn::Sub(hn::BitCast(d, widened), hn::Set(d, zero_));
    const auto steps = hn::Div(hn::Mul(total, hn::Set(d, input_scale_)), hn::Set(d, step_));
    const auto code = hn::Min(hn::Max(hn::Add(steps, hn::Set(d, output_zero_)), hn::Set(d, low_)),
                              hn::Set(d, high_));
    // This rounds to nearest even, and leaves the integer in the low bits.
    return hn::BitCast(hn::DFromV<V>(), hn::Add(code, hn::Set(d, 1.5 * kBias)));
  }

  std::int64_t input_zero_;
  double input_scale_;
  double output_scale_;
  double output_zero_;
  double low_;
  double high_;
  double zero_ = 0;
  double step_ = 0;
};

/// Gives the results of ExactMeans for 16-bit sums, several times as fast.
///
/// A product in float32 is within 2^-14 of any mean that does not saturate. Adding kGrid rounds it
/// to a multiple of 2^-12, so it can only round the wrong way if it then is a tie. Those few are
/// computed again, unless the scales are such that nothing but a true tie comes so close to one.
class ShortMeans {
 public:
  HWY_INLINE explicit ShortMeans(const PoolProblem& problem)
      : exact_(problem),
        output_flip_(sign_flip(problem.output_type)),
        ratio_(static_cast<double>(problem.input.scale) / problem.output.scale),
        input_zero_(problem.input.zero_point + sign_flip(problem.input_type)),
        offset_(static_cast<float>(kGrid + problem.output.zero_point +
                                   sign_flip(problem.output_type))) {
    const bool is_power_of_two = std::bit_cast<std::uint64_t>(ratio_) << 12 == 0;
    largest_clear_divisor_ =
        is_power_of_two ? static_cast<std::int64_t>(2048 * std::min(ratio_, 1.0)) : 0;
  }

  /// Sets the number of codes in each sum, and what it is divided by.
  HWY_INLINE void set_window(std::int64_t pixels, std::int64_t divisor) {
    if (pixels == pixels_ && divisor == divisor_) return;
    exact_.set_window(pixels, divisor);
    pixels_ = pixels;
    divisor_ = divisor;
    zero_ = kWideningBias + static_cast<float>(pixels * input_zero_);
    // With the largest factor here, every sum but that of real zeros saturates already.
    factor_ = static_cast<float>(std::min(ratio_ / static_cast<double>(divisor), 1024.0));
  }

  /// The output's flipped codes in int16, which have yet to be saturated to uint8.
  template <typename V>
  [[nodiscard]] HWY_INLINE auto of(V sums) const {
    const auto lower = on_grid(widen_to_reals<0>(sums));
    const auto upper = on_grid(widen_to_reals<1>(sums));
    const hn::RebindToSigned<hn::DFromV<V>> d;
    if (divisor_ > largest_clear_divisor_) {
      const hn::RebindToUnsigned<hn::DFromV<decltype(lower)>> bits;
      const auto is_tie = [&](auto values) HWY_ATTR {
        return hn::Eq(hn::And(hn::BitCast(bits, values), hn::Set(bits, 0xFFF)),
                      hn::Set(bits, 0x800));
      };
      if (HWY_UNLIKELY(!hn::AllFalse(bits, hn::Or(is_tie(lower), is_tie(upper))))) {
        return hn::BitCast(d, exactly(sums));
      }
    }
    return hn::SaturatedSub(round_to_words(lower, upper), hn::Set(d, kGrid));
  }

 private:
  static constexpr std::int16_t kGrid = 3072;

  template <typename V>
  [[nodiscard]] HWY_INLINE V on_grid(V widened) const {
    const hn::DFromV<V> d;
    return hn::Add(hn::Mul(hn::Sub(widened, hn::Set(d, zero_)), hn::Set(d, factor_)),
                   hn::Set(d, offset_));
  }

  template <typename V>
  [[nodiscard]] HWY_INLINE V exactly(V sums) const {
    const hn::DFromV<V> d;
    const hn::Repartition<std::uint32_t, decltype(d)> pairs;
    const auto even = exact_.of(hn::And(hn::BitCast(pairs, sums), hn::Set(pairs, 0xFFFF)));
    const auto odd = exact_.of(hn::ShiftRight<16>(hn::BitCast(pairs, sums)));
    const V codes = hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(odd)), hn::BitCast(d, even));
    return hn::Xor(hn::And(codes, hn::Set(d, 0xFF)), hn::Set(d, output_flip_));
  }

  ExactMeans exact_;
  std::uint8_t output_flip_;
  double ratio_;
  std::int64_t input_zero_;
  float offset_;
  /// Up to this divisor, means are fractions that are ties or at least 2^-12 from one.
  std::int64_t largest_clear_divisor_;
  std::int64_t pixels_ = 0;
  std::int64_t divisor_ = 0;
  float zero_ = 0;
  float factor_ = 0;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
