#include "primitives/product/weights/chain_limits.h"

#include <algorithm>
#include <cstring>

#include "lib/cpu/simd.h"
#include "primitives/product/weights/pack.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/weights/chain_limits.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

// Squares count in these units, rounded up, so that those of a whole chain fit uint16.
constexpr int kSquareBits = 4;

/// Does all chains within the longest one that starts at `first`.
void limit_stretch(const std::int8_t* panels, std::int64_t count, std::int64_t depth,
                   std::int64_t first, std::byte* table) {
  constexpr int kQuads = ChainLimits::kLongestChain;
  const hn::RebindToUnsigned<PairTag> d;
  using Squares = hn::Vec<decltype(d)>;
  // A binary tree whose root is node 1, and whose leaves are the quads.
  Squares largest[kQuads];
  for (Squares& each : largest) each = hn::Zero(d);
  const std::int64_t quads = std::min<std::int64_t>(kQuads, (depth - first) / 4);
  for (std::int64_t i = 0; i < count * kVectors; ++i) {
    const std::int8_t* weights =
        panels + (i / kVectors * depth + first) * kChunk + i % kVectors * 4 * kLanes;
    Squares sums[2 * kQuads];
    unrolled<kQuads>([&](int quad) QFUSE_INLINE {
      const Pairs both = quad < quads ? load_quads(weights + quad * 4 * kChunk) : hn::Zero(kPairs);
      const Pairs even = even_bytes(both);
      const Pairs odd = odd_bytes(both);
      const Squares sum = hn::BitCast(d, hn::Add(hn::Mul(even, even), hn::Mul(odd, odd)));
      sums[kQuads + quad] =
          hn::ShiftRight<kSquareBits>(hn::Add(sum, hn::Set(d, (1 << kSquareBits) - 1)));
    });
    unrolled<kQuads - 1>([&](int done) QFUSE_INLINE {
      const int node = kQuads - 1 - done;
      sums[node] = hn::Add(sums[2 * node], sums[2 * node + 1]);
      largest[node] = hn::Max(largest[node], sums[node]);
    });
  }
  for (int chain = kQuads, node = 1; chain >= 2; chain /= 2) {
    std::byte* entry = table + ChainLimits{depth}.offset_of(chain) + first / chain;
    for (const int end = 2 * node; node < end; ++node) {
      std::uint16_t columns[kLanes][2];
      hn::StoreU(largest[node], d, &columns[0][0]);
      for (int lane = 0; lane < 2; ++lane, entry += sizeof(std::uint16_t)) {
        int most = 1;
        for (const auto& column : columns) most = std::max<int>(most, column[lane]);
        const auto limit = static_cast<std::uint16_t>(
            std::min(32767 * 32767 / (most << kSquareBits), ChainLimits::kLargest));
        std::memcpy(entry, &limit, sizeof(limit));
      }
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(limit_stretch);

void find_chain_limits(const Executor& executor, const std::int8_t* panels, std::int64_t count,
                       std::int64_t depth, std::byte* table) {
  constexpr std::int64_t kStretch = std::int64_t{4} * ChainLimits::kLongestChain;
  const int tasks = executor.tasks_for(count * kChunk * depth, kPackedBytesPerTask);
  executor.for_each(tasks, divide_up(depth, kStretch), [&](int /*task*/, std::int64_t stretch) {
    HWY_DYNAMIC_DISPATCH(limit_stretch)(panels, count, depth, stretch * kStretch, table);
  });
}

}  // namespace qfuse::detail
#endif
