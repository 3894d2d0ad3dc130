// Finds the scale and zero point of blocks of 4-bit weights. Each lane has a block of its own, and
// no step is a fused multiply-add, so each target gives the same bits.

#include "primitives/quantize_weights/block_search.h"

#include <algorithm>
#include <array>

#include "lib/support/integers.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/quantize_weights/block_search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {
namespace search {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> kTag;
using Values = hn::Vec<decltype(kTag)>;
constexpr int kBlocksAtOnce = static_cast<int>(hn::MaxLanes(kTag));
using PerBlock = std::array<float, kBlocksAtOnce>;

HWY_INLINE Values all(float value) { return hn::Set(kTag, value); }
HWY_INLINE Values load(const PerBlock& from) { return hn::LoadU(kTag, from.data()); }
HWY_INLINE void store(Values values, PerBlock& to) { hn::StoreU(values, kTag, to.data()); }

/// 0 where the divisor is 0.
HWY_INLINE Values quotient(Values dividend, Values divisor) {
  return hn::IfThenZeroElse(hn::Eq(divisor, all(0)), hn::Div(dividend, divisor));
}

/// The nearest code less the zero point, for a weight that is given in steps.
HWY_INLINE Values nearest_step(Values steps, Values zero_point) {
  const Values clamped = hn::Min(hn::Max(steps, hn::Neg(zero_point)), hn::Sub(all(15), zero_point));
  // Adding this rounds to a whole number.
  const Values rounder = all(0x1.8p23F);
  return hn::Sub(hn::Add(clamped, rounder), rounder);
}

/// Blocks side by side. `weights[i]` holds weight i of each.
struct Group {
  std::int64_t size;
  std::array<PerBlock, kLargestWeightBlock> weights;
  PerBlock scales;
  PerBlock zero_points;
};

void choose_scales(Group& group, bool has_zero_points) {
  Values low = all(0);
  Values high = all(0);
  for (std::int64_t i = 0; i < group.size; ++i) {
    low = hn::Min(low, load(group.weights[i]));
    high = hn::Max(high, load(group.weights[i]));
  }
  // In units of the weight that is farthest from 0, no square overflows or vanishes.
  const Values extreme = hn::IfThenElse(hn::Gt(high, hn::Neg(low)), high, low);
  const Values unit = has_zero_points ? hn::Abs(extreme) : hn::Neg(extreme);
  std::array<PerBlock, kLargestWeightBlock> in_units;
  for (std::int64_t i = 0; i < group.size; ++i)
    store(quotient(load(group.weights[i]), unit), in_units[i]);
  low = quotient(low, unit);
  high = quotient(high, unit);

  Values best_gain = all(0);
  Values best_scale = all(0);
  Values best_zero_point = all(8);
  const auto attempt = [&](Values steps_per_unit, Values zero_point) HWY_ATTR {
    Values products = all(0);
    Values squares = all(0);
    for (std::int64_t i = 0; i < group.size; ++i) {
      const Values weight = load(in_units[i]);
      const Values step = nearest_step(hn::Mul(weight, steps_per_unit), zero_point);
      products = hn::Add(products, hn::Mul(step, weight));
      squares = hn::Add(squares, hn::Mul(step, step));
    }
    // The squared error is the sum of the weights' squares less this gain.
    const Values scale = quotient(products, squares);
    const Values gain = hn::Mul(scale, products);
    const auto is_better = hn::Gt(gain, best_gain);
    best_gain = hn::IfThenElse(is_better, gain, best_gain);
    best_scale = hn::IfThenElse(is_better, scale, best_scale);
    best_zero_point = hn::IfThenElse(is_better, zero_point, best_zero_point);
  };
  // At 0 this tries plain rounding. Above, it clips the ends, and below it leaves codes unused.
  for (int quarters = -5; quarters <= 7; ++quarters) {
    const float extra_steps = static_cast<float>(quarters) / 4;
    if (!has_zero_points) {
      attempt(all(8 + extra_steps), all(8));
      continue;
    }
    const Values steps_per_unit = quotient(all(15 + extra_steps), hn::Sub(high, low));
    const Values middle = hn::Mul(hn::Mul(hn::Add(low, high), all(0.5F)), steps_per_unit);
    // Of the two zero points around the one that centres the range, either may be the better.
    attempt(steps_per_unit, nearest_step(hn::Sub(all(7), middle), all(0)));
    attempt(steps_per_unit, nearest_step(hn::Sub(all(8), middle), all(0)));
  }
  store(hn::Mul(best_scale, unit), group.scales);
  store(best_zero_point, group.zero_points);
}

void replace_weights_by_codes(Group& group) {
  const Values scale = load(group.scales);
  const Values zero_point = load(group.zero_points);
  for (std::int64_t i = 0; i < group.size; ++i) {
    const Values step = nearest_step(quotient(load(group.weights[i]), scale), zero_point);
    store(hn::Add(step, zero_point), group.weights[i]);
  }
}

}  // namespace search

void search_rows(const BlockSearch& call, std::int64_t first_row, std::int64_t end_row) {
  const std::int64_t size = call.block_size;
  const std::int64_t blocks = divide_up(call.depth, size);
  const std::int64_t end = end_row * blocks;
  search::Group group{.size = size, .weights = {}, .scales = {}, .zero_points = {}};
  for (std::int64_t first = first_row * blocks; first < end; first += search::kBlocksAtOnce) {
    const std::int64_t count = std::min<std::int64_t>(search::kBlocksAtOnce, end - first);
    for (std::int64_t lane = 0; lane < count; ++lane) {
      const std::int64_t start = (first + lane) % blocks * size;
      const std::int64_t length = std::min(size, call.depth - start);
      std::array<float, kLargestWeightBlock> buffer;
      const float* const block =
          call.weights.read({(first + lane) / blocks, 1, start, length}, buffer.data()).data;
      // Zeros fill a short block, since they have no error at any scale.
      for (std::int64_t i = 0; i < size; ++i) group.weights[i][lane] = i < length ? block[i] : 0;
    }
    search::choose_scales(group, call.zero_points != nullptr);
    // The codes are for the scales as they are stored.
    std::byte* const scales = call.scales.at(0, first);
    narrow_floats(call.scales.format, group.scales.data(), scales, count);
    widen_to_floats(call.scales.format, scales, group.scales.data(), count);
    search::replace_weights_by_codes(group);

    for (std::int64_t lane = 0; lane < count; ++lane) {
      std::uint8_t* const codes = call.codes + (first + lane) * size / 2;
      for (std::int64_t i = 0; i < size; i += 2) {
        codes[i / 2] =
            static_cast<std::uint8_t>(group.weights[i][lane] + 16 * group.weights[i + 1][lane]);
      }
      if (call.zero_points == nullptr) continue;
      const std::int64_t block = (first + lane) % blocks;
      std::uint8_t& pair =
          call.zero_points[(first + lane) / blocks * divide_up(blocks, 2) + block / 2];
      const auto point = static_cast<int>(group.zero_points[lane]);
      pair = static_cast<std::uint8_t>(block % 2 == 0 ? point : pair | point << 4);
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(search_rows);

void search_blocks(const BlockSearch& search, std::int64_t first, std::int64_t end) {
  HWY_DYNAMIC_DISPATCH(search_rows)(search, first, end);
}

}  // namespace qfuse::detail
#endif
