#include "primitives/quantize/rows.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "lib/support/fail.h"
#include "lib/tensor/range_math.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/quantize/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/reals-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using RealTag = hn::CappedTag<float, 16>;
using Reals = hn::Vec<RealTag>;
constexpr RealTag kReals;
constexpr hn::RebindToSigned<RealTag> kBits;
constexpr std::int64_t kLanes = hn::MaxLanes(kReals);
constexpr std::int64_t kBlock = kInputBlockSize;

/// Calls `visit(values, index)` on blocks that cover `count` values. A last, short one ends in
/// zeros.
template <typename T, typename Visit>
HWY_INLINE void for_each_block(const T* values, std::int64_t count, const Visit& visit) {
  std::int64_t index = 0;
  for (; index + kBlock <= count; index += kBlock) visit(values + index, index);
  if (index == count) return;
  T last[kBlock] = {};
  std::copy(values + index, values + count, last);
  visit(last, index);
}

/// Nothing if a value is not finite.
template <bool kSymmetric, typename T>
HWY_INLINE std::optional<Range> range_of(const T* values, std::int64_t count) {
  // As integers, the magnitudes of NaN and infinity are above all others.
  auto magnitudes = hn::Zero(kBits);
  Reals low = hn::Zero(kReals);
  Reals high = low;
  for_each_block(values, count, [&](const T* block, std::int64_t /*index*/) HWY_ATTR {
    for (std::int64_t i = 0; i < kBlock; i += 2 * kLanes) {
      const Reals a = load_reals(kReals, block + i);
      const Reals b = load_reals(kReals, block + i + kLanes);
      magnitudes = hn::Max(magnitudes,
                           hn::Max(hn::BitCast(kBits, hn::Abs(a)), hn::BitCast(kBits, hn::Abs(b))));
      if constexpr (!kSymmetric) {
        low = hn::Min(low, hn::Min(a, b));
        high = hn::Max(high, hn::Max(a, b));
      }
    }
  });
  const float largest = hn::GetLane(hn::BitCast(kReals, hn::MaxOfLanes(kBits, magnitudes)));
  if (!(largest <= std::numeric_limits<float>::max())) return std::nullopt;
  if (kSymmetric) return Range{-largest, largest};
  return Range{hn::GetLane(hn::MinOfLanes(kReals, low)), hn::GetLane(hn::MaxOfLanes(kReals, high))};
}

/// `zero_point` is that of uint8 codes.
template <typename T>
HWY_INLINE void write_codes(const T* values, std::int64_t count, float scale,
                            std::int32_t zero_point, std::uint8_t flip, std::uint8_t* codes) {
  const hn::Rebind<std::uint8_t, RealTag> bytes;
  const Reals factor = hn::Set(kReals, 1 / scale);
  // Adding this rounds to a whole number, and leaves that in the low bits.
  const Reals rounder = hn::Set(kReals, 0x1.8p23F);
  const auto shift = hn::Sub(hn::Set(kBits, zero_point), hn::BitCast(kBits, rounder));
  for_each_block(values, count, [&](const T* block, std::int64_t index) HWY_ATTR {
    std::uint8_t last[kBlock];
    const bool is_whole = index + kBlock <= count;
    std::uint8_t* to = is_whole ? codes + index : last;
    for (std::int64_t i = 0; i < kBlock; i += kLanes) {
      const Reals rounded = hn::Add(hn::Mul(load_reals(kReals, block + i), factor), rounder);
      const auto code = hn::DemoteTo(bytes, hn::Add(hn::BitCast(kBits, rounded), shift));
      hn::StoreU(hn::Xor(code, hn::Set(bytes, flip)), bytes, to + i);
    }
    if (!is_whole) std::memcpy(codes + index, last, count - index);
  });
}

