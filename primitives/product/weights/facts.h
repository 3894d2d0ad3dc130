#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qfuse::detail {

/// What the choice of a kernel needs to know about weights.
struct WeightFacts {
  /// No sum has a larger magnitude, whatever the input and its zero point.
  std::int64_t largest_sum = 0;
  /// The largest magnitude that the weights of one output channel add up to, over any set of taps.
  /// A zero point takes that many times itself off a sum.
  std::int64_t largest_total = 0;
  /// The most that the magnitudes of one output channel's weights add up to.
  std::int64_t largest_magnitudes = 0;
  /// No pair of products that a CPU without VNNI adds in 16 bits can overflow.
  bool safe_pairs = false;
  /// Some can, but at most one in 50. That is so for most trained weights.
  bool few_unsafe_pairs = false;
};

struct WeightStudy {
  WeightFacts facts;
  /// Per output channel the sum of its weights, and then kChunk zeros.
  std::vector<std::int32_t> column_sums;
  /// See ChannelTerms::zero_points.
  std::vector<std::int32_t> zero_points{};
};

/// `plain` is `[taps, channels, columns]`, where `channels` are those of one group.
WeightStudy study_weights(const std::int8_t* plain, std::int64_t taps, std::int64_t channels,
                          std::int64_t columns);

/// WeightFacts::largest_sum for weights `[depth, columns]` less a zero point for each column.
std::int64_t largest_sum_around(const std::int8_t* plain, std::int64_t depth,
                                std::span<const std::int32_t> zero_points);

/// Problem::exact_input_bits for sums of up to this magnitude.
std::uint8_t exact_input_bits(std::int64_t largest_sum);

}  // namespace qfuse::detail
