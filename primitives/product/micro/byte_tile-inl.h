// The inner loops of the micro-kernels that multiply uint8 by int8 in place, for each Highway
// target. Without VNNI that adds neighbouring products in 16 bits, so weights that could
// saturate are split in two.

#if defined(QFUSE_BYTE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BYTE_TILE_INL_H
#undef QFUSE_BYTE_TILE_INL_H
#else
#define QFUSE_BYTE_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/micro/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// MicroKernel::multiply without VNNI, for operands whose pairs of products cannot saturate.
void multiply_pairs(const RowBlock& block, const Pass& pass);

/// Adds the four products in each 32-bit lane.
template <bool kDots>
HWY_INLINE void add_byte_products(Pairs codes, Pairs weights, Accumulator& sum) {
  if constexpr (kDots) {
    sum.add_dot<kDots>(codes, weights);
  } else {
    sum.add_products(multiply_bytes(codes, weights), hn::Set(kPairs, 1));
  }
}

/// Sets the pass's column terms to `factor` times the sums of the columns' weights.
HWY_INLINE void set_column_terms(const Pass& p, std::int32_t factor) {
  const Pairs ones = hn::Set(kPairs, 0x101);
  for (std::int64_t i = 0; i < round_up(p.columns, kChunk); i += kLanes) {
    Accumulator sum;
    if (p.column_sums != nullptr) sum.start_with(hn::LoadU(kSums, p.column_sums + i));
    const std::int8_t* weights = p.panels + i / kChunk * kChunk * p.depth + i % kChunk * 4;
    for (std::int64_t k = 0; k < p.depth && factor != 0 && p.column_sums == nullptr; k += 4) {
      // The plain addition has a shorter latency than VNNI's.
      add_byte_products<false>(ones, load_quads(weights + k * kChunk), sum);
    }
    hn::Store(hn::Mul(sum.total(), hn::Set(kSums, factor)), kSums, p.column_terms + i);
  }
}

/// The next pass's weights follow this one's, and are fetched while its first strip computes.
struct Lookahead {
  HWY_INLINE Lookahead(const RowBlock& block, const Pass& p, std::int64_t tile_rows)
      : next(p.panels + p.columns * p.depth), end(next), at_hand(p.column_terms) {
    // Any faster, and the fetches would stall the tiles.
    constexpr std::uint32_t kLeastTiles = kIsWide ? 4 : 2;
    constexpr std::uint32_t kMostTiles = 16;
    if (p.first_row > 0 || p.rows <= tile_rows || p.column_sums == nullptr) return;
    const auto tiles = static_cast<std::uint32_t>(p.rows / tile_rows);
    bytes_per_vector = 4 * kLanes / std::clamp(tiles, kLeastTiles, kMostTiles) + 1;
    end += std::min(p.columns * p.depth,
                    reinterpret_cast<const std::int8_t*>(block.weights_end) - next);
  }

  /// The loops always fetch, and on Intel's cores that is free only for the first-level cache.
  HWY_INLINE void start_tile() {
    if (next < end) return;
    next = end = static_cast<const std::int8_t*>(at_hand);
    bytes_per_vector = 0;
  }

  /// For each quad of a tile.
  template <int kWidth>
  HWY_INLINE void step() {
    __builtin_prefetch(next += kWidth * bytes_per_vector, 0, 2);
  }

  const std::int8_t* next;
  const std::int8_t* end;
  const void* at_hand;
  std::int64_t bytes_per_vector = 0;
};

/// A pass's weights in Pass::prepared, where no pair of products can saturate. Where two weights
/// add up to more than 128, the second moves to a vector of "spares", which is multiplied apart.
/// Trained weights need one for every eighth vector or so.
class SplitWeights {
 public:
  explicit HWY_INLINE SplitWeights(const Pass& p)
      : panels(reinterpret_cast<std::int8_t*>(p.prepared)),
        spares_(panels + round_up(p.columns, kChunk) * p.depth),
        places_(reinterpret_cast<std::int32_t*>(spares_ + (spares_ - panels))),
        quads_(p.depth / 4) {}

