#include "primitives/product/weights/facts.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "primitives/product/epilogue/epilogue.h"

namespace qfuse::detail {
namespace {

constexpr std::int64_t kLargestCode = 255;

// Products of opposite signs cannot overflow, and those of one sign do if 255 * |a + b| does.
std::int64_t count_unsafe_pairs(const std::int8_t* first, const std::int8_t* second,
                                std::int64_t columns) {
  std::int32_t count = 0;
  for (std::int64_t i = 0; i < columns; ++i) count += std::abs(first[i] + second[i]) > 128 ? 1 : 0;
  return count;
}

}  // namespace

WeightStudy study_weights(const std::int8_t* plain, std::int64_t taps, std::int64_t channels,
                          std::int64_t columns) {
  WeightFacts facts{.safe_pairs = true};
  std::int64_t unsafe_pairs = 0;
  // With at most 2^24 rows, no total passes 2^31.
  std::vector<std::int32_t> sums(columns + kChunk);
  std::vector<std::int32_t> before_tap(columns);
  std::vector<std::uint32_t> magnitudes(columns);
  std::vector<std::uint32_t> tap_magnitudes(columns);
  for (std::int64_t row = 0; row < taps * channels; ++row) {
    const std::int8_t* weights = plain + row * columns;
    for (std::int64_t i = 0; i < columns; ++i) {
      sums[i] += weights[i];
      magnitudes[i] += std::abs(weights[i]);
    }
    // oneDNN pairs channels within a tap, and our kernel across taps too.
    if (row % 2 == 1 || (facts.safe_pairs && row % channels % 2 == 1)) {
      const std::int64_t count = count_unsafe_pairs(weights - columns, weights, columns);
      if (count > 0) facts.safe_pairs = false;
      if (row % 2 == 1) unsafe_pairs += count;
    }
    if (row % channels != channels - 1) continue;
    for (std::int64_t i = 0; i < columns; ++i) {
      tap_magnitudes[i] +=
          static_cast<std::uint32_t>(std::abs(std::int64_t{sums[i]} - before_tap[i]));
      before_tap[i] = sums[i];
    }
  }
  for (std::int64_t i = 0; i < columns; ++i) {
    // The larger of the positive terms' total and the negative terms'.
    const auto one_sign = [&](std::uint32_t all) {
      return (all + std::abs(std::int64_t{sums[i]})) / 2;
    };
    facts.largest_sum = std::max(facts.largest_sum, kLargestCode * one_sign(magnitudes[i]));
    facts.largest_magnitudes = std::max<std::int64_t>(facts.largest_magnitudes, magnitudes[i]);
    facts.largest_total = std::max(facts.largest_total, one_sign(tap_magnitudes[i]));
  }
  facts.few_unsafe_pairs = !facts.safe_pairs && 100 * unsafe_pairs <= taps * channels * columns;
  return {facts, std::move(sums)};
}

std::int64_t largest_sum_around(const std::int8_t* plain, std::int64_t depth,
                                std::span<const std::int32_t> zero_points) {
  // With at most 2^24 rows, no total passes 2^32.
  const std::size_t columns = zero_points.size();
  std::vector<std::uint32_t> totals(2 * columns);
  for (std::int64_t row = 0; row < depth; ++row, plain += columns) {
    for (std::size_t i = 0; i < columns; ++i) {
      totals[i] += std::max(plain[i] - zero_points[i], 0);
      totals[columns + i] += std::max(zero_points[i] - plain[i], 0);
    }
  }
  return kLargestCode * std::ranges::max(totals);
}

std::uint8_t exact_input_bits(std::int64_t largest_sum) {
  constexpr std::int64_t kLargestExactFloat = 1 << 24;
  for (const std::uint8_t bits : {std::uint8_t{8}, std::uint8_t{4}}) {
    if (largest_sum / kLargestCode * ((1 << bits) - 1) <= kLargestExactFloat) return bits;
  }
  return 1;
}

}  // namespace qfuse::detail
