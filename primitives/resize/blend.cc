#include "primitives/resize/blend.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/resize/blend.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

HWY_INLINE void blend_two(const float* first, const float* second, float weight, std::int64_t count,
                          float* output) {
  const Floats of_first = splat(1 - weight);
  const Floats of_second = splat(weight);
  for_each_part(count, [&](auto part) QFUSE_INLINE {
    part.store(hn::Add(hn::Mul(part.load(first), of_first), hn::Mul(part.load(second), of_second)),
               output);
  });
}

void blend_across(std::span<const ResizeTap> taps, std::int64_t channels, const float* pixels,
                  float* output) {
  const std::int64_t origin = taps[0].first;
  if (channels == 1) {
    for (const ResizeTap& tap : taps) {
      *output++ =
          pixels[tap.first - origin] * (1 - tap.weight) + pixels[tap.second - origin] * tap.weight;
    }
    return;
  }
  for (const ResizeTap& tap : taps) {
    blend_two(pixels + (tap.first - origin) * channels, pixels + (tap.second - origin) * channels,
              tap.weight, channels, output);
    output += channels;
  }
}

void blend_down(const float* first, const float* second, float weight, std::int64_t count,
                float* output) {
  blend_two(first, second, weight, count, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(blend_across);
HWY_EXPORT(blend_down);

void blend_pixels(std::span<const ResizeTap> taps, std::int64_t channels, const float* pixels,
                  float* output) {
  HWY_DYNAMIC_DISPATCH(blend_across)(taps, channels, pixels, output);
}

void blend_lines(const float* first, const float* second, float weight, std::int64_t count,
                 float* output) {
  HWY_DYNAMIC_DISPATCH(blend_down)(first, second, weight, count, output);
}

}  // namespace qfuse::detail
#endif