  HWY_INLINE void fill(const Pass& p) const {
    const Pairs second_byte = hn::Set(kPairs, static_cast<std::int16_t>(0xFF00));
    for (std::int64_t column = 0; column < round_up(p.columns, kChunk); column += kLanes) {
      std::int64_t at = column / kChunk * kChunk * p.depth + column % kChunk * 4;
      std::int8_t* const spares = spares_ + column * p.depth;
      std::int32_t* const places = places_of(column);
      std::int64_t count = 0;
      for (std::int64_t k = 0; k < p.depth; k += 4, at += 4 * kChunk) {
        const Pairs weights = load_quads(p.panels + at);
        const auto is_unsafe =
            hn::Gt(hn::Abs(multiply_bytes(hn::Set(kPairs, 0x101), weights)), hn::Set(kPairs, 128));
        const Pairs spare = hn::IfThenElseZero(is_unsafe, hn::And(weights, second_byte));
        hn::Store(hn::Xor(weights, spare), kPairs, reinterpret_cast<std::int16_t*>(panels + at));
        // Without a branch, which could not be predicted.
        hn::Store(spare, kPairs, reinterpret_cast<std::int16_t*>(spares + count * 4 * kLanes));
        places[count + 1] = static_cast<std::int32_t>(k);
        count += hn::AllFalse(kPairs, is_unsafe) ? 0 : 1;
        __builtin_prefetch(p.panels + at + kPrefetchDistance, 0, 2);
      }
      places[0] = static_cast<std::int32_t>(count);
    }
  }

  /// Calls `visit(k, spares)` for the vector of columns that starts at `column`.
  template <typename Visit>
  HWY_INLINE void for_each_spare(std::int64_t column, const Visit& visit) const {
    const std::int8_t* spare = spares_ + column * quads_ * 4;
    const std::int32_t* place = places_of(column);
    for (const std::int32_t* const last = place + *place; place != last; spare += 4 * kLanes)
      visit(*++place, load_quads(spare));
  }

  std::int8_t* panels;

 private:
  /// The count of the vector's spares, and then where each is in the depth.
  [[nodiscard]] HWY_INLINE std::int32_t* places_of(std::int64_t column) const {
    return places_ + static_cast<std::uint64_t>(column) / kLanes * (quads_ + 1);
  }

  std::int8_t* spares_;
  std::int32_t* places_;
  std::int64_t quads_;
};

/// The rows and columns of a pass that one size of tile does.
struct TileRange {
  std::int64_t first_row;
  std::int64_t end_row;
  std::int64_t first_column;
  std::int64_t end_column;
  /// Whether it reads SplitWeights.
  bool is_split;
};

