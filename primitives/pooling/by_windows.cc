#include <algorithm>
#include <array>

#include "primitives/elementwise/call.h"
#include "primitives/pooling/kernels.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/pooling/by_windows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
#include "primitives/elementwise/widen-inl.h"
#include "primitives/pooling/mean-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
using Bytes = hn::CappedTag<Byte, 32>;
constexpr std::int64_t kLanes = hn::MaxLanes(Bytes());
static_assert(kMostChannelsByWindows <= kLanes);

// The lanes of a vector that hold whole pixels.
constexpr std::int64_t used_lanes(std::int64_t channels) { return kLanes / channels * channels; }

class LaneMaxima {
 public:
  HWY_INLINE explicit LaneMaxima(const PoolProblem& problem)
      : greatest_(hn::Zero(Bytes())), problem_(problem) {}

  HWY_INLINE void add(hn::Vec<Bytes> codes) { greatest_ = hn::Max(greatest_, codes); }

  HWY_INLINE void write(std::int64_t used, std::int64_t /*pixels*/, Byte* to) const {
    std::array<Byte, kLanes> lanes;
    hn::StoreU(greatest_, Bytes(), lanes.data());
    const std::int64_t channels = problem_.channels;
    const Byte flip = sign_flip(problem_.input_type);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      Byte greatest = 0;
      for (std::int64_t i = channel; i < used; i += channels)
        greatest = std::max(greatest, lanes[i]);
      to[channel] = greatest ^ flip;
    }
  }

 private:
  hn::Vec<Bytes> greatest_;
  const PoolProblem& problem_;
};

class LaneSums {
  using Words = hn::Repartition<std::uint16_t, Bytes>;
  using Halves = hn::Half<Bytes>;

 public:
  HWY_INLINE explicit LaneSums(const PoolProblem& problem)
      : lower_(hn::Zero(Words())), upper_(lower_), problem_(problem) {}

  HWY_INLINE void add(hn::Vec<Bytes> codes) {
    lower_ = hn::Add(lower_, hn::PromoteTo(Words(), hn::LowerHalf(Halves(), codes)));
    upper_ = hn::Add(upper_, hn::PromoteTo(Words(), hn::UpperHalf(Halves(), codes)));
    if (HWY_UNLIKELY(++pending_ == kMostPixelsOfShortSum)) carry();
  }

  HWY_INLINE void write(std::int64_t used, std::int64_t pixels, Byte* to) {
    carry();
    const std::int64_t channels = problem_.channels;
    const hn::FixedTag<std::uint32_t, 4> d;
    ExactMeans means(problem_);
    means.set_window(pixels, divisor_of(problem_, pixels));
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      std::uint32_t sum = 0;
      for (std::int64_t i = channel; i < used; i += channels) sum += totals_[i];
      to[channel] = static_cast<Byte>(hn::GetLane(means.of(hn::Set(d, sum))));
    }
  }

 private:
  HWY_INLINE void carry() {
    std::array<std::uint16_t, kLanes> lanes;
    hn::StoreU(lower_, Words(), lanes.data());
    hn::StoreU(upper_, Words(), lanes.data() + kLanes / 2);
    for (std::int64_t i = 0; i < kLanes; ++i) totals_[i] += lanes[i];
    lower_ = upper_ = hn::Zero(Words());
    pending_ = 0;
  }

  hn::Vec<Words> lower_;
  hn::Vec<Words> upper_;
  std::array<std::uint32_t, kLanes> totals_{};
  std::int64_t pending_ = 0;
  const PoolProblem& problem_;
};

template <typename Lanes>
void pool_windows(const PoolProblem& problem, const PoolTile& tile, const Byte* input,
                  Byte* output) {
  const Bytes d;
  const auto [y, x] = problem.geometry;
  const std::int64_t channels = problem.channels;
  const std::int64_t used = used_lanes(channels);
  const std::int64_t row_step = x.input * channels;
  const Byte* const end = input + problem.batch * y.input * row_step;
  const auto flip = hn::Set(d, sign_flip(problem.input_type));

  for (std::int64_t pixel = tile.first_pixel; pixel < tile.end_pixel; ++pixel) {
    const std::int64_t line = pixel / x.output;
    const WindowInterval rows(y, line % y.output);
    const WindowInterval columns(x, pixel % x.output);
    const Byte* const top =
        input + (line / y.output * y.input + rows.first) * row_step + columns.first * channels;
    // A window as wide as the image is one run.
    const std::int64_t runs = columns.size == x.input ? 1 : rows.size;
    const std::int64_t length = columns.size * channels * (runs == 1 ? rows.size : 1);
    Lanes lanes(problem);
    for (std::int64_t run = 0; run < runs; ++run) {
      const Byte* from = top + run * row_step;
      std::int64_t left = length;
      for (; left >= kLanes; left -= used, from += used) {
        lanes.add(hn::Xor(hn::LoadU(d, from), flip));
      }
      if (left > 0) {
        lanes.add(
            hn::IfThenElseZero(hn::FirstN(d, left), hn::Xor(load_before(d, from, end), flip)));
      }
    }
    lanes.write(used, rows.size * columns.size, output + pixel * channels);
  }
}

void windows_kernel(const PoolProblem& problem, const PoolTile& tile, const Byte* input,
                    Byte* output) {
  const auto pool =
      problem.kind == PoolKind::kMax ? pool_windows<LaneMaxima> : pool_windows<LaneSums>;
  pool(problem, tile, input, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(windows_kernel);

void pool_by_windows(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                     std::uint8_t* output) {
  HWY_DYNAMIC_DISPATCH(windows_kernel)(problem, tile, input, output);
}

}  // namespace qfuse::detail
#endif
