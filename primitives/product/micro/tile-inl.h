// The inner loops of our 16-bit matrix kernel, for each Highway target.
//
// Inputs and weights are 16-bit, so that no sum saturates. That costs two multiply-adds for every
// four products of a column, and the multipliers are then the bottleneck. Winograd's identity for
// inner products (1968) trades one of the two for two additions, which any vector unit can do:
//
//   a0*b0 + a2*b2 = (a0 + b2) * (a2 + b0) - a0*a2 - b0*b2
//
// The last two terms depend on the row alone and on the column alone, so they are summed once.
// Totals wrap around in 32 bits on the way and still end exact.

#if defined(QFUSE_GEMM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_TILE_INL_H
#undef QFUSE_GEMM_TILE_INL_H
#else
#define QFUSE_GEMM_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/micro/chunk-inl.h"
#include "primitives/product/weights/byte_matrix.h"
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
#include "primitives/product/micro/tile_avx2.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

using Method = GemmBlocking::Method;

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
  /// Subtracted from the sums, if not null.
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
template <Method kMethod, int kRows, int kWidth>
HWY_INLINE void add_step(const std::int16_t* inputs, std::int64_t input_stride,
                         const std::int8_t* packed, std::int64_t width, const std::int16_t* widened,
                         std::int64_t widened_panel, Tile<kRows, kWidth>& tile) {
  const auto add_half = [&](int half, const auto& add) QFUSE_INLINE {
    Pairs weights[kWidth];
    QFUSE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      weights[v] = kMethod == Method::kPacked
                       ? load_weight_pairs(packed + 2 * (half * width + v * kLanes))
                       : hn::Load(kPairs, widened + v / kVectors * widened_panel +
                                              2 * (half * kChunk + v % kVectors * kLanes));
    }
    add(weights);
  };
  if constexpr (kMethod == Method::kInnerSums) {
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

template <Method kMethod, int kRows, int kWidth>
HWY_INLINE void add_steps(const PanelProduct& p, const std::int16_t* inputs,
                          Tile<kRows, kWidth>& tile) {
#if HWY_TARGET == HWY_AVX2 && HWY_ARCH_X86_64
  if constexpr (kMethod != Method::kPacked && kRows * kWidth == 8) {
    Accumulator* s = tile.sums;
    return add_tile_avx2<kMethod == Method::kInnerSums>(
        inputs, p.input_stride, p.widened, p.depth, s[0].first.raw, s[1].first.raw, s[2].first.raw,
        s[3].first.raw, s[4].first.raw, s[5].first.raw, s[6].first.raw, s[7].first.raw);
  }
#endif
  const std::int16_t* const end = inputs + p.depth;
  const std::int8_t* packed = p.packed;
  const std::int16_t* widened = p.widened;
  do {
    add_step<kMethod>(inputs, p.input_stride, packed, p.width, widened, p.depth * kChunk, tile);
    inputs += 4;
    if constexpr (kMethod == Method::kPacked) {
      __builtin_prefetch(packed + kPrefetchDistance);
      packed += 4 * p.width;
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
              QFUSE_INLINE { return hn::Sub(sum, hn::Set(kSums, p.row_terms[first_row + row])); });
  } else {
    store([](Sums sum, int, const std::int32_t*) QFUSE_INLINE { return sum; });
  }
}

template <Method kMethod, int kWidth>
HWY_NOINLINE void multiply_rows(const PanelProduct& product) {
  const PanelProduct p = product;
  const std::int8_t* upcoming = p.upcoming;
  for_each_tile(0, p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    for (std::int64_t i = 0; i < p.upcoming_lines; ++i, upcoming += kCacheLine) {
      __builtin_prefetch(upcoming, 0, 2);
    }
    Tile<kRows, kWidth> tile;
    add_steps<kMethod>(p, p.inputs + row * p.input_stride, tile);
    store_tile<kMethod == Method::kInnerSums>(p, row, tile);
  });
}

/// The sums of a narrow panel's other half are left as they were.
template <Method kMethod>
HWY_INLINE void multiply_panel(const PanelProduct& product) {
  if (product.width <= kChunk / 2) return multiply_rows<kMethod, (kVectors + 1) / 2>(product);
  multiply_rows<kMethod, kVectors>(product);
}

