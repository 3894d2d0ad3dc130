// The inner loops of our 16-bit micro-kernels, for each Highway target.
//
// Inputs and weights are 16-bit, so that no sum saturates. That costs two multiply-adds for every
// four products of a column, and the multipliers are then the bottleneck. Winograd's identity for
// inner products (1968) trades one of the two for two additions, which any vector unit can do:
//
//   a0*b0 + a2*b2 = (a0 + b2) * (a2 + b0) - a0*a2 - b0*b2
//
// The last two terms depend on the row alone and on the column alone, so they are summed once.
// Totals wrap around in 32 bits on the way and still end exact.

#if defined(QFUSE_WORD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_WORD_TILE_INL_H
#undef QFUSE_WORD_TILE_INL_H
#else
#define QFUSE_WORD_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "lib/support/integers.h"
#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/weights/byte_matrix.h"
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
#include "primitives/product/micro/word_tile_avx2.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

enum class WordMethod : std::uint8_t {
  kPacked,     ///< Widens weights as it reads them. For a few rows, which read them only once.
  kWidened,    ///< Widens a stretch of weights into the first-level cache, for all rows to share.
  kInnerSums,  ///< The same with half the multiplications.
};

/// The pairs of a vector of quads: those of the even bytes for `half` 0, and else of the odd ones.
HWY_INLINE Pairs widen_half(const std::int8_t* quads, int half) {
  const Pairs bytes = load_quads(quads);
  return half == 0 ? even_bytes(bytes) : odd_bytes(bytes);
}

/// Some rows times one panel of 16 columns, over a stretch of the depth.
struct PanelProduct {
  const std::int16_t* inputs;
  std::int64_t input_stride;
  std::int64_t rows;
  std::int64_t depth;
  /// A packed panel, its width, and the room where all methods but kPacked prepare it.
  const std::int8_t* packed;
  std::int64_t width;
  std::int16_t* widened;
  /// Added to the sums, if not null.
  const std::int32_t* row_terms;
  std::int32_t* column_terms;
  /// Whether the sums hold an earlier stretch of the depth, which is added to.
  bool continues;
  std::int32_t* sums;
  std::int64_t sum_stride;
  /// Cache lines to fetch meanwhile, so many for each tile.
  const std::int8_t* upcoming;
  std::int64_t upcoming_lines;
};

/// Adds the four products of each row and column that start at `inputs`.
template <WordMethod kMethod, int kRows, int kWidth>
HWY_INLINE void add_step(const std::int16_t* inputs, std::int64_t input_stride,
                         const std::int8_t* packed, const std::int16_t* widened,
                         std::int64_t widened_panel, Tile<kRows, kWidth>& tile) {
  const auto add_half = [&](int half, const auto& add) QFUSE_INLINE {
    Pairs weights[kWidth];
    QFUSE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      weights[v] = kMethod == WordMethod::kPacked
                       ? widen_half(packed + 4 * v * kLanes, half)
                       : hn::Load(kPairs, widened + v / kVectors * widened_panel +
                                              2 * (half * kChunk + v % kVectors * kLanes));
    }
    add(weights);
  };
  if constexpr (kMethod == WordMethod::kInnerSums) {
    add_half(0, [&](const Pairs* first) QFUSE_INLINE {
      add_half(1, [&](const Pairs* second) QFUSE_INLINE {
        tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
          sum.add_products(hn::Add(broadcast_pair(inputs + row * input_stride), second[v]),
                           hn::Add(broadcast_pair(inputs + row * input_stride + 2), first[v]));
        });
      });
    });
  } else {
    QFUSE_UNROLL
    for (int half = 0; half < 2; ++half) {
      add_half(half, [&](const Pairs* weights) QFUSE_INLINE {
        tile.for_each([&](int row, int v, Accumulator& sum) QFUSE_INLINE {
          sum.add_products(broadcast_pair(inputs + row * input_stride + 2 * half), weights[v]);
        });
      });
    }
  }
}

