#pragma once

#include <cstdint>
#include <initializer_list>

namespace qfuse::detail {

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return divide_up(value, step) * step;
}

/// The size of equal parts of at most about `most`, in whole steps.
constexpr std::int64_t balanced(std::int64_t total, std::int64_t most, std::int64_t step) {
  return round_up(divide_up(total, divide_up(total, most)), step);
}

/// The product of non-negative factors, or 2^62 if it is larger: above every limit, yet with room
/// to round up.
constexpr std::int64_t capped_product(std::initializer_list<std::int64_t> factors) {
  constexpr std::int64_t kCap = std::int64_t{1} << 62;
  std::int64_t product = 1;
  for (const std::int64_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product) || product > kCap) product = kCap;
  }
  return product;
}

/// The high bits of the result are the well-mixed ones.
constexpr std::uint64_t mix_into_hash(std::uint64_t hash, std::int64_t value) {
  return (hash + value) * 0x9E3779B97F4A7C15;
}

}  // namespace qfuse::detail