template <bool kSymmetric, typename T>
HWY_NOINLINE void quantize_as(const RealRows& rows, const CodedRows& coded, Granularity granularity,
                              Range shared) {
  const RealRows from = rows;
  const CodedRows to = coded;
  const std::uint8_t flip = to.type == DataType::kInt8 ? 0x80 : 0;
  std::int64_t index = 0;
  const auto quantize = [&](const T* values, std::int64_t count, std::uint8_t* codes) HWY_ATTR
      __attribute__((always_inline)) {
        const std::optional<Range> own = range_of<kSymmetric>(values, count);
        const Range range = granularity == Granularity::kPerTensor ? shared : own.value_or(Range{});
        const Quantization chosen = covering(range, DataType::kUInt8, kSymmetric);
        if (own) {
          write_codes(values, count, chosen.scale, chosen.zero_point, flip, codes);
        } else {
          std::memset(codes, chosen.zero_point ^ flip, count);
        }
        if (to.scales)
          to.scales[index] = own ? chosen.scale : std::numeric_limits<float>::quiet_NaN();
        if (to.zero_points) to.zero_points[index] = chosen.zero_point - flip;
        ++index;
      };
  for (std::int64_t row = 0; row < from.count; ++row) {
    const T* values = static_cast<const T*>(from.data) + row * from.stride;
    std::uint8_t* codes = to.codes + row * to.stride;
    std::int64_t done = 0;
    const bool has_blocks = granularity == Granularity::kPerBlock;
    for (; has_blocks && done + kBlock <= from.length; done += kBlock) {
      quantize(values + done, kBlock, codes + done);
    }
    if (!has_blocks || done < from.length)
      quantize(values + done, from.length - done, codes + done);
  }
}

void quantize_each(const RealRows& from, const CodedRows& to, const DynamicOptions& options,
                   Range shared) {
  with_real_type(from.type, [&]<typename T>() HWY_ATTR {
    (options.symmetric ? quantize_as<true, T> : quantize_as<false, T>)(from, to,
                                                                       options.granularity, shared);
  });
}

FiniteRange scan_each(const RealRows& rows) {
  FiniteRange found;
  with_real_type(rows.type, [&]<typename T>() HWY_ATTR {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      const std::optional<Range> own =
          range_of<false>(static_cast<const T*>(rows.data) + row * rows.stride, rows.length);
      found.add(own ? FiniteRange{*own} : FiniteRange{.has_other_rows = true});
    }
  });
  return found;
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(quantize_each);
HWY_EXPORT(scan_each);

// About 3 microseconds, since the matmul that follows wakes the threads anyway.
std::int64_t least_rows_per_task(const RealRows& rows) { return 16384 / (rows.length + 32); }

}  // namespace

RealRows RealRows::of(const ConstTensorView& tensor) {
  RealRows rows{.data = tensor.data, .type = tensor.type, .count = 1, .length = 1};
  for (const std::int64_t size : tensor.shape) rows.count *= std::exchange(rows.length, size);
  rows.stride = std::max(tensor.row_stride, rows.length);
  return rows;
}

RealRows RealRows::slice(std::int64_t first, std::int64_t rows) const {
  return {static_cast<const std::byte*>(data) + first * stride * size_of(type), type, rows, length,
          stride};
}

void FiniteRange::add(const FiniteRange& other) {
  range = {std::min(range.min, other.range.min), std::max(range.max, other.range.max)};
  has_other_rows = has_other_rows || other.has_other_rows;
}

FiniteRange range_of_finite_rows(const Executor& executor, const RealRows& rows) {
  FiniteRange found;
  std::mutex mutex;
  executor.for_ranges(
      rows.count, 4 * least_rows_per_task(rows), [&](std::int64_t first, std::int64_t end) {
        const FiniteRange part = HWY_DYNAMIC_DISPATCH(scan_each)(rows.slice(first, end - first));
        const std::scoped_lock lock(mutex);
        found.add(part);
      });
  return found;
}

void quantize_rows(const Executor& executor, const RealRows& from, const CodedRows& to,
                   const DynamicOptions& options, Range range) {
  const std::int64_t per_row = scales_per_row(from.length, options.granularity);
  executor.for_ranges(
      from.count, least_rows_per_task(from), [&](std::int64_t first, std::int64_t end) {
        CodedRows part = to;
        part.codes += first * to.stride;
        if (part.scales != nullptr) part.scales += first * per_row;
        if (part.zero_points != nullptr) part.zero_points += first * per_row;
        HWY_DYNAMIC_DISPATCH(quantize_each)(from.slice(first, end - first), part, options, range);
      });
}

void check_granularity(std::string_view name, Granularity granularity) {
  if (granularity == Granularity::kUnquantized)
    fail(name, "is kUnquantized, which only a MatMul takes as its input_granularity");
  if (granularity > Granularity::kPerBlock) {
    fail(name, "is {}, expected kPerTensor, kPerRow or kPerBlock", static_cast<int>(granularity));
  }
}

}  // namespace qfuse::detail
#endif
