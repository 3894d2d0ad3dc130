// The three transforms of Winograd's F(4x4, 3x3) in integers, for each Highway target.
//
// They evaluate at 0, 1, -1, 2, -2 and infinity. The fractions that belong to the weights'
// transform are moved to the output's, which is multiplied by 24 along each axis to clear them.
// Inputs less 128 then stay within 12,800 and weights within 6,272, so both fit 16 bits. The result
// is 576 times the sum, modulo 2^32. Since 576 is 9 * 64 and 9 has an inverse, that gives the sum
// modulo 2^26, which is the sum itself while its magnitude is below 2^25.

#if defined(QFUSE_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_WINOGRAD_TRANSFORMS_INL_H
#undef QFUSE_WINOGRAD_TRANSFORMS_INL_H
#else
#define QFUSE_WINOGRAD_TRANSFORMS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "primitives/product/drivers/winograd/blocking.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr std::int64_t kStretch = WinogradBlocking::kStretch;
constexpr int kReach = Patch::kReach;

/// Calls `put(position, value)` for six inputs `get(i)` along one axis.
template <typename Get, typename Put>
HWY_INLINE void transform_inputs(const Get& get, const Put& put) {
  const Pairs d1 = get(1);
  const Pairs d2 = get(2);
  const Pairs d3 = get(3);
  const Pairs d4 = get(4);
  const Pairs even = hn::Sub(d4, hn::ShiftLeft<2>(d2));
  const Pairs odd = hn::Sub(d3, hn::ShiftLeft<2>(d1));
  const Pairs outer_even = hn::Sub(d4, d2);
  const Pairs difference = hn::Sub(d3, d1);
  const Pairs outer_odd = hn::Add(difference, difference);
  put(0, hn::Add(hn::ShiftLeft<2>(hn::Sub(get(0), d2)), outer_even));
  put(1, hn::Add(even, odd));
  put(2, hn::Sub(even, odd));
  put(3, hn::Add(outer_even, outer_odd));
  put(4, hn::Sub(outer_even, outer_odd));
  put(5, hn::Sub(hn::Sub(get(5), d3), hn::ShiftLeft<2>(difference)));
}

/// Transforms the channels of 6x6 pixels, given row by row. `Code` is the input's type. The middle
/// two of every four channels change places, to meet the even and the odd bytes of the weights.
template <typename Code>
HWY_NOINLINE void transform_patch(const std::uint8_t* const* pixels, std::int64_t channels,
                                  std::int64_t position_stride, std::int16_t* inputs) {
  // A constant under the whole patch shows at position (1, 1) alone, and 36 times as large.
  const Pairs centre = hn::Set(kPairs, std::is_signed_v<Code> ? 0 : 36 * 128);
  alignas(16) static constexpr Code kOrder[] = {0, 2,  1, 3,  4,  6,  5,  7,
                                                8, 10, 9, 11, 12, 14, 13, 15};
  const hn::Rebind<Code, PairTag> code_tag;
  const auto order = hn::LoadDup128(code_tag, kOrder);
  for (std::int64_t channel = 0; channel < channels; channel += 2 * kLanes) {
    Pairs rows[kReach][kReach];
    for (int y = 0; y < kReach; ++y) {
      transform_inputs(
          [&](int x) QFUSE_INLINE {
            const auto* codes = reinterpret_cast<const Code*>(pixels[y * kReach + x]) + channel;
            const auto bytes = hn::LoadU(code_tag, codes);
            return hn::PromoteTo(kPairs, hn::TableLookupBytes(bytes, order));
          },
          [&](int x, Pairs value) QFUSE_INLINE { rows[y][x] = value; });
    }
    std::int16_t* out =
        inputs + channel / kStretch * Patch::kPositions * position_stride + channel % kStretch;
    unrolled<kReach>([&](int x) QFUSE_INLINE {
      transform_inputs([&](int y) QFUSE_INLINE { return rows[y][x]; },
                       [&](int y, Pairs value) QFUSE_INLINE {
                         hn::Store(x == 1 && y == 1 ? hn::Sub(value, centre) : value, kPairs, out);
                         out += position_stride;
                       });
    });
  }
}

