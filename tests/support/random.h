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

/// An emulator is too slow for every case. QFUSE_TEST_ONE_IN=N keeps one in N, and the seed says
/// which. `index` counts the cases of one test.
inline bool is_selected(std::uint64_t index) {
  const char* text = std::getenv("QFUSE_TEST_ONE_IN");
  const std::uint64_t one_in = text != nullptr ? std::strtoull(text, nullptr, 10) : 1;
  // Each run of N cases has one, at a place of its own, so that no inner loop aliases with N.
  return one_in <= 1 || index % one_in == std::mt19937_64(index / one_in + base_seed())() % one_in;
}

/// Whether QFUSE_TEST_SEED changes the values.
enum class Seeding : std::uint8_t { kVaries, kFixed };

/// Seeded values that are the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed, Seeding seeding = Seeding::kVaries)
      : engine_(seed + (seeding == Seeding::kVaries ? base_seed() << 20 : 0)) {}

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
