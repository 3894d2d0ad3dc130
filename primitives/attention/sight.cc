// Reduces the masks of a query to a range of keys, once for all heads that share them.

#include <cmath>

#include "primitives/attention/job.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/sight.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/heads-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

Sight scan_masks(const AttentionJob& job, const Token& query) {
  constexpr std::int32_t kPart = 2048;
  const KeyRange window = job.window_of(query);
  HWY_ALIGN float bias[kPart + kLanes];
  const auto for_each_bias = [&](bool reads, const auto& use) QFUSE_INLINE {
    for (std::int32_t first = window.first; first < window.end; first += kPart) {
      const std::int32_t count = std::min(kPart, window.end - first);
      if (reads) read_bias(job, query, {first, first + count}, bias);
      for (std::int32_t i = 0; i < count; i += kLanes) use(first + i, floats_at(bias + i));
    }
  };

  Floats largest = splat(kHidden);
  auto are_numbers = hn::Eq(largest, largest);
  for_each_bias(true, [&](std::int32_t /*key*/, Floats x) QFUSE_INLINE {
    largest = hn::Max(largest, x);
    are_numbers = hn::And(are_numbers, hn::Eq(x, x));
  });
  const float top = largest_lane(largest);
  // From here on float64 itself rounds the scores that it adds to the bias.
  constexpr float kRoundingBias = 1e11F;
  if (!hn::AllTrue(kFloats, are_numbers) ||
      (std::abs(top) > kRoundingBias && top >= kAbsorbingBias)) {
    return {.needs_double = true};
  }
  if (top == kHidden) return {};

  Sums first = hn::Set(kSums, window.end);
  Sums last = hn::Zero(kSums);
  Floats faint = splat(kHidden);
  std::size_t tops = 0;
  for_each_bias(window.end - window.first > kPart, [&](std::int32_t key, Floats x) QFUSE_INLINE {
    const Floats below = hn::Sub(x, splat(top));
    const auto counts = hn::Gt(below, splat(kFaintBias));
    const Sums keys = hn::Add(hn::Iota(kSums, 0), hn::Set(kSums, key));
    first = hn::Min(first, hn::IfThenElse(hn::RebindMask(kSums, counts), keys, first));
    last = hn::IfThenElse(hn::RebindMask(kSums, counts), keys, last);
    faint = hn::Max(faint, hn::IfThenElse(counts, splat(kHidden), below));
    tops += hn::CountTrue(kFloats, hn::Eq(x, splat(top)));
  });
  const KeyRange keys{hn::GetLane(hn::MinOfLanes(kSums, first)),
                      hn::GetLane(hn::MaxOfLanes(kSums, last)) + 1};
  return {.keys = keys,
          .largest_bias = top,
          .faint_bias = largest_lane(faint),
          .is_plain = static_cast<std::int32_t>(tops) == keys.end - keys.first};
}

float scan_key_norms(const AttentionJob& job, std::int64_t item, std::int64_t key_head,
                     KeyRange keys, float* room) {
  float largest = 0;
  for (std::int32_t key = keys.first; key < keys.end; ++key) {
    const float squares =
        sum_of_squares(read_token(job.keys, {item, key_head, key}, room), job.padded_depth());
    if (squares > largest) largest = squares;
  }
  return std::sqrt(largest);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(scan_masks);
HWY_EXPORT(scan_key_norms);

Sight find_sight(const AttentionJob& job, const Token& query) {
  if (!job.mask && !job.bias) return {.keys = job.window_of(query)};
  return HWY_DYNAMIC_DISPATCH(scan_masks)(job, query);
}

float largest_key_norm(const AttentionJob& job, std::int64_t item, std::int64_t key_head,
                       KeyRange keys, float* room) {
  return HWY_DYNAMIC_DISPATCH(scan_key_norms)(job, item, key_head, keys, room);
}

}  // namespace qfuse::detail
#endif
