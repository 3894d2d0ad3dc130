#include "primitives/range/scan.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <type_traits>

#include "primitives/elementwise/channel_walk.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/range/scan.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using Block = ChannelBlock<double, 2>;

// The least and the greatest value that each lane has seen.
template <typename D>
struct LaneExtremes {
  using T = hn::TFromD<D>;
  using Limits = std::numeric_limits<T>;

  HWY_INLINE LaneExtremes()
      : low(hn::Set(D(), Limits::has_infinity ? Limits::infinity() : Limits::max())),
        high(hn::Set(D(),
                     Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::min())) {}

  HWY_INLINE void add(hn::Vec<D> lows, hn::Vec<D> highs) {
    if constexpr (std::is_same_v<T, float>) {
      // What Min and Max make of NaN differs between CPUs.
      low = hn::IfThenElse(hn::Lt(lows, low), lows, low);
      high = hn::IfThenElse(hn::Gt(highs, high), highs, high);
    } else {
      low = hn::Min(low, lows);
      high = hn::Max(high, highs);
    }
  }
  HWY_INLINE void add(const T* elements) {
    const auto values = hn::LoadU(D(), elements);
    add(values, values);
  }

  HWY_INLINE void reduce(T& least, T& greatest) const {
    least = hn::ReduceMin(D(), low);
    greatest = hn::ReduceMax(D(), high);
  }

  hn::Vec<D> low;
  hn::Vec<D> high;
};

// Finds the extremes of each row.
template <typename D, typename T>
HWY_INLINE void reduce_rows_by(D d, const Block block, const T* input, T* lows, T* highs) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t last = block.length - lanes;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const T* elements = input + row * block.stride;
    LaneExtremes<D> even;
    if (last > 0) {
      LaneExtremes<D> odd;
      std::int64_t i = 0;
      for (; i + lanes < last; i += 2 * lanes) {
        even.add(elements + i);
        odd.add(elements + i + lanes);
      }
      if (i < last) odd.add(elements + i);
      even.add(odd.low, odd.high);
    }
    even.add(elements + last);
    even.reduce(lows[row], highs[row]);
  }
}

template <typename T>
HWY_INLINE void reduce_rows(const Block& block, const T* input, T* lows, T* highs) {
  const hn::ScalableTag<T> full;
  const hn::Full128<T> small;
  const auto length = static_cast<std::size_t>(block.length);
  if (length >= hn::Lanes(full)) return reduce_rows_by(full, block, input, lows, highs);
  if (length >= hn::Lanes(small)) return reduce_rows_by(small, block, input, lows, highs);
  for (std::int64_t row = 0; row < block.rows; ++row) {
    LaneExtremes<hn::Full128<T>> all;
    for (std::int64_t i = 0; i < block.length; ++i) {
      const auto element = hn::Set(small, input[row * block.stride + i]);
      all.add(element, element);
    }
    all.reduce(lows[row], highs[row]);
  }
}

// Finds the extremes of each column, four rows at a time to save loads and stores of the results.
// Each comes from its own quarter of the block, which gives the prefetcher four steady streams.
template <typename D, typename T>
HWY_INLINE void reduce_columns(D d, const Block block, const T* input, T* lows, T* highs) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  const std::int64_t quarter = divide_up(block.rows, 4);
  std::copy_n(input, block.length, lows);
  std::copy_n(input, block.length, highs);
  for (std::int64_t first = 0; first < quarter; ++first) {
    std::array<const T*, 4> rows{};
    for (int k = 0; k < 4; ++k) {
      rows[k] = input + std::min(first + k * quarter, block.rows - 1) * block.stride;
    }
    const auto reduce = [&](std::int64_t i) HWY_ATTR {
      LaneExtremes<D> columns;
      columns.low = hn::LoadU(d, lows + i);
      columns.high = hn::LoadU(d, highs + i);
      for (const T* row : rows) columns.add(row + i);
      hn::StoreU(columns.low, d, lows + i);
      hn::StoreU(columns.high, d, highs + i);
    };
    for (std::int64_t i = 0; i < block.length - lanes; i += lanes) reduce(i);
    reduce(block.length - lanes);
  }
}

template <typename D, typename T>
HWY_INLINE hn::Vec<D> load_as_double(D d, const T* elements) {
  const auto values = hn::LoadU(hn::Rebind<T, D>(), elements);
  if constexpr (sizeof(T) == 1) {
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<std::int32_t, D>(), values));
  } else {
    return hn::PromoteTo(d, values);
  }
}

