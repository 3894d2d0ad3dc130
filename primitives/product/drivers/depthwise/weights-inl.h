// Prepares the weights of one slab for our depthwise kernels, for each Highway target.

#if defined(QFUSE_DEPTHWISE_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_DEPTHWISE_WEIGHTS_INL_H
#undef QFUSE_DEPTHWISE_WEIGHTS_INL_H
#else
#define QFUSE_DEPTHWISE_WEIGHTS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "primitives/product/drivers/depthwise/blocking.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr std::int64_t kEntry = DepthwiseBlocking::kEntry;

/// Spreads the packed weights of `channels` as the entries are. For twins, each set is followed by
/// the one a tap before. Bytes still have their zero point. So with VNNI, before and after each row
/// of the window stands the share that it has in the rows so far.
template <bool kDots>
HWY_INLINE void spread_weights(const DepthwiseBlocking& b, const KernelCall& call,
                               std::int64_t channel, std::int64_t channels, std::int16_t* weights) {
  const hn::RebindToUnsigned<SumTag> bits;
  constexpr int kTapBits = kDots ? 8 : 16;
  [[maybe_unused]] const Pairs zero_points =
      hn::BitCast(kPairs, hn::Set(kBytes, static_cast<std::uint8_t>(call.input_zero_point)));
  const bool twins = b.twins;
  const std::int64_t rows = b.y.window;
  const std::int64_t pairs = divide_up(b.x.window, 2);
  const auto* packed =
      reinterpret_cast<const std::int8_t*>(call.weights.packed) + channel * rows * pairs * 2;
  const std::int32_t* all_points = call.corrections.weight_zero_points;
  for (; channels > 0; channels -= kChunk, channel += kChunk, weights += kEntry) {
    [[maybe_unused]] const std::int32_t* weight_points =
        all_points != nullptr ? all_points + channel : nullptr;
    const std::int64_t pair_step = 2 * std::min(kChunk, channels);
    // For twins each row ends with a zero, which the next row's twin starts with.
    hn::Vec<decltype(bits)> before[kVectors];
    unrolled<kVectors>([&](int v) QFUSE_INLINE { before[v] = hn::Zero(bits); });
    Tile<1> terms;
    const auto store_terms = [&]() QFUSE_INLINE {
      if (kDots) terms.store(reinterpret_cast<std::int32_t*>(weights), 0);
    };
    for (std::int64_t row = 0; row < rows; ++row, packed += pairs * pair_step) {
      store_terms();
      weights += kDots ? kEntry : 0;
      for (std::int64_t pair = 0; pair < pairs; pair += kDots ? 2 : 1) {
        terms.for_each([&](int /*row*/, int v, [[maybe_unused]] Accumulator& term) QFUSE_INLINE {
          const auto load = [&](std::int64_t i) QFUSE_INLINE {
            const std::int8_t* at = packed + i * pair_step + 2 * v * kLanes;
            if constexpr (!kDots) return hn::BitCast(bits, load_weight_pairs(at));
            const hn::Rebind<std::uint16_t, SumTag> words;
            return hn::PromoteTo(
                bits,
                hn::BitCast(words, hn::LoadU(hn::Repartition<std::int8_t, decltype(words)>(), at)));
          };
          auto taps = load(pair);
          if constexpr (kDots) {
            if (pair + 1 < pairs) taps = hn::Or(taps, hn::ShiftLeft<16>(load(pair + 1)));
            term.add_dot<kDots>(zero_points, hn::BitCast(kPairs, taps));
          } else if (weight_points != nullptr) {
            // The second tap of a last pair may lie beyond the window, and must stay 0.
            auto both = hn::And(hn::BitCast(bits, hn::LoadU(kSums, weight_points + v * kLanes)),
                                hn::Set(bits, 0xFFFF));
            if (2 * pair + 1 < b.x.window) both = hn::Or(both, hn::ShiftLeft<16>(both));
            taps = hn::BitCast(bits, hn::Sub(hn::BitCast(kPairs, taps), hn::BitCast(kPairs, both)));
          }
          hn::Store(hn::BitCast(kPairs, taps), kPairs, weights + 2 * v * kLanes);
          if (!twins) return;
          const auto moved =
              hn::Or(hn::ShiftRight<32 - kTapBits>(before[v]), hn::ShiftLeft<kTapBits>(taps));
          hn::Store(hn::BitCast(kPairs, moved), kPairs, weights + kEntry + 2 * v * kLanes);
          before[v] = taps;
        });
        weights += twins ? 2 * kEntry : kEntry;
      }
    }
    store_terms();
  }
}

/// What takes the zero point's share off the rows whose weights are the next `size` values.
HWY_INLINE Sums zero_point_terms(const std::int16_t* weights, std::int64_t size) {
  return hn::Sub(hn::BitCast(kSums, hn::Load(kPairs, weights)),
                 hn::BitCast(kSums, hn::Load(kPairs, weights + size)));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
