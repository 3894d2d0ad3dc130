// The exact sums of one step of the depth, for each Highway target.
//
// Columns lie across the lanes, so nothing is added horizontally.

#if defined(QFUSE_BLOCKS_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_SUMS_INL_H
#undef QFUSE_BLOCKS_SUMS_INL_H
#else
#define QFUSE_BLOCKS_SUMS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

enum class StepMethod : std::uint8_t {
  kShortSums,  ///< Weights of a few bits by int8, if half of a step's products fit 16 bits.
  kDots,       ///< Any weights by int8, with VNNI.
  kWords,      ///< Any weights by any input, in 16 bits.
};

template <StepMethod kMethod>
using InputFor = std::conditional_t<kMethod == StepMethod::kWords, std::int16_t, std::int8_t>;

/// Calls `work.template operator()<kMethod>()` with the method for input of int8 or else of int16.
template <typename Work>
HWY_INLINE auto with_method(bool in_bytes, bool dots, const Work& work) {
  if (!in_bytes) return work.template operator()<StepMethod::kWords>();
  if constexpr (kMayHaveDots) {
    if (dots) return work.template operator()<StepMethod::kDots>();
  }
  return work.template operator()<StepMethod::kShortSums>();
}

/// For `kRows` rows of `kWidth` vectors.
template <StepMethod kMethod, int kRows, int kWidth = kVectors>
class StepSums {
 public:
  /// With kShortSums, `start_of(row)` is two 16-bit values.
  template <typename StartOf>
  explicit HWY_INLINE StepSums(const StartOf& start_of) {
    tile_.for_each([&](int row, int /*vector*/, Accumulator& sum) QFUSE_INLINE {
      const Sums start = hn::Set(kSums, start_of(row));
      if constexpr (kMethod == StepMethod::kShortSums) {
        sum.first = start;
      } else {
        sum.start_with(start);
      }
    });
  }

  /// Adds the four values from `depth` on of each row, times the unsigned `weights_of(vector)`.
  template <typename Input, typename Weights>
  HWY_INLINE void add_four(const Input* inputs, int depth, const Weights& weights_of) {
    Pairs weights[kWidth];
    unrolled<kWidth>([&](int v) QFUSE_INLINE { weights[v] = held(weights_of(v)); });
    const auto for_each = [&](int first, const auto& add_to) QFUSE_INLINE {
      unrolled<kRows>([&](int row) QFUSE_INLINE {
        Pairs values = broadcast_pair(inputs[row].values + first);
        if (kRows > 1) values = held(values);
        unrolled<kWidth>([&](int v)
                             QFUSE_INLINE { add_to(tile_.sums[row * kWidth + v], values, v); });
      });
    };
    if constexpr (kMethod == StepMethod::kShortSums) {
      for_each(depth, [&](Accumulator& sum, Pairs values, int v) QFUSE_INLINE {
        sum.first = hn::BitCast(kSums, held(hn::Add(hn::BitCast(kPairs, sum.first),
                                                    multiply_bytes(weights[v], values))));
      });
    } else if constexpr (kMethod == StepMethod::kDots) {
      for_each(depth, [&](Accumulator& sum, Pairs values, int v)
                          QFUSE_INLINE { sum.add_dot<kMayHaveDots>(weights[v], values); });
    } else {
      const hn::RebindToUnsigned<PairTag> bits;
      Pairs part[kWidth];
      const auto add_part = [&](Accumulator& sum, Pairs values, int v)
                                QFUSE_INLINE { sum.add_products(part[v], values); };
      unrolled<kWidth>([&](int v)
                           QFUSE_INLINE { part[v] = hn::And(weights[v], hn::Set(kPairs, 0xFF)); });
      for_each(depth, add_part);
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        part[v] = hn::BitCast(kPairs, hn::ShiftRight<8>(hn::BitCast(bits, weights[v])));
      });
      for_each(depth + 2, add_part);
    }
  }

  [[nodiscard]] HWY_INLINE Sums at(int row, int v) const {
    if constexpr (kMethod == StepMethod::kShortSums) {
      Accumulator wide;
      wide.start_with_products(hn::BitCast(kPairs, tile_.sums[row * kWidth + v].first),
                               hn::Set(kPairs, 1));
      return wide.total();
    } else {
      return tile_.at(row, v);
    }
  }

 private:
  Tile<kRows, kWidth> tile_;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
