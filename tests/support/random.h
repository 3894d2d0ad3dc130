#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <random>

namespace qfuse::test {

/// Added to every seed. Set QFUSE_TEST_SEED to try other cases, or to repeat a failure.
inline std::uint64_t base_seed() {
  const char* text = std::getenv("QFUSE_TEST_SEED");
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

/// Seeded values that are the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed + (base_seed() << 20)) {}

  /// Both ends are included.
  std::int64_t integer(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  double real(double low, double high) {
    return low + (high - low) * std::ldexp(static_cast<double>(engine_() >> 11), -53);
  }
  bool one_in(std::int64_t n) { return integer(1, n) == 1; }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[integer(0, std::ssize(options) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace qfuse::test
