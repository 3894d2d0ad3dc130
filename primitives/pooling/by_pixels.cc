#include <algorithm>
#include <type_traits>

#include "primitives/elementwise/call.h"
#include "primitives/pooling/kernels.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/pooling/by_pixels.cc"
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

  HWY_INLINE void expect(std::int64_t /*pixels*/) {}
  HWY_INLINE void add(hn::Vec<D> codes) { greatest_ = hn::Max(greatest_, hn::Xor(codes, flip_)); }
  [[nodiscard]] HWY_INLINE hn::Vec<D> result() const { return hn::Xor(greatest_, flip_); }

 private:
  hn::Vec<D> flip_;
  hn::Vec<D> greatest_;
};

// For windows of up to kMostPixelsOfShortSum. It sums pairs of bytes as 16-bit numbers, and the odd
// bytes alone. What the two sums differ by is that of the even bytes.
template <typename D>
class ShortAverage {
  using Words = hn::Repartition<std::uint16_t, D>;

 public:
  HWY_INLINE explicit ShortAverage(const PoolProblem& problem)
      : flip_(hn::Set(D(), sign_flip(problem.input_type))),
        output_flip_(hn::Set(D(), sign_flip(problem.output_type))),
        pairs_(hn::Zero(Words())),
        odd_(pairs_),
        means_(problem),
        problem_(problem) {}

  HWY_INLINE void expect(std::int64_t pixels) {
    means_.set_window(pixels, divisor_of(problem_, pixels));
  }

  HWY_INLINE void add(hn::Vec<D> codes) {
    const auto words = hn::BitCast(Words(), hn::Xor(codes, flip_));
    pairs_ = hn::Add(pairs_, words);
    odd_ = hn::Add(odd_, hn::ShiftRight<8>(words));
  }

  [[nodiscard]] HWY_INLINE hn::Vec<D> result() const {
    alignas(16) static constexpr Byte kInTurn[] = {0, 8,  1, 9,  2, 10, 3, 11,
                                                   4, 12, 5, 13, 6, 14, 7, 15};
    const auto even = hn::Sub(pairs_, hn::ShiftLeft<8>(odd_));
    const auto apart = narrow_to_bytes(means_.of(even), means_.of(odd_));
    return hn::Xor(hn::TableLookupBytes(apart, hn::LoadDup128(D(), kInTurn)), output_flip_);
  }

 private:
  hn::Vec<D> flip_;
  hn::Vec<D> output_flip_;
  hn::Vec<Words> pairs_;
  hn::Vec<Words> odd_;
  ShortMeans means_;
  const PoolProblem& problem_;
};

// Sums each of the four bytes of a 32-bit lane apart, which needs no shuffles.
template <typename D>
class Average {
  using Words = hn::Repartition<std::uint32_t, D>;

 public:
  HWY_INLINE explicit Average(const PoolProblem& problem)
      : flip_(hn::Set(D(), sign_flip(problem.input_type))),
        sum0_(hn::Zero(Words())),
        sum1_(sum0_),
        sum2_(sum0_),
        sum3_(sum0_),
        means_(problem),
        problem_(problem) {}

  HWY_INLINE void expect(std::int64_t pixels) {
    means_.set_window(pixels, divisor_of(problem_, pixels));
  }

  HWY_INLINE void add(hn::Vec<D> codes) {
    const auto words = hn::BitCast(Words(), hn::Xor(codes, flip_));
    const auto mask = hn::Set(Words(), 0xFF);
    sum0_ = hn::Add(sum0_, hn::And(words, mask));
    sum1_ = hn::Add(sum1_, hn::And(hn::ShiftRight<8>(words), mask));
    sum2_ = hn::Add(sum2_, hn::And(hn::ShiftRight<16>(words), mask));
    sum3_ = hn::Add(sum3_, hn::ShiftRight<24>(words));
  }

  [[nodiscard]] HWY_INLINE hn::Vec<D> result() const {
    const auto low = hn::Or(code_of_sum(sum0_), hn::ShiftLeft<8>(code_of_sum(sum1_)));
    const auto high = hn::Or(code_of_sum(sum2_), hn::ShiftLeft<8>(code_of_sum(sum3_)));
    return hn::BitCast(D(), hn::Or(low, hn::ShiftLeft<16>(high)));
  }

 private:
  [[nodiscard]] HWY_INLINE hn::Vec<Words> code_of_sum(hn::Vec<Words> sum) const {
    return hn::And(means_.of(sum), hn::Set(Words(), 0xFF));
  }

  hn::Vec<D> flip_;
  hn::Vec<Words> sum0_;
  hn::Vec<Words> sum1_;
  hn::Vec<Words> sum2_;
  hn::Vec<Words> sum3_;
  ExactMeans means_;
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
      reduction.add(kNarrow ? load_before(d, pixel, end) : hn::LoadU(d, pixel));
    }
  }
  return reduction.result();
}