template <WordMethod kMethod, int kRows, int kWidth>
HWY_INLINE void add_steps(const PanelProduct& p, const std::int16_t* inputs,
                          Tile<kRows, kWidth>& tile) {
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
  if constexpr (kMethod != WordMethod::kPacked && kRows * kWidth == 8) {
    Accumulator* s = tile.sums;
    return add_tile_avx2<kMethod == WordMethod::kInnerSums>(
        inputs, p.input_stride, p.widened, p.depth, s[0].first.raw, s[1].first.raw, s[2].first.raw,
        s[3].first.raw, s[4].first.raw, s[5].first.raw, s[6].first.raw, s[7].first.raw);
  }
#endif
  const std::int16_t* const end = inputs + p.depth;
  const std::int8_t* packed = p.packed;
  const std::int16_t* widened = p.widened;
  do {
    add_step<kMethod>(inputs, p.input_stride, packed, widened, p.depth * kChunk, tile);
    inputs += 4;
    if constexpr (kMethod == WordMethod::kPacked) {
      __builtin_prefetch(packed + kPrefetchDistance);
      packed += 4 * kChunk;
    } else {
      widened += 4 * kChunk;
    }
  } while (inputs != end);
}

template <bool kHasColumnTerms, int kRows, int kWidth>
HWY_INLINE void store_tile(const PanelProduct& p, std::int64_t first_row,
                           Tile<kRows, kWidth>& tile) {
  const auto store = [&](const auto& correct) QFUSE_INLINE {
    tile.for_each([&](int row, int v, const Accumulator& accumulator) QFUSE_INLINE {
      std::int32_t* out = p.sums + (first_row + row) * p.sum_stride + v * kLanes;
      Sums sum = accumulator.total();
      if constexpr (kHasColumnTerms) {
        sum = hn::Sub(sum, hn::Load(kSums, p.column_terms + v * kLanes));
      }
      hn::Store(correct(sum, row, out), kSums, out);
    });
  };
  if (p.continues) {
    store([&](Sums sum, int, const std::int32_t* out)
              QFUSE_INLINE { return hn::Add(sum, hn::Load(kSums, out)); });
  } else if (p.row_terms != nullptr) {
    store([&](Sums sum, int row, const std::int32_t*)
              QFUSE_INLINE { return hn::Add(sum, hn::Set(kSums, p.row_terms[first_row + row])); });
  } else {
    store([](Sums sum, int, const std::int32_t*) QFUSE_INLINE { return sum; });
  }
}

template <WordMethod kMethod, int kWidth>
HWY_NOINLINE void multiply_rows(const PanelProduct& product) {
  const PanelProduct p = product;
  const std::int8_t* upcoming = p.upcoming;
  for_each_tile(0, p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    for (std::int64_t i = 0; i < p.upcoming_lines; ++i, upcoming += kCacheLine) {
      __builtin_prefetch(upcoming, 0, 2);
    }
    Tile<kRows, kWidth> tile;
    add_steps<kMethod>(p, p.inputs + row * p.input_stride, tile);
    store_tile<kMethod == WordMethod::kInnerSums>(p, row, tile);
  });
}

/// The sums of a narrow panel's other half are left as they were.
template <WordMethod kMethod>
HWY_INLINE void multiply_panel(const PanelProduct& product) {
  if (product.width <= kChunk / 2) return multiply_rows<kMethod, (kVectors + 1) / 2>(product);
  multiply_rows<kMethod, kVectors>(product);
}

/// With 32 registers, two widened panels that lie in a row share each broadcast.
HWY_INLINE void multiply_two_panels(const PanelProduct& product) {
  if constexpr (kIsWide) multiply_rows<WordMethod::kWidened, 2>(product);
}

/// One row times kTileRows whole panels, which share each of its broadcasts. The panels take the
/// place of a tile's rows, and give the CPU several streams to fetch ahead in.
HWY_NOINLINE inline void multiply_one_row(const std::int16_t* inputs, const std::int8_t* packed,
                                          std::int64_t panel_bytes, std::int64_t depth,
                                          std::int32_t row_term, bool continues,
                                          std::int32_t* sums) {
  Tile<kTileRows> tile;
  for (const std::int16_t* const end = inputs + depth; inputs != end;
       inputs += 4, packed += 4 * kChunk) {
    QFUSE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Pairs pair = broadcast_pair(inputs + 2 * half);
      tile.for_each([&](int panel, int v, Accumulator& sum) QFUSE_INLINE {
        sum.add_products(pair, widen_half(packed + panel * panel_bytes + 4 * v * kLanes, half));
      });
    }
  }
  tile.for_each([&](int panel, int v, const Accumulator& sum) QFUSE_INLINE {
    std::int32_t* out = sums + panel * kChunk + v * kLanes;
    hn::Store(continues ? hn::Add(sum.total(), hn::Load(kSums, out))
                        : hn::Add(sum.total(), hn::Set(kSums, row_term)),
              kSums, out);
  });
}

