// Multiplies the remainders of QuadLayout with rows across the lanes, for each Highway target.
//
// A remainder belongs to one column, so in a tile it keeps one lane busy. Here a band of rows is
// turned, each remainder multiplies all of them at once, and the tiles turn its sums back.

#if defined(QFUSE_GEMM_REMAINDERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_GEMM_REMAINDERS_INL_H
#undef QFUSE_GEMM_REMAINDERS_INL_H
#else
#define QFUSE_GEMM_REMAINDERS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/drivers/gemm/blocking.h"
#include "primitives/product/drivers/gemm/quad_layout.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr std::int64_t kBandRows = GemmBlocking::kBandRows;
/// Other targets have tiles of other sizes.
constexpr bool kMayTurnBands = HWY_TARGET == HWY_AVX2;

/// Reads four 32-bit values from each of kLanes lines, and calls `take(i, vector)` with the i-th of
/// every line.
template <typename Take>
HWY_INLINE void turn_lines([[maybe_unused]] const void* first, [[maybe_unused]] std::int64_t stride,
                           [[maybe_unused]] const Take& take) {
#if HWY_TARGET == HWY_AVX2
  const auto load = [&](int line) QFUSE_INLINE {
    const auto* at = static_cast<const std::uint8_t*>(first) + line * stride;
    const hn::Half<ByteTag> half;
    return hn::BitCast(kSums,
                       hn::Combine(kBytes, hn::LoadU(half, at + 4 * stride), hn::LoadU(half, at)));
  };
  Sums lines[] = {load(0), load(1), load(2), load(3)};
  transpose<std::int32_t>(lines);
  unrolled<4>([&](int i) QFUSE_INLINE { take(i, lines[i]); });
#endif
}

/// Writes each quad of the depth for all rows of a band in turn.
HWY_INLINE void turn_band(const std::uint8_t* codes, std::int64_t stride, std::int64_t depth,
                          std::int32_t* quads) {
  constexpr std::int64_t kStep = GemmBlocking::kLeastBandDepth;
  for (std::int64_t next = 0; next < depth; next += kStep) {
    const std::int64_t k = std::min(next, depth - kStep);
    unrolled<kBandRows / kLanes>([&](int v) QFUSE_INLINE {
      turn_lines(codes + v * kLanes * stride + k, stride, [&](int i, Sums rows) QFUSE_INLINE {
        hn::Store(rows, kSums, quads + (k / 4 + i) * kBandRows + v * kLanes);
      });
    });
  }
}

/// Adds the remainders of `panels` times a turned band to `sums`, which has a line for each column.
HWY_NOINLINE inline void multiply_band(const std::uint32_t* index, const Remainder* remainders,
                                       std::int64_t panels, const std::int32_t* quads,
                                       std::int32_t* sums) {
  // For each place in a quad, a shuffle that leaves the lowest byte there, and zeros elsewhere.
  static constexpr std::int32_t kToPlace[] = {~0xFF, ~0xFF00, ~0xFF0000, 0xFFFFFF};
  const Remainder* r = remainders + index[0];
  for (; panels > 0; --panels, index += QuadLayout::kLists, sums += kChunk * kBandRows) {
    unrolled<2>([&](int negative) QFUSE_INLINE {
      const Pairs sign = hn::Set(kPairs, negative != 0 ? -1 : 1);
      for (const Remainder* const end = remainders + index[2 * negative + 2]; r != end; ++r) {
        const std::size_t k = r->row;
        const Pairs weight = hn::BitCast(
            kPairs, hn::TableLookupBytesOr0(hn::BitCast(kBytes, broadcast_pair(r)),
                                            hn::BitCast(kBytes, hn::Set(kSums, kToPlace[k % 4]))));
        const std::int32_t* codes = quads + k / 4 * kBandRows;
        std::int32_t* line = sums + r->column * kBandRows;
        unrolled<kBandRows / kLanes>([&](int v) QFUSE_INLINE {
          Accumulator product;
          product.start_with_products(
              multiply_bytes(hn::BitCast(kPairs, hn::Load(kSums, codes + v * kLanes)), weight),
              sign);
          hn::Store(hn::Add(hn::Load(kSums, line + v * kLanes), product.total()), kSums,
                    line + v * kLanes);
        });
      }
    });
  }
}

/// Moves a tile's share of those sums into it, and leaves zeros for the next band.
template <int kWidth>
HWY_INLINE void take_band_sums(std::int32_t* sums, Tile<4, kWidth>& tile) {
  unrolled<kWidth>([&](int v) QFUSE_INLINE {
    std::int32_t* lines = sums + v * kLanes * kBandRows;
    turn_lines(lines, kBandRows * sizeof(*sums),
               [&](int row, Sums terms) QFUSE_INLINE { tile.sums[row * kWidth + v].add(terms); });
    const hn::CappedTag<std::int32_t, 4> four;
    unrolled<kLanes>([&](int i)
                         QFUSE_INLINE { hn::Store(hn::Zero(four), four, lines + i * kBandRows); });
  });
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
