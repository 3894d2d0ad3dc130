// The inner loops of our 8-bit matrix kernel, for each Highway target.
//
// It multiplies uint8 by int8 as oneDNN does, with a quarter fewer instructions than 16-bit
// operands take. Without VNNI that adds neighbouring products in 16 bits, so the weights are
// trimmed until none can saturate, and what was trimmed off is multiplied afterwards; see
// QuadLayout.

#if defined(QFUSE_GEMM_BYTE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_BYTE_TILE_INL_H
#undef QFUSE_GEMM_BYTE_TILE_INL_H
#else
#define QFUSE_GEMM_BYTE_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/kernels/chunk-inl.h"
#include "primitives/product/kernels/gemm/quad_layout.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Adds the four products in each 32-bit lane.
template <bool kDots>
HWY_INLINE void add_byte_products(Pairs codes, Pairs weights, Accumulator& sum) {
  if constexpr (kDots) {
    sum.add_dot<kDots>(codes, weights);
  } else {
    sum.add_products(multiply_bytes(codes, weights), hn::Set(kPairs, 1));
  }
}

/// Some rows times some neighbouring panels, over the whole depth.
struct ByteProduct {
  const std::uint8_t* codes;
  std::int64_t code_stride;
  std::int64_t rows;
  std::int64_t depth;
  const std::int8_t* panels;
  /// Those of QuadLayout, the index from the first of these panels on.
  const std::uint32_t* index;
  const Remainder* remainders;
  /// Added to the sums. The second may be null.
  const std::int32_t* column_terms;
  const std::int32_t* row_terms;
  /// Where the sums of these rows and panels go: to `finisher`, or else to `sums`.
  const ByteFinisher* finisher;
  std::int32_t* sums;
  std::int64_t sum_stride;
  /// Cache lines to fetch meanwhile, so many for each tile of rows.
  const std::int8_t* upcoming;
  std::int64_t upcoming_lines;
};

/// Adds the remainders of the tile's vector `v`, which starts at `column`.
template <int kRows, int kWidth>
HWY_INLINE void add_remainders(const ByteProduct& p, const std::uint8_t* codes, std::int64_t column,
                               int v, const std::int8_t*& upcoming, Tile<kRows, kWidth>& tile) {
  static constexpr auto kOneLane = [] {
    std::array<std::int32_t, 2 * kChunk> masks{};
    masks[kChunk] = 0xFF;
    return masks;
  }();
  const std::int64_t lane = column & (kChunk - 1);
  const std::uint32_t* lists = p.index + (column >> 4) * QuadLayout::kLists + (lane >> 3);
  QFUSE_UNROLL
  for (std::int64_t negative = 0; negative < 2; ++negative) {
    const Remainder* const end = p.remainders + lists[2 * negative + (kIsWide ? 2 : 1)];
    for (const Remainder* r = p.remainders + lists[2 * negative]; r != end; ++r) {
      const Sums mask = hn::LoadU(kSums, kOneLane.data() + kChunk + lane - r->column);
      const Pairs weight = hn::And(broadcast_pair(r), hn::BitCast(kPairs, mask));
      // For one row, memory is the bottleneck, and must not be idle meanwhile.
      if constexpr (kRows == 1) __builtin_prefetch(upcoming += kCacheLine, 0, 2);
      const std::uint8_t* code = codes + r->row;
      unrolled<kRows>([&](int row) QFUSE_INLINE {
        // The product is not negative and fills the low half of its lane, so it needs no widening.
        const Sums product =
            hn::BitCast(kSums, multiply_bytes(broadcast_pair(code + row * p.code_stride), weight));
        Accumulator& sum = tile.sums[row * kWidth + v];
        negative != 0 ? sum.subtract(product) : sum.add(product);
      });
    }
  }
}