/// One position of three weights along one axis.
HWY_INLINE Pairs transform_weights(int position, Pairs g0, Pairs g1, Pairs g2) {
  if (position == 0) return g0;
  if (position == 5) return g2;
  const Pairs even = hn::Add(g0, position <= 2 ? g2 : hn::ShiftLeft<2>(g2));
  const Pairs odd = position <= 2 ? g1 : hn::Add(g1, g1);
  return position % 2 == 1 ? hn::Add(even, odd) : hn::Sub(even, odd);
}

/// A stretch of one panel of packed weights.
struct PanelStretch {
  const std::int8_t* first_tap;
  std::int64_t tap_step;
  std::int64_t channels = 0;
};

/// Writes the six y positions of the x position `kX`, for a panel that is among `columns`. A quad
/// of weights gives one pair from its even bytes, and the next from its odd ones.
template <int kX>
HWY_NOINLINE void transform_panel(const PanelStretch& stretch, std::int64_t columns,
                                  std::int16_t* out) {
  const PanelStretch s = stretch;
  const std::int8_t* packed = s.first_tap;
  constexpr int kHalves = 2;
  for (std::int64_t channel = 0; channel < s.channels; channel += 2 * kHalves) {
    unrolled<kVectors * kHalves>([&](int i) QFUSE_INLINE {
      const int v = i / kHalves;
      const int half = i % kHalves;
      const auto row = [&](int y) QFUSE_INLINE {
        const auto tap = [&](int x) QFUSE_INLINE {
          const std::int8_t* at = packed + (3 * y + x) * s.tap_step + 2 * kHalves * v * kLanes;
          return half == 0 ? multiply_bytes(hn::Set(kPairs, 1), load_quads(at))
                           : hn::ShiftRight<8>(load_quads(at));
        };
        return transform_weights(kX, tap(0), tap(1), tap(2));
      };
      const Pairs g0 = row(0);
      const Pairs g1 = row(1);
      const Pairs g2 = row(2);
      unrolled<kReach>([&](int y) QFUSE_INLINE {
        hn::Store(transform_weights(y, g0, g1, g2), kPairs,
                  out + (y * kStretch + 2 * half) * columns + 2 * v * kLanes);
      });
    });
    packed += 2 * kHalves * kChunk;
    out += 2 * kHalves * columns;
  }
}

/// Calls `put(i, value)` for the four outputs along one axis of six products `get(position)`.
template <typename Get, typename Put>
HWY_INLINE void transform_products(const Get& get, const Put& put) {
  const Sums inner_even = hn::ShiftLeft<2>(hn::Add(get(1), get(2)));
  const Sums inner_odd = hn::ShiftLeft<2>(hn::Sub(get(1), get(2)));
  const Sums even = hn::Add(get(3), get(4));
  const Sums odd = hn::Sub(get(3), get(4));
  put(0, hn::Add(hn::Mul(get(0), hn::Set(kSums, 6)), hn::Sub(even, inner_even)));
  put(1, hn::Sub(hn::Add(odd, odd), inner_odd));
  put(2, hn::Sub(hn::ShiftLeft<2>(even), inner_even));
  put(3, hn::Add(hn::Mul(get(5), hn::Set(kSums, 24)), hn::Sub(hn::ShiftLeft<3>(odd), inner_odd)));
}

/// The sum, from the result of both axes' transforms.
HWY_INLINE Sums divide_by_576(Sums value) {
  constexpr std::int32_t kInverseOf9 = 0x38E38E39;
  return hn::ShiftRight<6>(hn::Mul(value, hn::Set(kSums, kInverseOf9)));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
