#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/hash.h"

namespace qfuse::test {

using Doubles = std::vector<double>;

/// One random case on one context. It must draw the same values each time that it is called.
struct Trial {
  [[nodiscard]] DataType float_type();
  [[nodiscard]] DataType any_type();
  /// One to three axes. A large case has enough elements for several threads.
  [[nodiscard]] Shape rows();
  /// Unwritten, perhaps with gaps. In 8 bits it covers about `[-reach, reach]`.
  [[nodiscard]] GuardedTensor blank(DataType type, const Shape& shape, double reach,
                                    bool may_have_gaps = true);
  [[nodiscard]] GuardedTensor filled(DataType type, const Shape& shape, double reach,
                                     bool may_have_gaps = true);
  [[nodiscard]] std::optional<GuardedTensor> perhaps(const Shape& shape, double reach);

  /// Each element must be what some value within its tolerance of the expected one rounds to.
  void expect(const GuardedTensor& output, const Doubles& expected, const Doubles& tolerances);

  const Context& context;
  Random random;
  bool is_large;
  Hash hash{};
};

/// Runs `count` cases on each Highway target and several thread counts. With
/// ContextOptions::reproducible, all of those must give the same bits.
void for_each_trial(int count, const std::function<void(Trial&)>& test);

Doubles values_of(const GuardedTensor& tensor);
/// Without a tensor, `count` times `absent`.
Doubles values_of(const std::optional<GuardedTensor>& tensor, std::int64_t count, double absent);
std::optional<TensorView> view_of(const std::optional<GuardedTensor>& tensor);

inline std::int64_t last_size(const Shape& shape) { return shape[shape.rank() - 1]; }

}  // namespace qfuse::test