template <bool kDots, int kRows, int kWidth>
HWY_INLINE void multiply_byte_tile(const ByteProduct& p, const ByteFinisher& finisher,
                                   std::int64_t row, std::int64_t column) {
  Tile<kRows, kWidth> tile;
  tile.for_each([&](int /*row*/, int v, Accumulator& sum) QFUSE_INLINE {
    sum.start_with(hn::Load(kSums, p.column_terms + column + v * kLanes));
  });
  const std::uint8_t* const codes = p.codes + row * p.code_stride;
  const std::int64_t panel_bytes = p.depth * kChunk;
  const std::int8_t* weights = p.panels + column * p.depth;
  const std::uint8_t* four = codes;
  const std::uint8_t* const end = codes + p.depth;
  do {
    tile.for_each([&](int r, int v, Accumulator& sum) QFUSE_INLINE {
      add_byte_products<kDots>(
          broadcast_pair(four + r * p.code_stride),
          load_quads(weights + v / kVectors * panel_bytes + v % kVectors * 4 * kLanes), sum);
    });
    if constexpr (kWidth <= kVectors) __builtin_prefetch(weights + kPrefetchDistance);
    four += 4;
    weights += 4 * kChunk;
  } while (four != end);

  if constexpr (kDots) {
    if (p.row_terms != nullptr) {
      tile.for_each([&](int r, int /*vector*/, Accumulator& sum)
                        QFUSE_INLINE { sum.add(hn::Set(kSums, p.row_terms[row + r])); });
    }
  } else if (p.index != nullptr) {
    const std::int8_t* upcoming = p.panels + (column + kWidth * kLanes) * p.depth;
    unrolled<kWidth>([&](int v) QFUSE_INLINE {
      add_remainders(p, codes, column + v * kLanes, v, upcoming, tile);
    });
  }
  if constexpr (kWidth >= kVectors) {
    if (p.finisher != nullptr) {
      constexpr int kAtOnce = kIsWide ? kWidth : 1;
      return unrolled<kWidth / kVectors / kAtOnce>([&](int panel) QFUSE_INLINE {
        finisher.finish<kRows, kAtOnce>(
            row, column + panel * kChunk,
            [&](int r, int v) QFUSE_INLINE { return tile.at(r, panel * kVectors + v); });
      });
    }
  }
  tile.store(p.sums + row * p.sum_stride + column, p.sum_stride);
}

/// Does the columns from `first` to `end`, which are whole tiles of `kWidth` vectors.
template <bool kDots, int kMostRows, int kWidth>
HWY_NOINLINE void multiply_byte_tiles(const ByteProduct& product, std::int64_t first,
                                      std::int64_t end) {
  const ByteProduct p = product;
  const ByteFinisher finisher = p.finisher != nullptr ? *p.finisher : ByteFinisher();
  const std::int8_t* upcoming = p.upcoming;
  for_each_halving<kMostRows>(p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    for (std::int64_t i = 0; i < p.upcoming_lines; ++i, upcoming += kCacheLine) {
      __builtin_prefetch(upcoming, 0, 2);
    }
    for (std::int64_t column = first; column < end; column += kWidth * kLanes) {
      multiply_byte_tile<kDots, kRows, kWidth>(p, finisher, row, column);
    }
  });
}

/// With a finisher, `columns` must be whole panels.
template <bool kDots>
HWY_INLINE void multiply_byte_panels(const ByteProduct& p, std::int64_t columns) {
  // VNNI needs no register for a product, and more sums to hide its latency.
  constexpr int kRows = kIsWide || kDots ? 6 : kTileRows;
  std::int64_t done = 0;
  const auto take = [&]<int kMostRows, int kWidth>() QFUSE_INLINE {
    // Up to half a panel may be computed in vain.
    const std::int64_t step = kWidth * kLanes;
    const std::int64_t end = done + (round_up(columns, std::max(kLanes, 8)) - done) / step * step;
    if (end > done) multiply_byte_tiles<kDots, kMostRows, kWidth>(p, done, end);
    done = end;
  };
  if constexpr (kIsWide) {
    take.template operator()<kRows, 4>();
    take.template operator()<kRows, 2>();
  } else if (p.rows == 1) {
    // Several panels give the CPU several streams to fetch ahead in.
    take.template operator()<1, 8>();
  }
  take.template operator()<kRows, kVectors>();
  if constexpr (!kIsWide) take.template operator()<kRows, kVectors / 2>();
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