/// multiply_unpacked() takes a whole cache line of each row of weights, where registers allow.
constexpr int kUnpackedLoads = kLanes == 8 ? 2 : 1;
constexpr std::int64_t kUnpackedColumns = kUnpackedLoads * 4 * kLanes;

/// Adds one row times kUnpackedColumns columns of `[depth, N]` weights to `sums`. The weights count
/// as `byte ^ flip`, unsigned.
HWY_NOINLINE inline void multiply_unpacked(const std::int16_t* inputs, const ByteMatrix& matrix,
                                           std::uint8_t flip, std::int64_t depth,
                                           std::int32_t* sums) {
  const Bytes flips = hn::Set(kBytes, flip);
  const Bytes zero = hn::Zero(kBytes);
  const std::int64_t step = matrix.row_step;
  Tile<kUnpackedLoads, 4> tile;
  for (std::int64_t k = 0; k < round_up(depth, 4); k += 2) {
    // A pair of inputs belongs to rows that are two apart. Those past the depth are 0.
    const std::int64_t row = k - k % 4 / 2;
    const std::uint8_t* weights = matrix.data + std::min(row, depth - 1) * step;
    const std::uint8_t* next = matrix.data + std::min(row + 2, depth - 1) * step;
    // The next stretch of the depth. The CPU does not fetch ahead over such strides.
    __builtin_prefetch(weights + depth * step, 0, 2);
    __builtin_prefetch(next + depth * step, 0, 2);
    const Pairs pair = broadcast_pair(inputs + k);
    unrolled<kUnpackedLoads>([&](int i) QFUSE_INLINE {
      const Bytes first = hn::Xor(hn::LoadU(kBytes, weights + i * 4 * kLanes), flips);
      const Bytes second = hn::Xor(hn::LoadU(kBytes, next + i * 4 * kLanes), flips);
      const auto add = [&](Bytes both, Accumulator* two) QFUSE_INLINE {
        two[0].add_products(pair, hn::BitCast(kPairs, hn::InterleaveLower(kBytes, both, zero)));
        two[1].add_products(pair, hn::BitCast(kPairs, hn::InterleaveUpper(kBytes, both, zero)));
      };
      add(hn::InterleaveLower(kBytes, first, second), tile.sums + 4 * i);
      add(hn::InterleaveUpper(kBytes, first, second), tile.sums + 4 * i + 2);
    });
  }
  // Interleaving keeps to blocks of 128 bits, so each vector has four columns of each block.
  HWY_ALIGN std::int32_t mixed[kUnpackedColumns];
  tile.store(mixed, 4 * kLanes);
  const hn::Full128<std::int32_t> four;
  unrolled<kUnpackedColumns / 4>([&](int i) QFUSE_INLINE {
    const std::int32_t* from =
        mixed + i / kLanes * 4 * kLanes + i % 4 * kLanes + i % kLanes / 4 * 4;
    hn::Store(hn::Add(hn::Load(four, from), hn::Load(four, sums + 4 * i)), four, sums + 4 * i);
  });
}

/// Widens the packed panel, and sums the columns' own terms.
HWY_NOINLINE inline void widen_panel(const PanelProduct& product) {
  const std::int8_t* packed = product.packed;
  std::int16_t* widened = product.widened;
  const std::int64_t depth = product.depth;
  Tile<1> terms;
  for (std::int64_t k = 0; k < depth; k += 4, packed += 4 * kChunk, widened += 4 * kChunk) {
    Pairs pairs[2 * kVectors];
    terms.for_each([&](int /*row*/, int v, Accumulator& term) QFUSE_INLINE {
      pairs[v] = widen_half(packed + 4 * v * kLanes, 0);
      pairs[kVectors + v] = widen_half(packed + 4 * v * kLanes, 1);
      term.add_products(pairs[v], pairs[kVectors + v]);
    });
    QFUSE_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) hn::Store(pairs[i], kPairs, widened + 2 * i * kLanes);
  }
  terms.for_each([&](int /*row*/, int v, const Accumulator& term) QFUSE_INLINE {
    hn::Store(term.total(), kSums, product.column_terms + v * kLanes);
  });
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
