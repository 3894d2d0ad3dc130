// The inner loop of the kernel for weights in blocks, for each Highway target.
//
// Each step gives an exact integer sum, which is then scaled and added in float32. All methods and
// tiles round alike.

#if defined(QFUSE_BLOCKS_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_BLOCKS_TILE_INL_H
#undef QFUSE_BLOCKS_TILE_INL_H
#else
#define QFUSE_BLOCKS_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "primitives/product/drivers/blocks/operands-inl.h"
#include "primitives/product/drivers/blocks/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

template <StepMethod kMethod>
using StepFor = Step<InputFor<kMethod>>;

/// Some rows times some records of whole panels. More rows than a tile's take one panel.
struct RecordProduct {
  /// Each tile of rows has `all_steps` steps, and each step its rows side by side.
  const std::byte* inputs;
  std::int64_t all_steps;
  std::int64_t rows;
  std::int64_t first_step;
  std::int64_t steps;
  const std::byte* records;
  std::int64_t panels;
  /// From one of the panels to the next.
  std::int64_t panel_bytes;
  std::int64_t panel_columns;
  BlockFormat format;
  float middle_code;
  bool reproducible;
  /// They hold the sums of the earlier steps.
  float* sums;
  std::int64_t sum_stride;
  /// For many rows: where to fetch ahead, and how far to move on with each step.
  const std::byte* upcoming;
  std::int64_t upcoming_bytes;
};

/// Of 16 weights in each column.
template <bool kNibbles>
constexpr int kLinesOf16 = kNibbles ? 2 : 4;

/// Adds the 16 products from `depth` on.
template <bool kNibbles, typename Exact, typename Input>
HWY_INLINE void add_lines(Exact& sums, const Input* inputs, const std::byte* lines, int depth) {
  unrolled<kLinesOf16<kNibbles>>([&](int line) QFUSE_INLINE {
    Pairs codes[kVectors];
    unrolled<kVectors>([&](int v)
                           QFUSE_INLINE { codes[v] = load_line(lines + line * kLineBytes, v); });
    if constexpr (kNibbles) {
      const int first = depth + 8 * line;
      sums.add_four(inputs, first, [&](int v) QFUSE_INLINE { return low_halves(codes[v]); });
      sums.add_four(inputs, first + 4, [&](int v) QFUSE_INLINE { return high_halves(codes[v]); });
    } else {
      sums.add_four(inputs, depth + 4 * line, [&](int v) QFUSE_INLINE { return codes[v]; });
    }
  });
}

/// Scales a step's sums, and adds them to `totals`.
template <bool kReproducible, bool kHasZeroPoints, int kRows, typename Exact, typename Input>
HWY_INLINE void add_scaled(const RecordProduct& p, const std::byte* record, const Exact& sums,
                           const Input* inputs, Floats* totals) {
  unrolled<kVectors>([&](int v) QFUSE_INLINE {
    const Floats scales = load_numbers(p.format.scales, record, v);
    Floats shifts = scales;
    if constexpr (kHasZeroPoints) {
      const std::byte* points = record + kChunk * bytes_of(p.format.scales);
      shifts = hn::Sub(splat(p.middle_code), load_numbers(p.format.zero_points, points, v));
    }
    unrolled<kRows>([&](int row) QFUSE_INLINE {
      Floats sum = hn::ConvertTo(kFloats, sums.at(row, v));
      // For whole zero points this is exact, since it is below 2^24.
      if constexpr (kHasZeroPoints)
        sum = multiply_add<kReproducible>(shifts, splat(inputs[row].total), sum);
      Floats& total = totals[row * kVectors + v];
      total = multiply_add<kReproducible>(sum, hn::Mul(scales, splat(inputs[row].scale)), total);
    });
  });
}

