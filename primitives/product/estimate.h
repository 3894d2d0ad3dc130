#pragma once

#include <algorithm>

#include "lib/cpu/cpu.h"
#include "primitives/product/problem.h"

// What the estimates of all kernels count with. They are for a typical core of each instruction
// set, between Intel's and AMD's, so that a choice does not depend on the vendor.

namespace qfuse::detail {

/// A kernel's time for one call, in cycles of one core.
struct Estimate {
  /// Threads share these.
  double shared = 0;
  /// All threads wait for these.
  double serial = 0;
};

inline constexpr double kCyclesPerNanosecond = 2.5;
/// For a byte that is not in the first-level cache.
inline constexpr double kCyclesPerFetchedByte = 1. / 32;

constexpr double real(std::int64_t count) { return static_cast<double>(count); }

/// Of so many vector instructions. Two units multiply. With AVX-512 they also do all the rest.
constexpr double cycles_of(const Cpu& cpu, double multiplications, double others) {
  const double all = multiplications + others;
  return cpu.is_wide() ? all / 2 : std::max(multiplications / 2, (all + 0.3 * multiplications) / 4);
}

/// Of the epilogue for one output, if the plainest takes so many instructions for a vector.
constexpr double cycles_per_output(const Problem& p, const Cpu& cpu, double instructions) {
  if (p.has_residual) instructions += 3;
  if (p.activation_kind != Activation::Kind::kClip) instructions += 20;
  return cycles_of(cpu, 0, instructions) * 4 / cpu.vector_bytes;
}

}  // namespace qfuse::detail
