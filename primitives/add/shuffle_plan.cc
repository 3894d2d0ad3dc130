#include "primitives/add/shuffle_plan.h"

#include <algorithm>
#include <cstring>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/add/shuffle_plan.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

void shuffle_units(const ShufflePlan& plan, const std::uint8_t* from, const std::uint8_t* end,
                   std::uint8_t* to, std::int64_t count) {
  const hn::FixedTag<std::uint8_t, ShufflePlan::kWindow> d;
  const std::span<const ShufflePlan::Step> steps = plan.steps();
  std::array<std::uint8_t, ShufflePlan::kLongestUnit + ShufflePlan::kWindow> padded;
  for (std::int64_t done = 0, read = 0; done < count;
       done += plan.length(), read += plan.advance()) {
    const std::uint8_t* unit = from + read;
    if (HWY_UNLIKELY(end - unit < std::ssize(padded))) {
      std::memcpy(padded.data(), unit, end - unit);
      unit = padded.data();
    }
    for (const ShufflePlan::Step& step : steps) {
      const std::int64_t place = done + step.to;
      if (place >= count) return;
      const auto picks = hn::LoadU(d, step.picks.data());
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, unit + step.from), picks), d, to + place);
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(shuffle_units);

bool ShufflePlan::make(std::span<const std::uint8_t> sources, std::int64_t advance) {
  length_ = std::ssize(sources);
  advance_ = advance;
  count_ = 0;
  for (std::int64_t first = 0, next = 0; first < length_; first = next) {
    if (count_ == steps_.size()) return false;
    // A step takes as many bytes as come from one window.
    std::uint8_t low = sources[first];
    std::uint8_t high = low;
    for (; next < std::min(length_, first + kWindow); ++next) {
      if (std::max(high, sources[next]) - std::min(low, sources[next]) >= kWindow) break;
      low = std::min(low, sources[next]);
      high = std::max(high, sources[next]);
    }
    Step& step = steps_[count_++];
    step = {.picks = {}, .from = low, .to = static_cast<std::uint8_t>(first)};
    for (std::int64_t i = first; i < next; ++i) {
      step.picks[i - first] = static_cast<std::uint8_t>(sources[i] - low);
    }
  }
  return true;
}

void ShufflePlan::run(const std::uint8_t* from, const std::uint8_t* end, std::int64_t begin,
                      std::int64_t count, std::uint8_t* to) const {
  const std::int64_t unit = begin == 0 ? 0 : begin / length_;
  const std::int64_t early = begin - unit * length_;
  HWY_DYNAMIC_DISPATCH(shuffle_units)
  (*this, from + unit * advance_, end, to - early, early + count);
}

}  // namespace qfuse::detail
#endif
