// The inner loops of our depthwise kernel, for each Highway target.

#if defined(QFUSE_DEPTHWISE_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_DEPTHWISE_ROW_INL_H
#undef QFUSE_DEPTHWISE_ROW_INL_H
#else
#define QFUSE_DEPTHWISE_ROW_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/drivers/depthwise/lines-inl.h"
#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// One output row of one slab. Rows of the window that lie in the padding are left out, but there
/// is at least one.
struct RowProduct {
  const std::int16_t* const* lines;
  std::int64_t line_count;
  const std::int16_t* weights;
  std::int64_t chunks;
  std::int64_t pixels;
  /// So many chunks go from the registers to the finisher, and the others to `sums`.
  std::int64_t finished_chunks;
  std::int32_t* sums;
};

/// Adds `kSets` neighbouring sets of taps. `kShared` pixels read the same entries.
template <bool kDots, int kShared, int kSets, int kPixels>
HWY_INLINE void add_taps(const std::int16_t* entries, std::int64_t pixel_step,
                         const std::int16_t* weights, bool starts, Tile<kPixels>& tile) {
  constexpr int kSetEntries = kDots ? 2 : 1;
  constexpr int kEntries = (kPixels - 1) / kShared + (kSets - 1) * kSetEntries + 1;
  QFUSE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    Pairs codes[kEntries];
    QFUSE_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      codes[i] = hn::Load(kPairs, entries + i * pixel_step + 2 * v * kLanes);
      if (kShared == 2 && !kDots) codes[i] = held(codes[i]);
    }
    QFUSE_UNROLL
    for (int i = 0; i < kSets * kShared; ++i) {
      const Pairs taps = held(hn::Load(kPairs, weights + i * kEntry + 2 * v * kLanes));
      QFUSE_UNROLL
      for (int pixel = i % kShared; pixel < kPixels; pixel += kShared) {
        Accumulator& sum = tile.sums[pixel * kVectors + v];
        const Pairs& entry = codes[i / kShared * kSetEntries + pixel / kShared];
        if constexpr (kDots) {
          sum.add_dot<kDots>(entry, taps);
        } else if (starts && i < kShared) {
          sum.start_with_products(taps, entry);
        } else {
          sum.add_products(taps, entry);
        }
      }
    }
  }
}

/// If `kSets` is not 0, it is the count of sets of taps, and entries are two pixels apart.
template <bool kDots, bool kTwins, int kSets>
HWY_NOINLINE void multiply_row(const DepthwiseBlocking& b, const RowProduct& product,
                               const ByteFinisher& of_row) {
  constexpr int kShared = kTwins ? 2 : 1;
  constexpr int kAtOnce = kSets > 0 ? kSets : 1;
  constexpr int kTerms = kDots ? kEntry : 0;
  constexpr bool kFixedSteps = kTwins || kSets > 0;
  const RowProduct p = product;
  const ByteFinisher finisher = of_row;
  const std::int64_t tap_sets = kSets > 0 ? kSets : b.tap_sets;
  const std::int64_t pixel_step = (kFixedSteps ? 1 : b.pixel_entries) * kEntry;
  const std::int64_t tap_step = (kFixedSteps ? 1 + kDots : b.tap_entries) * kEntry;
  const std::int64_t chunk_step = b.line_entries * kEntry;
  const std::int64_t chunk_weights = b.chunk_weights;
  const std::int64_t all_lines = p.line_count * b.line_weights;
  const auto multiply_tiles = [&]<int kPixels>(std::int64_t first) QFUSE_INLINE {
    for (std::int64_t chunk = 0; chunk < p.chunks; ++chunk) {
      Tile<kPixels> tile;
      const std::int16_t* weights = p.weights + chunk * chunk_weights;
      if constexpr (kDots) {
        tile.for_each([&](int /*pixel*/, int v, Accumulator& sum) QFUSE_INLINE {
          sum.start_with(zero_point_terms(weights + 2 * v * kLanes, all_lines));
        });
      }
      const std::int64_t start = chunk * chunk_step + first / kShared * pixel_step;
      const auto add_line = [&](const std::int16_t* entries, bool starts) QFUSE_INLINE {
        weights += kTerms;
        for (std::int64_t done = 0; done < tap_sets; done += kAtOnce) {
          add_taps<kDots, kShared, kAtOnce>(entries, pixel_step, weights, starts, tile);
          entries += tap_step;
          weights += kAtOnce * kShared * kEntry;
        }
      };
      if constexpr (kSets > 0) add_line(p.lines[0] + start, true);
      for (std::int64_t line = kSets > 0 ? 1 : 0; line < p.line_count; ++line) {
        add_line(p.lines[line] + start, false);
      }
      if (chunk < p.finished_chunks) {
        finisher.finish<kPixels, 1, false>(first, chunk * kChunk,
                                           [&](int pixel, int v)
                                               QFUSE_INLINE { return tile.at(pixel, v); });
      } else {
        tile.store(p.sums + (first * p.chunks + chunk) * kChunk, p.chunks * kChunk);
      }
    }
  };
  if constexpr (kIsWide) {
    for_each_halving<kTileRows>(p.pixels, multiply_tiles);
  } else {
    for_each_tile(0, p.pixels, multiply_tiles);
  }
}

// Most windows are 3 or 5 wide. Loops of their own for CPUs before AVX2 would only slow the build.
template <bool kDots>
HWY_INLINE auto row_multiplier(const DepthwiseBlocking& b) {
  if constexpr (kMayHaveDots || !HWY_ARCH_X86) {
    constexpr int kOf3 = kDots ? 1 : 2;
    if (b.twins && b.tap_sets == kOf3) return multiply_row<kDots, true, kOf3>;
    if (b.twins && b.tap_sets == kOf3 + 1) return multiply_row<kDots, true, kOf3 + 1>;
    if (!b.twins && b.tap_sets == kOf3 && b.pixel_entries == 1 && (kDots || b.tap_entries == 1)) {
      return multiply_row<kDots, false, kOf3>;
    }
  }
  return b.twins ? multiply_row<kDots, true, 0> : multiply_row<kDots, false, 0>;
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
