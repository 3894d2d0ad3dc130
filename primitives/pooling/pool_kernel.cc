#include <algorithm>
#include <array>
#include <cstring>

#include "lib/support/integers.h"
#include "lib/tensor/types.h"
#include "primitives/elementwise/call.h"
#include "primitives/pooling/pool.h"

// clang-format off
#include "lib/support/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/pooling/pool_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// Codes are read as uint8, after an exclusive or with sign_flip().
using Byte = std::uint8_t;

// The part of a window that lies on the image.
struct Patch {
  const Byte* first;
  std::int64_t height;
  std::int64_t width;
  std::int64_t row_step;
  std::int64_t pixel_step;
};

template <typename D>
class Maximum {
 public:
  HWY_INLINE explicit Maximum(const PoolProblem& problem)
      : flip_(hn::Set(D(), sign_flip(problem.input_type))), greatest_(hn::Zero(D())) {}

  HWY_INLINE void add(hn::Vec<D> codes) { greatest_ = hn::Max(greatest_, hn::Xor(codes, flip_)); }
  [[nodiscard]] HWY_INLINE hn::Vec<D> result(std::int64_t /*pixels*/) const {
    return hn::Xor(greatest_, flip_);
  }

 private:
  hn::Vec<D> flip_;
  hn::Vec<D> greatest_;
};

// Sums each of the four bytes of a 32-bit lane apart, which needs no shuffles.
template <typename D>
class Average {
  using Words = hn::Repartition<std::uint32_t, D>;
  using Ints = hn::Repartition<std::int32_t, D>;
  using Reals = hn::Repartition<double, D>;
  using HalfInts = hn::Rebind<std::int32_t, Reals>;

 public:
  HWY_INLINE explicit Average(const PoolProblem& problem)
      : flip_(hn::Set(D(), sign_flip(problem.input_type))),
        sum0_(hn::Zero(Words())),
        sum1_(sum0_),
        sum2_(sum0_),
        sum3_(sum0_),
        problem_(problem) {}

  HWY_INLINE void add(hn::Vec<D> codes) {
    const auto words = hn::BitCast(Words(), hn::Xor(codes, flip_));
    const auto mask = hn::Set(Words(), 0xFF);
    sum0_ = hn::Add(sum0_, hn::And(words, mask));
    sum1_ = hn::Add(sum1_, hn::And(hn::ShiftRight<8>(words), mask));
    sum2_ = hn::Add(sum2_, hn::And(hn::ShiftRight<16>(words), mask));
    sum3_ = hn::Add(sum3_, hn::ShiftRight<24>(words));
  }

  [[nodiscard]] HWY_INLINE hn::Vec<D> result(std::int64_t pixels) const {
    const auto low =
        hn::Or(code_of_sum(sum0_, pixels), hn::ShiftLeft<8>(code_of_sum(sum1_, pixels)));
    const auto high =
        hn::Or(code_of_sum(sum2_, pixels), hn::ShiftLeft<8>(code_of_sum(sum3_, pixels)));
    return hn::BitCast(D(), hn::Or(low, hn::ShiftLeft<16>(high)));
  }

 private:
  [[nodiscard]] HWY_INLINE hn::Vec<Words> code_of_sum(hn::Vec<Words> sum,
                                                      std::int64_t pixels) const {
    // Centred on code 128, a sum of up to 2^24 pixels fits int32.
    const auto centred = hn::BitCast(
        Ints(), hn::Sub(sum, hn::Set(Words(), static_cast<std::uint32_t>(pixels * 128))));
    const auto codes = hn::Combine(Ints(), requantize(hn::UpperHalf(HalfInts(), centred), pixels),
                                   requantize(hn::LowerHalf(HalfInts(), centred), pixels));
    return hn::And(hn::BitCast(Words(), codes), hn::Set(Words(), 0xFF));
  }

  // A true division comes last, so that a mean which is a tie is computed as one.
  [[nodiscard]] HWY_INLINE hn::Vec<HalfInts> requantize(hn::Vec<HalfInts> centred,
                                                        std::int64_t pixels) const {
    const Reals d;
    const std::int64_t count = problem_.kind == PoolKind::kAverageWithPadding
                                   ? problem_.geometry.y.window * problem_.geometry.x.window
                                   : pixels;
    const std::int64_t centre = 128 - sign_flip(problem_.input_type) - problem_.input.zero_point;
    const auto total =
        hn::Add(hn::PromoteTo(d, centred), hn::Set(d, static_cast<double>(pixels * centre)));
    const auto steps = hn::Div(hn::Mul(total, hn::Set(d, problem_.input.scale)),
                               hn::Set(d, static_cast<double>(count) * problem_.output.scale));
    const auto code = hn::Round(hn::Add(steps, hn::Set(d, problem_.output.zero_point)));
    const auto low = hn::Set(d, lowest_code(problem_.output_type));
    const auto high = hn::Set(d, highest_code(problem_.output_type));
    return hn::DemoteTo(HalfInts(), hn::Min(hn::Max(code, low), high));
  }