/// With `kStreams` it takes turns among the panels, and fetches ahead in each.
template <StepMethod kMethod, bool kNibbles, int kRows, bool kStreams>
HWY_NOINLINE void multiply_record_tile(const RecordProduct& product, std::int64_t first_row) {
  constexpr std::int64_t kBytesOf16 = kLinesOf16<kNibbles> * kLineBytes;
  constexpr int kTotals = kRows * kVectors;
  const RecordProduct p = product;
  const std::int64_t panels = kStreams ? p.panels : 1;
  const auto* inputs = reinterpret_cast<const StepFor<kMethod>*>(p.inputs) +
                       first_row * p.all_steps + p.first_step * kRows;
  Floats totals[kStreams ? kMostStreams : 1][kTotals];
  const auto for_each_total = [&](const auto& visit) QFUSE_INLINE {
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      unrolled<kTotals>([&](int i) QFUSE_INLINE {
        visit(totals[panel][i], p.sums + (first_row + i / kVectors) * p.sum_stride +
                                    panel * p.panel_columns + i % kVectors * kLanes);
      });
    }
  };
  for_each_total([&](Floats& total, const float* sum) QFUSE_INLINE {
    total = p.first_step > 0 ? hn::Load(kFloats, sum) : splat(0);
  });

  const bool has_zero_points = p.format.zero_points != BlockNumber::kNone;
  const bool is_usual = !has_zero_points && !p.reproducible;
  const bool has_whole_steps = p.format.size() >= kInputBlockSize;
  const std::int64_t header_bytes =
      kChunk * (bytes_of(p.format.scales) + bytes_of(p.format.zero_points));
  const std::int64_t steps_per_record = divide_up(p.format.size(), kInputBlockSize);
  const std::byte* upcoming = p.upcoming + first_row / kRows * p.steps * p.upcoming_bytes;
  const std::byte* next_lines = p.records;
  const std::byte* record = next_lines;
  std::int64_t steps_left_in_record = 0;
  for (const auto* end = inputs + p.steps * kRows; inputs != end; inputs += kRows) {
    if (--steps_left_in_record < 0) {
      record = std::exchange(next_lines, next_lines + header_bytes);
      steps_left_in_record = steps_per_record - 1;
    }
    for (std::int64_t panel = 0, offset = 0; panel < panels; ++panel, offset += p.panel_bytes) {
      const std::byte* lines = next_lines + offset;
      if constexpr (kStreams) {
        // The CPU fetches the lines in between by itself.
        unrolled<kLinesOf16<kNibbles>>(
            [&](int i) { __builtin_prefetch(lines + kStreamLead + 2 * i * kCacheLine); });
      } else {
        __builtin_prefetch(upcoming += p.upcoming_bytes, 0, 2);
      }
      // GCC loads a step's inputs once for all panels, but only one row's fit in registers.
      const auto* step = inputs;
      if constexpr (kRows > 1 || kMethod == StepMethod::kWords) asm volatile("" : "+r"(step));
      StepSums<kMethod, kRows> sums([&](int row) { return step[row].start; });
      add_lines<kNibbles>(sums, step, lines, 0);
      if (HWY_LIKELY(has_whole_steps)) add_lines<kNibbles>(sums, step, lines + kBytesOf16, 16);
      if (HWY_LIKELY(is_usual)) {
        add_scaled<false, false, kRows>(p, record + offset, sums, step, totals[panel]);
      } else if (!p.reproducible) {
        add_scaled<false, true, kRows>(p, record + offset, sums, step, totals[panel]);
      } else if (has_zero_points) {
        add_scaled<true, true, kRows>(p, record + offset, sums, step, totals[panel]);
      } else {
        add_scaled<true, false, kRows>(p, record + offset, sums, step, totals[panel]);
      }
    }
    next_lines += has_whole_steps ? 2 * kBytesOf16 : kBytesOf16;
  }
  for_each_total([](Floats& total, float* sum) QFUSE_INLINE { hn::Store(total, kFloats, sum); });
}

template <StepMethod kMethod, bool kNibbles>
HWY_INLINE void multiply_records(const RecordProduct& p) {
  for_each_halving<kTileRows>(p.rows, [&]<int kRows>(std::int64_t row) QFUSE_INLINE {
    if (kRows == kTileRows && p.rows > kTileRows)
      return multiply_record_tile<kMethod, kNibbles, kTileRows, false>(p, row);
    multiply_record_tile<kMethod, kNibbles, kRows, true>(p, row);
  });
}

template <StepMethod kMethod>
HWY_INLINE void multiply_records(const RecordProduct& p) {
  p.format.bits == 4 ? multiply_records<kMethod, true>(p) : multiply_records<kMethod, false>(p);
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