template <typename D, typename T>
HWY_INLINE Extremes scale_extremes(D d, const Block& block, const T* lows, const T* highs,
                                   std::int64_t count) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  LaneExtremes<D> reals;
  auto least = reals.low;
  for (std::int64_t next = 0; next < count; next += lanes) {
    const std::int64_t i = std::min(next, count - lanes);
    const auto scale = hn::LoadU(d, block.fields[0] + i);
    const auto zero_point = hn::LoadU(d, block.fields[1] + i);
    const auto low = load_as_double(d, lows + i);
    least = hn::Min(least, low);
    reals.add(hn::Mul(hn::Sub(low, zero_point), scale),
              hn::Mul(hn::Sub(load_as_double(d, highs + i), zero_point), scale));
  }
  Extremes extremes{.least_element = hn::GetLane(hn::MinOfLanes(d, least))};
  reals.reduce(extremes.min, extremes.max);
  return extremes;
}

template <typename T>
Extremes scan_as(const Block& block, const void* data) {
  const T* input = static_cast<const T*>(data) + block.offset;
  alignas(kCacheLine) std::array<T, Block::kCapacity> low_buffer;
  alignas(kCacheLine) std::array<T, Block::kCapacity> high_buffer;
  const T* lows = low_buffer.data();
  const T* highs = high_buffer.data();
  const hn::ScalableTag<T> d;
  if (!block.per_element) {
    reduce_rows(block, input, low_buffer.data(), high_buffer.data());
  } else if (block.rows == 1) {
    lows = highs = input;
  } else if (block.length >= static_cast<std::int64_t>(hn::Lanes(d))) {
    reduce_columns(d, block, input, low_buffer.data(), high_buffer.data());
  } else {
    reduce_columns(hn::CappedTag<T, 1>(), block, input, low_buffer.data(), high_buffer.data());
  }
  const std::int64_t count = block.per_element ? block.length : block.rows;
  const hn::ScalableTag<double> reals;
  return count >= static_cast<std::int64_t>(hn::Lanes(reals))
             ? scale_extremes(reals, block, lows, highs, count)
             : scale_extremes(hn::CappedTag<double, 1>(), block, lows, highs, count);
}

Extremes scan_block(const Block& block, DataType type, const void* data) {
  if (type == DataType::kUInt8) return scan_as<std::uint8_t>(block, data);
  if (type == DataType::kInt8) return scan_as<std::int8_t>(block, data);
  if (type == DataType::kInt32) return scan_as<std::int32_t>(block, data);
  // Floats have no channels, so a block is one row.
  float least = 0;
  float greatest = 0;
  reduce_rows(block, static_cast<const float*>(data) + block.offset, &least, &greatest);
  return {least, greatest, least};
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(scan_block);

// About 20 microseconds of work. Less does not pay for waking a thread.
constexpr std::int64_t kScannedBytesPerTask = std::int64_t{1} << 20;

template <typename Better>
void improve(std::atomic<double>& best, double value, Better better) {
  double seen = best;
  while (better(value, seen) && !best.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace

Extremes scan(const Executor& executor, const ConstTensorView& input, std::optional<int> axis,
              ChannelScales scales) {
  std::atomic<double> min = Extremes().min;
  std::atomic<double> max = Extremes().max;
  std::atomic<double> least_element = Extremes().least_element;
  const auto size = static_cast<std::int64_t>(size_of(input.type));
  ChannelWalk<double, 2>::run(
      executor, {input.shape, axis},
      {.element_size = size,
       .least_per_task = kScannedBytesPerTask / size,
       .shortest_run = 16 / size},
      [&](std::int64_t first, std::int64_t count, const std::array<double*, 2>& fields) {
        scales(first, count, fields[0], fields[1]);
      },
      [&](const ChannelBlock<double, 2>& block) {
        const Extremes found = HWY_DYNAMIC_DISPATCH(scan_block)(block, input.type, input.data);
        improve(min, found.min, std::less());
        improve(max, found.max, std::greater());
        improve(least_element, found.least_element, std::less());
      });
  return {min, max, least_element};
}

Extremes scan(const Executor& executor, const ConstTensorView& input) {
  return scan(executor, input, std::nullopt,
              [](std::int64_t, std::int64_t count, double* scales, double* zero_points) {
                std::fill_n(scales, count, 1);
                std::fill_n(zero_points, count, 0);
              });
}

}  // namespace qfuse::detail
#endif