template <bool kDots, int kRows, int kWidth>
HWY_NOINLINE void multiply_byte_tiles(const RowBlock& block, const Pass& pass, TileRange range,
                                      Lookahead& lookahead) {
  // Narrower tiles take the last columns, which nothing follows.
  constexpr bool kLooksAhead = kRows > 1 && kWidth >= (kIsWide ? 4 : 2);
  // Copies, so that a store of bytes cannot alias them and force a reload.
  const Pass p = pass;
  const bool requantizes = p.epilogue != nullptr && p.epilogue->is_plain_requantization();
  const ByteFinisher finisher =
      requantizes ? ByteFinisher(*p.epilogue, p.output_row, p.output_column) : ByteFinisher();
  const std::int64_t stride = block.stride;
  const std::uint8_t* const codes = block.codes + p.first_row * stride;
  const std::int32_t* const row_terms =
      block.has_row_terms ? block.row_terms + p.first_row : nullptr;
  const std::int32_t* const zero_points =
      block.row_zero_points != nullptr ? block.row_zero_points + p.first_row : nullptr;
  const SplitWeights split(p);
  const std::int8_t* const panels = !kDots && range.is_split ? split.panels : p.panels;
  Lookahead ahead = lookahead;
  for (std::int64_t row = range.first_row; row < range.end_row; row += kRows) {
    for (std::int64_t column = range.first_column; column < range.end_column;
         column += kWidth * kLanes) {
      if constexpr (kLooksAhead) ahead.start_tile();
      Tile<kRows, kWidth> tile;
      tile.for_each([&](int /*row*/, int v, Accumulator& sum) QFUSE_INLINE {
        sum.start_with(hn::Load(kSums, p.column_terms + column + v * kLanes));
      });
      if (zero_points != nullptr) {
        tile.for_each([&](int r, int v, Accumulator& sum) QFUSE_INLINE {
          sum.start_with(hn::Mul(hn::Load(kSums, p.column_terms + column + v * kLanes),
                                 hn::Set(kSums, zero_points[row + r])));
        });
      }
      if (HWY_UNLIKELY(row_terms != nullptr)) {
        tile.for_each([&](int r, int /*vector*/, Accumulator& sum)
                          QFUSE_INLINE { sum.add(hn::Set(kSums, row_terms[row + r])); });
      }
      const std::uint8_t* four = opaque(codes + row * stride);
      if (!kDots && range.is_split) {
        unrolled<kWidth>([&](int v) QFUSE_INLINE {
          split.for_each_spare(column + v * kLanes, [&](std::int64_t k, Pairs spare) QFUSE_INLINE {
            const std::uint8_t* quad = opaque(four + k);
            unrolled<kRows>([&](int r) QFUSE_INLINE {
              add_byte_products<false>(broadcast_pair(quad + r * stride), spare,
                                       tile.sums[r * kWidth + v]);
            });
          });
        });
      }
      const std::uint8_t* const end = four + p.depth;
      const std::int8_t* weights = opaque(panels + column * p.depth);
      do {
        tile.for_each([&](int r, int v, Accumulator& sum) QFUSE_INLINE {
          add_byte_products<kDots>(
              broadcast_pair(four + r * stride),
              load_quads(weights + v / kVectors * p.depth * kChunk + v % kVectors * 4 * kLanes),
              sum);
        });
        if constexpr (kLooksAhead) ahead.step<kWidth>();
        if constexpr (kWidth <= kVectors && kRows < 4)
          __builtin_prefetch(weights + kPrefetchDistance);
        weights += 4 * kChunk;
      } while ((four += 4) != end);
      tile.settle();
      if constexpr (kWidth >= kVectors) {
        if (requantizes) {
          constexpr int kAtOnce = kIsWide ? kWidth : 1;
          unrolled<kWidth / kVectors / kAtOnce>([&](int panel) QFUSE_INLINE {
            finisher.finish<kRows, kAtOnce>(
                row, column + panel * kChunk,
                [&](int r, int v) QFUSE_INLINE { return tile.at(r, panel * kVectors + v); },
                kIsWide && kWidth < 4 ? std::min<std::int64_t>(p.columns - column, kWidth * kChunk)
                                      : kAtOnce * kChunk);
          });
          continue;
        }
      }
      if (p.epilogue != nullptr) {
        FloatFinisher(*p.epilogue, p.output_row, p.output_column).finish(row, column, tile);
        continue;
      }
      tile.store(opaque(p.sums + row * p.sum_stride + column), p.sum_stride);
    }
  }
  lookahead = ahead;
}

template <bool kDots>
HWY_INLINE void multiply_byte_panels(const RowBlock& block, const Pass& p, bool is_split) {
  // VNNI needs no register for a product, and more sums to hide its latency.
  constexpr int kTallest = kIsWide || kDots ? 6 : kTileRows;
  if (p.first_row == 0) set_column_terms(p, block.row_zero_points ? -1 : -block.zero_point);
  if (p.first_row == 0 && is_split) SplitWeights(p).fill(p);
  Lookahead ahead(block, p, kTallest);
  std::int64_t done = 0;
  const auto take = [&]<int kMostRows, int kWidth>() QFUSE_INLINE {
    // The last vector may be computed in part in vain, unless the tile is of the widest.
    const std::int64_t step = kWidth * kLanes;
    const std::int64_t all =
        kWidth < 4 || !kIsWide ? round_up(p.columns, std::max(kLanes, 8)) : p.columns;
    const std::int64_t end = done + (all - done) / step * step;
    if (end == done) return;
    for_each_height<kMostRows>(p.rows,
                               [&]<int kRows>(std::int64_t first, std::int64_t last) QFUSE_INLINE {
                                 multiply_byte_tiles<kDots, kRows, kWidth>(
                                     block, p, {first, last, done, end, is_split}, ahead);
                               });
    done = end;
  };
  if constexpr (kIsWide) {
    take.template operator()<kTallest, 4>();
    // Narrow tiles need more rows to repay their loads and their setup.
    take.template operator()<kDots ? 8 : kTallest, 2>();
  } else if (p.rows == 1) {
    // Several panels give the CPU several streams to fetch ahead in.
    take.template operator()<1, 8>();
  }
  take.template operator()<kTallest, kVectors>();
  if constexpr (!kIsWide) take.template operator()<4, kVectors / 2>();
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
