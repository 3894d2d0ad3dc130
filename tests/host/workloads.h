#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "qfuse/context.h"
#include "tests/support/guarded_tensor.h"

namespace qfuse::test {

inline constexpr std::initializer_list<Route> kRoutes = {Route::kAuto, Route::kOneDnn,
                                                         Route::kHighway};

/// One call of an op, large enough to be shared among threads, for tests of what surrounds ops.
struct Workload {
  using Call = std::function<void(const TensorView& output)>;

  [[nodiscard]] GuardedTensor make_output() const;
  /// Whether a new op on `context` gives the right result.
  [[nodiscard]] testing::AssertionResult is_right_on(const Context& context) const;

  /// Set while `prepare` allocates for itself rather than in qfuse.
  static inline thread_local bool is_allocating = false;

  std::string name;
  /// Without data.
  TensorView output;
  /// Constructs the op, if it has weights.
  std::function<Call(const Context&)> prepare;
  /// Gives the call a fresh output, and compares.
  std::function<testing::AssertionResult(const Call&)> check;
};

/// Convolutions and matmuls in each form, which are compared with plain loops.
const std::vector<Workload>& products();

/// Those, and one of every other kind of kernel. The others are compared with their own result on
/// one undisturbed thread, which their suites compare with plain loops.
const std::vector<Workload>& workloads();

void expect_all_right(const Context& context, const std::vector<Workload>& all = workloads());

}  // namespace qfuse::test
