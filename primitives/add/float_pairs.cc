#include "primitives/add/float_pairs.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/add/float_pairs.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <typename Combine>
HWY_INLINE void combine_floats(const std::uint8_t* a, const std::uint8_t* b, std::uint8_t* output,
                               std::int64_t bytes, const Combine& combine) {
  for_each_part(bytes / std::int64_t{sizeof(float)}, [&](auto part) QFUSE_INLINE {
    part.store(combine(part.load(reinterpret_cast<const float*>(a)),
                       part.load(reinterpret_cast<const float*>(b))),
               reinterpret_cast<float*>(output));
  });
}

void add_float_row(const Activation& clip, const std::uint8_t* a, const std::uint8_t* b,
                   std::uint8_t* output, std::int64_t bytes) {
  const Floats low = splat(clip.low);
  const Floats high = splat(clip.high);
  combine_floats(a, b, output, bytes, [&](Floats x, Floats y) QFUSE_INLINE {
    return clip_floats(hn::Add(x, y), low, high);
  });
}

void multiply_float_row(const std::uint8_t* a, const std::uint8_t* b, std::uint8_t* output,
                        std::int64_t bytes) {
  combine_floats(a, b, output, bytes,
                 [](Floats x, Floats y) QFUSE_INLINE { return hn::Mul(x, y); });
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(add_float_row);
HWY_EXPORT(multiply_float_row);

void add_floats(const Activation& clip, const std::uint8_t* a, const std::uint8_t* b,
                std::uint8_t* output, std::int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(add_float_row)(clip, a, b, output, bytes);
}

void multiply_floats(const std::uint8_t* a, const std::uint8_t* b, std::uint8_t* output,
                     std::int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(multiply_float_row)(a, b, output, bytes);
}

}  // namespace qfuse::detail
#endif
