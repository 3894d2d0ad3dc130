#include "primitives/norm/norm_kernel.h"

#include <algorithm>
#include <array>
#include <cmath>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/norm/norm_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/elementwise/floats-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

void add_norm_block(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                    FloatsIn residual, FloatsOut sum) {
  const float* const bias = parameters.input_bias;
  for (std::int64_t row = 0; row < block.rows; ++row) {
    const float* const from = input[row];
    const float* const added = residual[row];
    float* const to = sum[row];
    for_each_part(block.length, [&](auto part) QFUSE_INLINE {
      Floats x = part.load(from);
      if (added != nullptr) x = hn::Add(x, part.load(added));
      part.store(bias != nullptr ? hn::Add(x, part.load(bias)) : x, to);
    });
  }
}

// For a row whose squares float32 cannot hold, or whose mean would round away its deviations.
HWY_NOINLINE void normalize_in_double(const NormParameters& p, const float* from,
                                      std::int64_t length, float* to) {
  double mean = 0;
  for (std::int64_t i = 0; i < length && p.subtracts_mean; ++i) mean += from[i];
  mean /= static_cast<double>(length);
  double squares = 0;
  for (std::int64_t i = 0; i < length; ++i) squares += (from[i] - mean) * (from[i] - mean);
  const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + p.epsilon);
  for (std::int64_t i = 0; i < length; ++i) {
    to[i] = static_cast<float>((from[i] - mean) * factor * (p.weight ? p.weight[i] : 1) +
                               (p.bias ? p.bias[i] : 0));
  }
}

// No step is a fused multiply-add, so each target gives the same bits.
void normalize_block(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                     FloatsOut output) {
  const NormParameters p = parameters;
  const std::int64_t length = block.length;
  const double share = 1 / static_cast<double>(length);
  // Each pass covers several rows, so that short ones do not wait for their own sums.
  constexpr std::int64_t kRowsAtOnce = 16;
  for (std::int64_t first = 0; first < block.rows; first += kRowsAtOnce) {
    const std::int64_t rows = std::min(kRowsAtOnce, block.rows - first);
    std::array<float, kRowsAtOnce> means{};
    std::array<float, kRowsAtOnce> variances{};
    std::array<float, kRowsAtOnce> factors;
    for (std::int64_t row = 0; row < rows && p.subtracts_mean; ++row)
      means[row] = static_cast<float>(sum_of_row(input[first + row], length) * share);
    for (std::int64_t row = 0; row < rows; ++row) {
      const Floats mean = splat(means[row]);
      const double squares = sum_of_row(input[first + row], length, [&](Floats x) QFUSE_INLINE {
        return hn::Mul(hn::Sub(x, mean), hn::Sub(x, mean));
      });
      variances[row] = static_cast<float>(squares * share + p.epsilon);
    }
    for (std::int64_t row = 0; row < rows; row += kLanes) {
      const Floats deviations = hn::Sqrt(hn::LoadU(kFloats, &variances[row]));
      hn::StoreU(hn::Div(splat(1), deviations), kFloats, &factors[row]);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* const from = input[first + row];
      float* const to = output[first + row];
      const float least = std::max(1e-30F, means[row] * means[row] / 256);
      if (HWY_UNLIKELY(!(variances[row] > least && variances[row] < 1e38F))) {
        normalize_in_double(parameters, from, length, to);
        continue;
      }
      const Floats mean = splat(means[row]);
      const Floats factor = splat(factors[row]);
      for_each_part(length, [&](auto part) QFUSE_INLINE {
        Floats y = hn::Mul(hn::Sub(part.load(from), mean), factor);
        if (p.weight != nullptr) y = hn::Mul(y, part.load(p.weight));
        part.store(p.bias != nullptr ? hn::Add(y, part.load(p.bias)) : y, to);
      });
    }
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(add_norm_block);
HWY_EXPORT(normalize_block);

void add_norm_inputs(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                     FloatsIn residual, FloatsOut sum) {
  HWY_DYNAMIC_DISPATCH(add_norm_block)(parameters, block, input, residual, sum);
}

void normalize_rows(const NormParameters& parameters, const RowBlock& block, FloatsIn input,
                    FloatsOut output) {
  HWY_DYNAMIC_DISPATCH(normalize_block)(parameters, block, input, output);
}

}  // namespace qfuse::detail
#endif
