// The formula in float64 for one query, with the same bits on every target.

#include <cmath>
#include <numbers>

#include "primitives/attention/job.h"

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/in_double.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/heads-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// e^x - 1 for x from -0.35 to 0.35. The C library's last bit depends on the CPU.
double short_expm1(double x) {
  double series = 0;
  for (const double n :
       {1. / 12, 1. / 11, .1, 1. / 9, 1. / 8, 1. / 7, 1. / 6, .2, .25, 1. / 3, .5, 1.}) {
    series = (series + 1) * (x * n);
  }
  return series;
}

/// For x up to 0.
double exp_in_double(double x) {
  if (!(x > -200)) return x < 0 ? 0 : x;
  const auto n = static_cast<std::int64_t>(x * std::numbers::log2e - 0.5);
  return (1 + short_expm1(x - static_cast<double>(n) * std::numbers::ln2)) *
         std::bit_cast<double>((n + 1023) << 52);
}

double tanh_in_double(double x) {
  const double twice = -2 * std::abs(x);
  const double less_one = twice > -0.35 ? short_expm1(twice) : exp_in_double(twice) - 1;
  return std::copysign(less_one / (2 + less_one), x);
}

using DoubleTag = hn::CappedTag<double, 8>;
constexpr int kDoubles = static_cast<int>(hn::MaxLanes(DoubleTag()));

HWY_INLINE hn::Vec<DoubleTag> doubles_at(const float* from) {
  return hn::PromoteTo(DoubleTag(), hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
}

HWY_INLINE double dot_in_double(const double* query, const float* key, std::int64_t count) {
  const DoubleTag d;
  constexpr int kParts = 8 / kDoubles;
  hn::Vec<DoubleTag> sums[kParts];
  unrolled<kParts>([&](int v) QFUSE_INLINE { sums[v] = hn::Zero(d); });
  for (std::int64_t i = 0; i < count; i += 8) {
    // A product of two floats is exact, so it does not matter whether the addition is fused.
    unrolled<kParts>([&](int v) QFUSE_INLINE {
      const std::int64_t at = i + v * kDoubles;
      sums[v] = hn::MulAdd(hn::LoadU(d, query + at), doubles_at(key + at), sums[v]);
    });
  }
  double s[8];
  unrolled<kParts>([&](int v) QFUSE_INLINE { hn::StoreU(sums[v], d, s + v * kDoubles); });
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

/// For whole numbers up to 0. It is 0 where no float32 value could make a weight count.
HWY_INLINE hn::Vec<DoubleTag> power_of_two(hn::Vec<DoubleTag> n) {
  const DoubleTag d;
  const hn::RebindToUnsigned<DoubleTag> bits;
  const auto power = hn::ShiftLeft<52>(hn::BitCast(bits, hn::Add(n, hn::Set(d, 0x1p52 + 1023))));
  return hn::IfThenElseZero(hn::Gt(n, hn::Set(d, -290)), hn::BitCast(d, power));
}

/// Replaces scores by `2^(score - top)`. Since `top` is whole, it changes no weight's digits.
HWY_INLINE void weigh_in_double(double* scores, std::int32_t count, double top) {
  const DoubleTag d;
  for (std::int32_t i = 0; i < count; i += kDoubles) {
    const auto score = hn::Load(d, scores + i);
    const auto whole = hn::Round(score);
    const auto x = hn::Mul(hn::Sub(score, whole), hn::Set(d, std::numbers::ln2));
    auto series = hn::Set(d, 1. / 40320);
    for (const double term : {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, .5, 1., 1.})
      series = hn::Add(hn::Mul(series, x), hn::Set(d, term));
    const auto weight = hn::Mul(series, power_of_two(hn::Sub(whole, hn::Set(d, top))));
    hn::Store(hn::IfThenZeroElse(hn::Eq(score, hn::Set(d, kHidden)), weight), d, scores + i);
  }
}

void run_in_double(const AttentionJob& job, const Token& query, const DoubleScratch& parts,
                   std::byte* scratch) {
  constexpr std::int32_t kPart = 256;
  const DoubleTag d;
  const std::int64_t depth = job.padded_depth();
  const std::int64_t value_depth = job.padded_value_depth();
  float* room = parts.row.in(scratch);
  double* wide_query = parts.query.in(scratch);
  double* sums = parts.sums.in(scratch);
  std::copy_n(read_token(job.queries, query, room), depth, wide_query);
  std::fill_n(sums, value_depth, 0.);

  const KeyRange window = job.window_of(query);
  const float largest_bias = job.sight_of(query).largest_bias;
  Token key{query.item, query.head / job.group, 0};
  double top = kHidden;
  double total = 0;
  HWY_ALIGN float bias[kPart + kLanes];
  // In units of log2.
  HWY_ALIGN double scores[kPart];
  for (std::int32_t first = window.first; first < window.end; first += kPart) {
    const std::int32_t count = std::min(kPart, window.end - first);
    read_bias(job, query, {first, first + count}, bias);
    const auto is_faint = [&](std::int32_t i) { return bias[i] - largest_bias <= kFaintBias; };
    std::fill_n(scores, round_up(count, kDoubles), double{kHidden});
    double largest = kHidden;
    for (std::int32_t i = 0; i < count; ++i) {
      if (bias[i] - largest_bias < kAbsorbingBias) continue;
      key.index = first + i;
      double score = job.scale * dot_in_double(wide_query, read_token(job.keys, key, room), depth);
      if (job.soft_cap > 0) score = job.soft_cap * tanh_in_double(score / job.soft_cap);
      if (is_faint(i) && !std::isfinite(score)) continue;
      scores[i] = (score + bias[i]) * std::numbers::log2e;
      largest = std::max(largest, scores[i]);
    }
    if (const double whole = std::ceil(largest); whole > top) {
      const double decay = hn::GetLane(power_of_two(hn::Set(d, top - whole)));
      for (std::int64_t c = 0; c < value_depth; ++c) sums[c] *= decay;
      total *= decay;
      top = whole;
    }
    weigh_in_double(scores, count, top);
    for (std::int32_t i = 0; i < count; ++i) {
      const double weight = scores[i];
      if (weight == 0) continue;
      key.index = first + i;
      const float* value = read_token(job.values, key, room);
      if (is_faint(i) && !std::isfinite(largest_magnitude(value, value_depth))) continue;
      total += weight;
      for (std::int64_t c = 0; c < value_depth; c += kDoubles) {
        const auto term = hn::Mul(hn::Set(d, weight), doubles_at(value + c));
        hn::StoreU(hn::Add(hn::LoadU(d, sums + c), term), d, sums + c);
      }
    }
  }
  for (std::int64_t c = 0; c < value_depth; ++c) {
    const double mean = total == 0 ? 0 : sums[c] / total;
    room[c] = std::isnan(mean) ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(mean);
  }
  write_token(room, job.output, query);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(run_in_double);

DoubleScratch::DoubleScratch(const AttentionJob& job, ScratchLayout& layout)
    : row(layout.add<float>(std::max(job.padded_depth(), job.padded_value_depth()))),
      query(layout.add<double>(job.padded_depth())),
      sums(layout.add<double>(job.padded_value_depth())) {}

void attend_in_double(const AttentionJob& job, const Token& query, const DoubleScratch& parts,
                      std::byte* scratch) {
  HWY_DYNAMIC_DISPATCH(run_in_double)(job, query, parts, scratch);
}

}  // namespace qfuse::detail
#endif
