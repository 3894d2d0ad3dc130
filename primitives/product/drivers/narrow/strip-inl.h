// The two inner loops of our kernel for narrow convolutions, for each Highway target.

#if defined(QFUSE_NARROW_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_NARROW_STRIP_INL_H
#undef QFUSE_NARROW_STRIP_INL_H
#else
#define QFUSE_NARROW_STRIP_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "primitives/product/drivers/narrow/blocking.h"
#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/micro/totals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Neighbouring folds of one output row.
struct Strip {
  const std::uint8_t* corner;
  std::int64_t fold_step;
  std::int64_t folds;
  const std::int8_t* weights;
  const std::int32_t* column_terms;
  std::int32_t* sums;
};

/// Has neighbouring outputs in the lanes, and shuffles to each the two codes that it needs.
/// `kLoads`, if not 0, is NarrowBlocking::loads.
template <bool kDots, int kLoads>
HWY_NOINLINE void multiply_folds(const NarrowBlocking& b, const Strip& strip) {
  const Strip s = strip;
  const std::int64_t loads = kLoads > 0 ? kLoads : b.loads;
  const std::int64_t columns = b.fold_columns;
  const std::span<const std::int32_t> pair_offsets = b.tap_offsets;
  for_each_tile(0, s.folds, [&]<int kFolds>(std::int64_t first) QFUSE_INLINE {
    const std::int8_t* weights = s.weights;
    const std::int32_t* offsets = b.load_offsets.data();
    const std::uint8_t* shuffles = b.shuffles.data();
    for (std::int64_t column = 0; column < columns; column += kChunk) {
      Tile<kFolds> tile;
      tile.for_each([&](int /*fold*/, int v, Accumulator& sum) QFUSE_INLINE {
        sum.start_with(hn::Load(kSums, s.column_terms + column + v * kLanes));
      });
      const std::uint8_t* corner = s.corner + first * s.fold_step;
      // Most vectors need only their first load, whose place and shuffle stay in registers.
      const std::uint8_t* first_codes[kVectors];
      Bytes first_shuffles[kVectors];
      unrolled<kVectors>([&](int v) QFUSE_INLINE {
        first_codes[v] = corner + offsets[v * loads];
        first_shuffles[v] = hn::LoadU(kBytes, shuffles + v * loads * 4 * kLanes);
      });
      for (const std::int64_t pair_offset : pair_offsets) {
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          const auto pick = [&](int fold, std::int64_t load) QFUSE_INLINE {
            const std::uint8_t* codes =
                load == 0 ? first_codes[v] : corner + offsets[v * loads + load];
            return hn::TableLookupBytesOr0(
                load_in_each_block(codes + pair_offset + fold * s.fold_step),
                load == 0 ? first_shuffles[v]
                          : hn::LoadU(kBytes, shuffles + (v * loads + load) * 4 * kLanes));
          };
          Bytes pairs[kFolds];
          unrolled<kFolds>([&](int fold) QFUSE_INLINE { pairs[fold] = pick(fold, 0); });
          for (std::int64_t load = 1; load < loads; ++load) {
            unrolled<kFolds>([&](int fold) QFUSE_INLINE {
              pairs[fold] = hn::Or(pairs[fold], pick(fold, load));
            });
          }
          const Pairs taps = load_weight_pairs(weights + 2 * v * kLanes);
          unrolled<kFolds>([&](int fold) QFUSE_INLINE {
            tile.sums[fold * kVectors + v].template add_products<kDots>(
                hn::BitCast(kPairs, pairs[fold]), taps);
          });
        });
        weights += 2 * kChunk;
      }
      tile.store(s.sums + first * columns + column, columns);
      offsets += kVectors * loads;
      shuffles += kChunk * 4 * loads;
    }
  });
}

/// Has one output's depth across the lanes, and takes eight pixels at a time.
template <bool kDots>
HWY_NOINLINE void multiply_runs(const NarrowBlocking& b, const Strip& strip) {
  constexpr int kPixels = NarrowBlocking::kRunPixels;
  const Strip s = strip;
  const std::int64_t outputs = std::ssize(b.load_offsets);
  const std::int64_t pixel_step = s.fold_step / b.fold_pixels;
  const std::int64_t run_length = b.run_length;
  const std::int64_t run_room = round_up(run_length, NarrowBlocking::kRunStep);
  const std::span<const std::int32_t> run_offsets = b.tap_offsets;
  for (std::int64_t first = 0; first < s.folds * b.fold_pixels; first += kPixels) {
    const std::int8_t* weights = s.weights;
    for (std::int64_t output = 0; output < outputs; ++output) {
      const std::uint8_t* corner = s.corner + first * pixel_step + b.load_offsets[output];
      Tile<kPixels, 1> tile;
      for (const std::int32_t offset : run_offsets) {
        for (std::int64_t k = 0; k < run_length; k += 2 * kLanes) {
          const Pairs taps = load_weight_pairs(weights + k);
          tile.for_each([&](int pixel, int /*vector*/, Accumulator& sum) QFUSE_INLINE {
            const auto codes = hn::LoadU(hn::Rebind<std::uint8_t, PairTag>(),
                                         corner + offset + k + pixel * pixel_step);
            sum.add_products<kDots>(hn::PromoteTo(kPairs, codes), taps);
          });
        }
        weights += run_room;
      }
      std::int32_t totals[kPixels];
      std::int32_t* sums = s.sums + first * outputs + output;
      unrolled<kPixels / 4>([&](int i) QFUSE_INLINE {
        hn::StoreU(hn::Add(add_lanes(tile.sums + 4 * i), hn::Set(kFour, s.column_terms[output])),
                   kFour, (outputs == 1 ? sums : totals) + 4 * i);
      });
      for (int i = 0; i < kPixels && outputs > 1; ++i) sums[i * outputs] = totals[i];
    }
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