/// With 32 registers, two widened panels that lie in a row share each broadcast.
HWY_INLINE void multiply_two_panels(const PanelProduct& product) {
  if constexpr (kIsWide) multiply_rows<Method::kWidened, 2>(product);
}

/// One row times kTileRows whole panels, which share each of its broadcasts. The panels take the
/// place of a tile's rows, and give the CPU several streams to fetch ahead in.
HWY_NOINLINE inline void multiply_one_row(const std::int16_t* inputs, const std::int8_t* packed,
                                          std::int64_t depth, std::int32_t row_term, bool continues,
                                          std::int32_t* sums) {
  const std::int64_t panel_bytes = depth * kChunk;
  Tile<kTileRows> tile;
  for (const std::int16_t* const end = inputs + depth; inputs != end;
       inputs += 4, packed += 4 * kChunk) {
    QFUSE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Pairs pair = broadcast_pair(inputs + 2 * half);
      tile.for_each([&](int panel, int v, Accumulator& sum) QFUSE_INLINE {
        const std::int8_t* weights =
            packed + panel * panel_bytes + 2 * (half * kChunk + v * kLanes);
        sum.add_products(pair, load_weight_pairs(weights));
      });
    }
  }
  tile.for_each([&](int panel, int v, const Accumulator& sum) QFUSE_INLINE {
    std::int32_t* out = sums + panel * kChunk + v * kLanes;
    hn::Store(continues ? hn::Add(sum.total(), hn::Load(kSums, out))
                        : hn::Sub(sum.total(), hn::Set(kSums, row_term)),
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
  const std::uint8_t* weights = matrix.data;
  Tile<kUnpackedLoads, 4> tile;
  for (std::int64_t k = 0; k < depth; k += 2, weights += 2 * step) {
    // The next stretch of the depth. The CPU does not fetch ahead over such strides.
    __builtin_prefetch(weights + depth * step, 0, 2);
    __builtin_prefetch(weights + (depth + 1) * step, 0, 2);
    // The input that follows an odd depth is 0.
    const std::uint8_t* next = k + 1 < depth ? weights + step : weights;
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
  const std::int64_t width = product.width;
  const std::int64_t depth = product.depth;
  Tile<1> terms;
  for (std::int64_t k = 0; k < depth; k += 4, packed += 4 * width, widened += 4 * kChunk) {
    Pairs pairs[2 * kVectors];
    terms.for_each([&](int /*row*/, int v, Accumulator& term) QFUSE_INLINE {
      pairs[v] = load_weight_pairs(packed + 2 * v * kLanes);
      pairs[kVectors + v] = load_weight_pairs(packed + 2 * (width + v * kLanes));
      term.add_products(pairs[v], pairs[kVectors + v]);
    });
    QFUSE_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) hn::Store(pairs[i], kPairs, widened + 2 * i * kLanes);
  }
  terms.for_each([&](int /*row*/, int v, const Accumulator& term) QFUSE_INLINE {
    hn::Store(term.total(), kSums, product.column_terms + v * kLanes);
  });
}

/// What a row's sums have too much: its own terms of the identity, and its share of the weights'
/// zero point. The row must be followed by zeros up to a whole vector.
HWY_INLINE std::int32_t row_term(const std::int16_t* row, std::int64_t depth, bool inner_sums,
                                 std::int32_t weight_zero_point) {
  const hn::Repartition<std::uint64_t, SumTag> quads;
  const Pairs zero_point = hn::Set(kPairs, static_cast<std::int16_t>(weight_zero_point));
  Accumulator term;
  for (std::int64_t k = 0; k < depth; k += 2 * kLanes) {
    const Pairs values = hn::Load(kPairs, row + k);
    const Pairs partners = hn::BitCast(kPairs, hn::ShiftRight<32>(hn::BitCast(quads, values)));
    term.add_products(values, inner_sums ? hn::Add(partners, zero_point) : zero_point);
  }
  return hn::GetLane(hn::SumOfLanes(kSums, term.total()));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
