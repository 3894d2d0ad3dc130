#include "primitives/add/add_kernel.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/add/add_kernel.cc"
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

// Up to this sum of the factors, no sum of steps overflows int32.
constexpr float kLargestModerateFactor = 1 << 22;

// The loop is bound by its number of instructions, so each form leaves out what it does not need.
enum class Form : std::uint8_t { kUnsignedUnclipped, kModerate, kMayOverflow };

template <Form kForm>
class AddVectors {
 public:
  HWY_INLINE explicit AddVectors(const AddParameters& parameters) : parameters_(parameters) {}

  HWY_INLINE hn::Vec<Bytes> operator()(hn::Vec<Bytes> a, hn::Vec<Bytes> b) const {
    if constexpr (kForm == Form::kUnsignedUnclipped) {
      return bytes_above(rounded_sums<0>(a, b), rounded_sums<1>(a, b), parameters_.low);
    }
    a = hn::Xor(a, hn::Set(Bytes(), parameters_.a.flip));
    b = hn::Xor(b, hn::Set(Bytes(), parameters_.b.flip));
    const auto above = bytes_above(rounded_sums<0>(a, b), rounded_sums<1>(a, b), parameters_.low);
    const auto span = static_cast<std::uint8_t>(parameters_.high - parameters_.low);
    const auto first = static_cast<std::uint8_t>(parameters_.low + parameters_.zero_point);
    return hn::Add(hn::Min(above, hn::Set(Bytes(), span)), hn::Set(Bytes(), first));
  }

 private:
  static HWY_INLINE hn::Vec<FloatTag> steps(hn::Vec<FloatTag> widened, const Addend& addend) {
    return hn::Mul(hn::Sub(widened, hn::Set(FloatTag(), kWideningBias + addend.zero)),
                   hn::Set(FloatTag(), addend.factor));
  }

  template <int kHalf, typename V>
  [[nodiscard]] HWY_INLINE hn::Vec<FloatTag> sums(V a, V b) const {
    const auto total = hn::Add(steps(widen_to_reals<kHalf>(a), parameters_.a),
                               steps(widen_to_reals<kHalf>(b), parameters_.b));
    if constexpr (kForm != Form::kMayOverflow) return total;
    return hn::Min(hn::Max(total, hn::Set(FloatTag(), -256)), hn::Set(FloatTag(), 256));
  }

  template <int kHalf>
  [[nodiscard]] HWY_INLINE auto rounded_sums(hn::Vec<Bytes> a, hn::Vec<Bytes> b) const {
    const auto x = widen_to_words<kHalf>(Bytes(), a);
    const auto y = widen_to_words<kHalf>(Bytes(), b);
    return round_to_words(sums<0>(x, y), sums<1>(x, y));
  }

  AddParameters parameters_;
};

void add_row(const AddParameters& parameters, const std::uint8_t* a, const std::uint8_t* b,
             std::uint8_t* output, std::int64_t count) {
  const auto& [x, y, low, high, zero_point] = parameters;
  if (x.factor + y.factor > kLargestModerateFactor) {
    map_bytes(AddVectors<Form::kMayOverflow>(parameters), count, output, a, b);
  } else if (x.flip == 0 && y.flip == 0 && low == -zero_point && high - low == 255) {
    map_bytes(AddVectors<Form::kUnsignedUnclipped>(parameters), count, output, a, b);
  } else {
    map_bytes(AddVectors<Form::kModerate>(parameters), count, output, a, b);
  }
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
