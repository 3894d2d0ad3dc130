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

#include "primitives/product/drivers/gemm/quad_layout.h"
#include "primitives/product/epilogue/finisher-inl.h"
#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/micro/remainders-inl.h"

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
  std::int64_t chain;
  const std::int8_t* panels;
  /// Those of QuadLayout, the index from the first of these panels on.
  const std::uint32_t* index;
  const Remainder* remainders;
  /// So many of the first rows are turned in bands. The sums of one band start as zeros.
  std::int64_t banded_rows;
  const std::int32_t* band_quads;
  std::int32_t* band_sums;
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
  /// The widest tiles would stall on so many at once. They move on by these bytes with each quad.
  std::int64_t upcoming_step;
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

/// What the loop over a tile's depth needs of a ByteProduct.
struct QuadSteps {
  HWY_INLINE void fetch_ahead() {
    if constexpr (kIsWide) __builtin_prefetch(upcoming += upcoming_step, 0, 2);
  }

  /// Whole pairs of quads, and short of the end, since the plain loop runs at least once.
  [[nodiscard]] std::int64_t chained_depth() const { return (depth - 4) / 8 * 8; }

  std::int64_t code_stride;
  std::int64_t depth;
  const std::int8_t* upcoming;
  std::int64_t upcoming_step;
};

/// Calls `visit(codes, weights, sum)` for one quad of each row and vector.
template <int kRows, int kWidth, typename Visit>
HWY_INLINE void for_each_quad(QuadSteps& p, const std::uint8_t* codes, const std::int8_t* weights,
                              Tile<kRows, kWidth>& tile, const Visit& visit) {
  const std::int64_t panel_bytes = p.depth * kChunk;
  tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
    visit(broadcast_pair(codes + row * p.code_stride),
          load_quads(weights + v / kVectors * panel_bytes + v % kVectors * 4 * kLanes), sum);
  });
  if constexpr (kWidth <= kVectors) __builtin_prefetch(weights + kPrefetchDistance);
  p.fetch_ahead();
}

/// Adds a tile's products up to chained_depth() to `totals`. The registers hold the sums of a chain
/// in 16 bits, so that each chain is widened once.
template <int kRows, int kWidth>
HWY_NOINLINE void add_chains(QuadSteps p, std::int64_t chain, const std::uint8_t* codes,
                             const std::int8_t* weights, std::int32_t* HWY_RESTRICT totals) {
  const std::uint8_t* const end = codes + p.chained_depth();
  Tile<kRows, kWidth> tile;
  do {
    const std::uint8_t* const chain_end = codes + std::min(4 * chain, end - codes);
    for_each_quad(p, codes, weights, tile, [](Pairs x, Pairs w, Accumulator& sum) QFUSE_INLINE {
      sum.first = hn::BitCast(kSums, multiply_bytes(x, w));
    });
    codes += 4;
    weights += 4 * kChunk;
    do {
      for_each_quad(p, codes, weights, tile, [](Pairs x, Pairs w, Accumulator& sum) QFUSE_INLINE {
        sum.add_to_halves(multiply_bytes(x, w));
      });
      codes += 4;
      weights += 4 * kChunk;
    } while (codes != chain_end);
    // Without this GCC would keep the totals in registers too, and spill both.
    asm volatile("" : "+r"(totals) : : "memory");
    tile.for_each([&](int row, int v, const Accumulator& sum) QFUSE_INLINE {
      Accumulator wide;
      wide.start_with_products(hn::BitCast(kPairs, sum.first), hn::Set(kPairs, 1));
      std::int32_t* total = totals + (row * kWidth + v) * kLanes;
      hn::Store(hn::Add(wide.total(), hn::Load(kSums, total)), kSums, total);
    });
  } while (codes != end);
}

/// multiply_bytes() that reads the weights itself. GCC would load them apart, and lack registers.
HWY_INLINE Pairs multiply_stored_bytes(Pairs codes, const std::int8_t* weights) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  Pairs products;
  asm("vpmaddubsw %2, %1, %0"
      : "=v"(products.raw)
      : "v"(codes.raw), "m"(*reinterpret_cast<const decltype(codes.raw)*>(weights)));
  return products;
#else
  return multiply_bytes(codes, load_quads(weights));
#endif
}