  hn::Vec<D> flip_;
  hn::Vec<Words> sum0_;
  hn::Vec<Words> sum1_;
  hn::Vec<Words> sum2_;
  hn::Vec<Words> sum3_;
  const PoolProblem& problem_;
};

// With kNarrow a pixel has fewer channels than a vector has lanes. Loads then run on into the next
// pixels, except at `end`, where the input stops.
template <bool kNarrow, typename D, typename Reduction>
HWY_INLINE hn::Vec<D> reduce_patch(D d, Reduction reduction, const Patch& patch,
                                   std::int64_t channel, const Byte* end) {
  for (std::int64_t y = 0; y < patch.height; ++y) {
    const Byte* row = patch.first + y * patch.row_step + channel;
    for (std::int64_t x = 0; x < patch.width; ++x) {
      const Byte* pixel = row + x * patch.pixel_step;
      if (kNarrow && HWY_UNLIKELY(end - pixel < static_cast<std::int64_t>(hn::Lanes(d)))) {
        std::array<Byte, hn::MaxLanes(D())> padded{};
        std::memcpy(padded.data(), pixel, end - pixel);
        reduction.add(hn::LoadU(d, padded.data()));
      } else {
        reduction.add(hn::LoadU(d, pixel));
      }
    }
  }
  return reduction.result(patch.height * patch.width);
}

struct Interval {
  Interval(const AxisGeometry& axis, std::int64_t output)
      : first(std::max<std::int64_t>(output * axis.stride - axis.before, 0)),
        size(std::min(output * axis.stride - axis.before + axis.window, axis.input) - first) {}

  std::int64_t first;
  std::int64_t size;
};

template <template <typename> class Reduction, bool kNarrow, typename D>
HWY_NOINLINE void pool_pixels(D d, const PoolProblem problem, const PoolTile tile,
                              const Byte* input, Byte* output) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto& [rows, columns] = problem.geometry;
  const std::int64_t channels = problem.channels;
  const std::int64_t row_step = columns.input * channels;
  const Byte* const input_end = input + problem.batch * rows.input * row_step;
  const Byte* const output_end = output + tile.end_pixel * channels;
  const Reduction<D> empty(problem);

  std::int64_t x = tile.first_pixel % columns.output;
  std::int64_t line = tile.first_pixel / columns.output;
  for (Byte* pixel = output + tile.first_pixel * channels; pixel < output_end; ++line, x = 0) {
    const Interval vertical(rows, line % rows.output);
    const Byte* top = input + (line / rows.output * rows.input + vertical.first) * row_step;
    for (; x < columns.output && pixel < output_end; ++x, pixel += channels) {
      const Interval horizontal(columns, x);
      const Patch patch{top + horizontal.first * channels, vertical.size, horizontal.size, row_step,
                        channels};
      if constexpr (kNarrow) {
        // The next pixels overwrite the excess lanes.
        const auto codes = reduce_patch<true>(d, empty, patch, 0, input_end);
        if (output_end - pixel >= lanes) {
          hn::StoreU(codes, d, pixel);
        } else {
          std::array<Byte, hn::MaxLanes(D())> padded;
          hn::StoreU(codes, d, padded.data());
          std::memcpy(pixel, padded.data(), channels);
        }
      } else {
        for (std::int64_t next = tile.first_channel; next < tile.end_channel; next += lanes) {
          const std::int64_t channel = std::min(next, tile.end_channel - lanes);
          hn::StoreU(reduce_patch<false>(d, empty, patch, channel, input_end), d, pixel + channel);
        }
      }
    }
  }
}

template <template <typename> class Reduction>
void pool_with(const PoolProblem& problem, const PoolTile& tile, const Byte* input, Byte* output) {
  const hn::ScalableTag<Byte> full;
  const hn::CappedTag<Byte, 16> small;
  const auto channels = static_cast<std::size_t>(problem.channels);
  if (channels >= hn::Lanes(full)) {
    pool_pixels<Reduction, false>(full, problem, tile, input, output);
  } else if (channels >= hn::Lanes(small)) {
    pool_pixels<Reduction, false>(small, problem, tile, input, output);
  } else {
    pool_pixels<Reduction, true>(small, problem, tile, input, output);
  }
}

void pool_kernel(const PoolProblem& problem, const PoolTile& tile, const void* input,
                 void* output) {
  const auto pool = problem.kind == PoolKind::kMax ? pool_with<Maximum> : pool_with<Average>;
  pool(problem, tile, static_cast<const Byte*>(input), static_cast<Byte*>(output));
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(pool_kernel);

void pool_tile(const PoolProblem& problem, const PoolTile& tile, const void* input, void* output) {
  HWY_DYNAMIC_DISPATCH(pool_kernel)(problem, tile, input, output);
}

}  // namespace qfuse::detail
#endif
