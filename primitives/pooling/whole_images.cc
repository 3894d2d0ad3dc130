#include "primitives/pooling/whole_images.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "primitives/elementwise/call.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/pooling/whole_images.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

HWY_INLINE std::int64_t sum_of_plane(const std::uint8_t* from, std::int64_t count,
                                     std::uint8_t flip) {
  const hn::ScalableTag<std::uint8_t> d;
  const hn::Repartition<std::uint64_t, decltype(d)> wide;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto flips = hn::Set(d, flip);
  auto sums = hn::Zero(wide);
  std::int64_t done = 0;
  for (; done + lanes <= count; done += lanes)
    sums = hn::Add(sums, hn::SumsOf8(hn::Xor(hn::LoadU(d, from + done), flips)));
  sums =
      hn::Add(sums, hn::SumsOf8(hn::Xor(hn::LoadNOr(flips, d, from + done, count - done), flips)));
  return static_cast<std::int64_t>(hn::ReduceSum(wide, sums));
}

/// Writes the outputs `[begin, end)`.
void average_channels(const ConstTensorView& input, const TensorView& output, std::int64_t begin,
                      std::int64_t end) {
  const std::int64_t pixels = input.shape[1] * input.shape[2];
  const std::int64_t channels = input.shape[3];
  const auto* const images = static_cast<const std::uint8_t*>(input.data);
  auto* const means = static_cast<std::uint8_t*>(output.data);
  const std::uint8_t flip = sign_flip(input.type);
  const std::int64_t zero = pixels * (input.quantization.zero_point + flip);
  const double scale = input.quantization.scale;
  const double step = static_cast<double>(pixels) * output.quantization.scale;
  const double offset = output.quantization.zero_point;
  const double lowest = lowest_code(output.type);
  constexpr std::int64_t kAtOnce = 64;
  while (begin < end) {
    std::array<std::int64_t, kAtOnce> sums{};
    std::int64_t count = std::min(kAtOnce, end - begin);
    if (channels == 1) {
      for (std::int64_t i = 0; i < count; ++i)
        sums[i] = sum_of_plane(images + (begin + i) * pixels, pixels, flip);
    } else {
      count = std::min(count, channels - begin % channels);
      const std::uint8_t* const first =
          images + begin / channels * pixels * channels + begin % channels;
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
        for (std::int64_t i = 0; i < count; ++i) sums[i] += first[pixel * channels + i] ^ flip;
      }
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const double mean = static_cast<double>(sums[i] - zero) * scale / step + offset;
      means[begin++] = static_cast<std::uint8_t>(
          static_cast<int>(std::nearbyint(std::clamp(mean, lowest, lowest + 255))));
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(average_channels);

void average_whole_images(const Executor& executor, const ConstTensorView& input,
                          const TensorView& output) {
  constexpr std::int64_t kBytesPerTask = 512 << 10;
  executor.for_ranges(output.shape.elements(),
                      kBytesPerTask / (input.shape[1] * input.shape[2] + 128),
                      [&](std::int64_t begin, std::int64_t end) {
                        HWY_DYNAMIC_DISPATCH(average_channels)(input, output, begin, end);
                      });
}

}  // namespace qfuse::detail
#endif