/// add_chains() for chains of two quads, which are too short to repay keeping the totals in memory.
template <int kRows, int kWidth>
HWY_NOINLINE void add_short_chains(QuadSteps p, const std::uint8_t* codes,
                                   const std::int8_t* weights, std::int32_t* totals) {
  constexpr int kPanels = (kWidth + kVectors - 1) / kVectors;
  Tile<kRows, kWidth> tile;
  tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
    sum.start_with(hn::Load(kSums, totals + (row * kWidth + v) * kLanes));
  });
  const std::int8_t* panels[kPanels];
  unrolled<kPanels>([&](int i) { panels[i] = weights + i * p.depth * kChunk; });
  const std::uint8_t* const end = codes + p.chained_depth();
  do {
    // Intel's CPUs split an instruction whose address has an index, so each panel keeps a pointer.
    unrolled<kPanels>([&](int i) { asm("" : "+r"(panels[i])); });
    tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
      const std::uint8_t* eight = codes + row * p.code_stride;
      const std::int8_t* quads = panels[v / kVectors] + v % kVectors * 4 * kLanes;
      const Pairs first = kIsWide ? multiply_stored_bytes(broadcast_pair(eight), quads)
                                  : multiply_bytes(broadcast_pair(eight), load_quads(quads));
      const Pairs second = multiply_stored_bytes(broadcast_pair(eight + 4), quads + 4 * kChunk);
      sum.add_products(hn::Add(first, second), hn::Set(kPairs, 1));
    });
    if constexpr (kPanels == 1) {
      __builtin_prefetch(panels[0] + kPrefetchDistance);
      __builtin_prefetch(panels[0] + kPrefetchDistance + kCacheLine);
    }
    p.fetch_ahead();
    p.fetch_ahead();
    unrolled<kPanels>([&](int i) { panels[i] += 8 * kChunk; });
  } while ((codes += 8) != end);
  tile.store(totals, kWidth * kLanes);
}

template <bool kDots, int kRows, int kWidth>
HWY_INLINE void multiply_byte_tile(const ByteProduct& p, const ByteFinisher& finisher,
                                   QuadSteps steps, std::int64_t row, std::int64_t column) {
  Tile<kRows, kWidth> tile;
  tile.for_each([&](int /*row*/, int v, Accumulator& sum) QFUSE_INLINE {
    sum.start_with(hn::Load(kSums, p.column_terms + column + v * kLanes));
  });
  const std::uint8_t* const codes = p.codes + row * p.code_stride;
  const std::int8_t* weights = p.panels + column * p.depth;
  const std::uint8_t* four = codes;
  if (!kDots && p.chain > 1) {
    HWY_ALIGN std::int32_t totals[kRows * kWidth * kLanes];
    tile.store(totals, kWidth * kLanes);
    p.chain == 2 ? add_short_chains<kRows, kWidth>(steps, codes, weights, totals)
                 : add_chains<kRows, kWidth>(steps, p.chain, codes, weights, totals);
    tile.for_each([&](int r, int v, Accumulator& sum) QFUSE_INLINE {
      sum.start_with(hn::Load(kSums, totals + (r * kWidth + v) * kLanes));
    });
    four += steps.chained_depth();
    weights += steps.chained_depth() * kChunk;
  }
  do {
    for_each_quad(steps, four, weights, tile, [](Pairs x, Pairs w, Accumulator& sum) QFUSE_INLINE {
      add_byte_products<kDots>(x, w, sum);
    });
    four += 4;
    weights += 4 * kChunk;
  } while (four != codes + p.depth);

  if constexpr (kDots) {
    if (p.row_terms != nullptr) {
      tile.for_each([&](int r, int /*vector*/, Accumulator& sum)
                        QFUSE_INLINE { sum.add(hn::Set(kSums, p.row_terms[row + r])); });
    }
  } else if (kMayTurnBands && kRows == 4 && row < p.banded_rows) {
    if constexpr (kRows == 4) {
      take_band_sums(p.band_sums + column * kBandRows + row % kBandRows, tile);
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
    for (std::int64_t i = 0; !kIsWide && i < p.upcoming_lines; ++i, upcoming += kCacheLine) {
      __builtin_prefetch(upcoming, 0, 2);
    }
    if (!kDots && kMayTurnBands && row < p.banded_rows && row % kBandRows == 0) {
      multiply_band(p.index + first / kChunk * QuadLayout::kLists, p.remainders,
                    divide_up(end - first, kChunk), p.band_quads + row * p.depth / 4,
                    p.band_sums + first * kBandRows);
    }
    for (std::int64_t column = first; column < end; column += kWidth * kLanes) {
      const QuadSteps steps{p.code_stride, p.depth, upcoming, p.upcoming_step * kWidth / 4};
      multiply_byte_tile<kDots, kRows, kWidth>(p, finisher, steps, row, column);
      if constexpr (kIsWide) upcoming += p.depth / 4 * steps.upcoming_step;
    }
  });
}

/// ByteProduct::upcoming_step that fetches as many weights as the rows' tiles read, if it can.
HWY_INLINE std::int64_t spread_over_tiles(std::int64_t rows) {
  constexpr std::int64_t kLinesOfQuad = 4;
  return kLinesOfQuad * kCacheLine / std::max(rows / 6, kLinesOfQuad);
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
