// The inner loops of our depthwise kernel, for each Highway target.

#if defined(QFUSE_DEPTHWISE_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_DEPTHWISE_ROW_INL_H
#undef QFUSE_DEPTHWISE_ROW_INL_H
#else
#define QFUSE_DEPTHWISE_ROW_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/kernels/chunk-inl.h"
#include "primitives/product/kernels/depthwise/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// One output row of one slab. Rows of the window that lie in the padding are left out, but there
/// is at least one.
struct RowProduct {
  const std::int16_t* const* lines;
  std::int64_t line_count;
  const std::int16_t* weights;
  std::int64_t chunk_weights;
  std::int64_t chunks;
  std::int64_t pixels;
  /// So many chunks go from the registers to the finisher, and the others to `sums`.
  std::int64_t finished_chunks;
  std::int32_t* sums;
};

/// Adds `kTapPairs` neighbouring pairs of taps. `kShared` pixels read the same entries.
template <bool kDots, int kShared, int kTapPairs, int kPixels>
HWY_INLINE void add_taps(const std::int16_t* entries, std::int64_t pixel_step,
                         const std::int16_t* weights, bool starts, Tile<kPixels>& tile) {
  constexpr int kEntries = (kPixels - 1) / kShared + kTapPairs;
  QFUSE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    Pairs codes[kEntries];
    QFUSE_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      codes[i] = hn::Load(kPairs, entries + i * pixel_step + 2 * v * kLanes);
      if (kShared == 2) codes[i] = held(codes[i]);
    }
    QFUSE_UNROLL
    for (int i = 0; i < kTapPairs * kShared; ++i) {
      const Pairs taps = held(hn::Load(kPairs, weights + i * kEntry + 2 * v * kLanes));
      QFUSE_UNROLL
      for (int pixel = i % kShared; pixel < kPixels; pixel += kShared) {
        Accumulator& sum = tile.sums[pixel * kVectors + v];
        const Pairs& pair = codes[i / kShared + pixel / kShared];
        starts&& i < kShared ? sum.start_with_products(taps, pair)
                             : sum.add_products<kDots>(taps, pair);
      }
    }
  }
}

/// If `kTapPairs` is not 0, it is their count, and all steps are one entry.
template <bool kDots, bool kTwins, int kTapPairs>
HWY_NOINLINE void multiply_row(const DepthwiseBlocking& b, const RowProduct& product,
                               const ByteFinisher& of_row) {
  constexpr int kShared = kTwins ? 2 : 1;
  constexpr int kAtOnce = kTapPairs > 0 ? kTapPairs : 1;
  constexpr bool kUnitSteps = kTwins || kTapPairs > 0;
  const RowProduct p = product;
  const ByteFinisher finisher = of_row;
  const std::int64_t tap_pairs = kTapPairs > 0 ? kTapPairs : b.tap_pairs;
  const std::int64_t pixel_step = (kUnitSteps ? 1 : b.pixel_entries) * kEntry;
  const std::int64_t tap_step = (kUnitSteps ? 1 : b.tap_entries) * kEntry;
  const std::int64_t chunk_step = b.line_entries * kEntry;
  const auto multiply_tiles = [&]<int kPixels>(std::int64_t first) QFUSE_INLINE {
    for (std::int64_t chunk = 0; chunk < p.chunks; ++chunk) {
      Tile<kPixels> tile;
      const std::int16_t* weights = p.weights + chunk * p.chunk_weights;
      const std::int64_t start = chunk * chunk_step + first / kShared * pixel_step;
      const auto add_line = [&](const std::int16_t* entries, bool starts) QFUSE_INLINE {
        for (std::int64_t done = 0; done < tap_pairs; done += kAtOnce) {
          add_taps<kDots, kShared, kAtOnce>(entries, pixel_step, weights, starts, tile);
          entries += tap_step;
          weights += kAtOnce * kShared * kEntry;
        }
      };
      if constexpr (kTapPairs > 0) add_line(p.lines[0] + start, true);
      for (std::int64_t line = kTapPairs > 0 ? 1 : 0; line < p.line_count; ++line) {
        add_line(p.lines[line] + start, false);
      }
      if (chunk < p.finished_chunks) {
        finisher.finish<kPixels, false>(first, chunk * kChunk, [&](int pixel, int v) QFUSE_INLINE {
          return tile.at(pixel, v);
        });
      } else {
        tile.store(p.sums + (first * p.chunks + chunk) * kChunk, p.chunks * kChunk);
      }
    }
  };
  if constexpr (kIsWide) {
    // With 32 registers, 16 sums leave room for the entries that twins share.
    for_each_halving<kTwins && kTapPairs == 2 ? 16 : kTileRows>(p.pixels, multiply_tiles);
  } else {
    for_each_tile(0, p.pixels, multiply_tiles);
  }
}

// Most windows are 3 or 5 wide. Loops of their own for CPUs before AVX2 would only slow the build.
template <bool kDots>
HWY_INLINE auto row_multiplier(const DepthwiseBlocking& b) {
  if constexpr (kMayHaveDots || !HWY_ARCH_X86) {
    if (b.twins && b.tap_pairs == 2) return multiply_row<kDots, true, 2>;
    if (b.twins && b.tap_pairs == 3) return multiply_row<kDots, true, 3>;
    if (!b.twins && b.tap_pairs == 2 && b.pixel_entries == 1 && b.tap_entries == 1) {
      return multiply_row<kDots, false, 2>;
    }
  }
  return b.twins ? multiply_row<kDots, true, 0> : multiply_row<kDots, false, 0>;
}

/// Widens the packed weights of `channels`. For twins, each pair is followed by the one a tap
/// before.
HWY_INLINE void widen_weights(const DepthwiseBlocking& b, const std::int8_t* packed,
                              std::int64_t channels, std::int16_t* weights) {
  const hn::RebindToUnsigned<SumTag> bits;
  const bool twins = b.twins;
  const std::int64_t pairs = b.y.window * b.tap_pairs;
  for (; channels > 0; channels -= kChunk) {
    // Each row of an odd window ends with a zero, which the next row's twin starts with.
    hn::Vec<decltype(bits)> before[kVectors];
    unrolled<kVectors>([&](int v) QFUSE_INLINE { before[v] = hn::Zero(bits); });
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        const Pairs taps = load_weight_pairs(packed + 2 * v * kLanes);
        hn::Store(taps, kPairs, weights + 2 * v * kLanes);
        if (!twins) return;
        const auto both = hn::BitCast(bits, taps);
        const auto moved = hn::Or(hn::ShiftRight<16>(before[v]), hn::ShiftLeft<16>(both));
        hn::Store(hn::BitCast(kPairs, moved), kPairs, weights + kEntry + 2 * v * kLanes);
        before[v] = both;
      });
      weights += twins ? 2 * kEntry : kEntry;
      packed += 2 * std::min(kChunk, channels);
    }
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