template <typename D, typename Reduction>
HWY_INLINE void reduce_channels(D d, const Reduction& empty, const Patch patch,
                                const PoolTile& tile, Byte* pixel) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t next = tile.first_channel; next < tile.end_channel; next += lanes) {
    const std::int64_t channel = std::min(next, tile.end_channel - lanes);
    hn::StoreU(reduce_patch<false>(d, empty, patch, channel, nullptr), d, pixel + channel);
  }
}

// Unless kSide is 0, the loops over a square patch of that side are unrolled.
template <template <typename> class Reduction, bool kNarrow, std::int64_t kSide = 0, typename D>
HWY_NOINLINE void pool_pixels(D d, const PoolProblem problem, const PoolTile tile,
                              const Byte* input, Byte* output) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const auto& [rows, columns] = problem.geometry;
  const std::int64_t channels = problem.channels;
  const std::int64_t row_step = columns.input * channels;
  const Byte* const input_end = input + problem.batch * rows.input * row_step;
  const Byte* const output_end = output + tile.end_pixel * channels;
  Reduction<D> empty(problem);

  std::int64_t x = tile.first_pixel % columns.output;
  std::int64_t line = tile.first_pixel / columns.output;
  for (Byte* pixel = output + tile.first_pixel * channels; pixel < output_end; ++line, x = 0) {
    const WindowInterval vertical(rows, line % rows.output);
    const Byte* top = input + (line / rows.output * rows.input + vertical.first) * row_step;
    for (; x < columns.output && pixel < output_end; ++x, pixel += channels) {
      const WindowInterval horizontal(columns, x);
      const Patch patch{top + horizontal.first * channels, vertical.size, horizontal.size, row_step,
                        channels};
      empty.expect(patch.height * patch.width);
      if constexpr (kNarrow) {
        // The next pixels overwrite the excess lanes.
        const auto codes = reduce_patch<true>(d, empty, patch, 0, input_end);
        if (output_end - pixel >= lanes) {
          hn::StoreU(codes, d, pixel);
        } else {
          store_few(codes, d, pixel, channels);
        }
      } else if (kSide > 0 && patch.height == kSide && patch.width == kSide) {
        reduce_channels(d, empty, {patch.first, kSide, kSide, row_step, channels}, tile, pixel);
      } else {
        reduce_channels(d, empty, patch, tile, pixel);
      }
    }
  }
}

template <template <typename> class Reduction, typename D>
void pool_wide(D d, const PoolProblem& problem, const PoolTile& tile, const Byte* input,
               Byte* output) {
  if constexpr (!std::is_same_v<Reduction<D>, Average<D>>) {
    const auto& [y, x] = problem.geometry;
    const std::int64_t side = y.window == x.window ? x.window : 0;
    if (side == 2) return pool_pixels<Reduction, false, 2>(d, problem, tile, input, output);
    if (side == 3) return pool_pixels<Reduction, false, 3>(d, problem, tile, input, output);
  }
  pool_pixels<Reduction, false>(d, problem, tile, input, output);
}

template <template <typename> class Reduction>
void pool_with(const PoolProblem& problem, const PoolTile& tile, const Byte* input, Byte* output) {
  const hn::ScalableTag<Byte> full;
  const hn::CappedTag<Byte, 32> medium;
  const hn::CappedTag<Byte, 16> small;
  const auto channels = static_cast<std::size_t>(problem.channels);
  if (channels >= hn::Lanes(full)) {
    pool_wide<Reduction>(full, problem, tile, input, output);
  } else if (channels >= hn::Lanes(medium)) {
    pool_wide<Reduction>(medium, problem, tile, input, output);
  } else if (channels >= hn::Lanes(small)) {
    pool_pixels<Reduction, false>(small, problem, tile, input, output);
  } else {
    pool_pixels<Reduction, true>(small, problem, tile, input, output);
  }
}

void pixels_kernel(const PoolProblem& problem, const PoolTile& tile, const Byte* input,
                   Byte* output) {
  const bool short_sums = pixels_in_window(problem.geometry) <= kMostPixelsOfShortSum;
  const auto pool = problem.kind == PoolKind::kMax ? pool_with<Maximum>
                    : short_sums                   ? pool_with<ShortAverage>
                                                   : pool_with<Average>;
  pool(problem, tile, input, output);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(pixels_kernel);

void pool_by_pixels(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                    std::uint8_t* output) {
  HWY_DYNAMIC_DISPATCH(pixels_kernel)(problem, tile, input, output);
}

}  // namespace qfuse::detail
#endif
