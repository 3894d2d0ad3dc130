#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "tests/product/scaled_operands.h"

namespace qfuse::test {

/// A matmul with any of the forms that transformers need. A seed gives it data.
struct ScaledCase {
  /// The leading dimensions of the input, and of one-call weights.
  std::vector<std::int64_t> batch{};
  std::int64_t rows = 1;
  std::int64_t depth = 32;
  std::int64_t columns = 16;
  InputForm input{};
  WeightForm weights{};
  bool one_call = false;
  bool gated = false;
  bool symmetric = false;
  /// The op is told the input's granularity even where it need not be.
  bool declares_granularity = true;
  std::optional<DataType> bias = DataType::kFloat32;
  std::optional<DataType> residual{};
  Activation activation{};
  DataType output_type = DataType::kFloat32;
  bool per_channel_output = false;
  /// Unused elements after each row of the input, the residual and the output.
  std::int64_t gap = 0;
};

/// Weights per channel, weights in blocks, and weights that come with the call.
ScaledCase random_per_row(Random& random);
ScaledCase random_blocks(Random& random);
ScaledCase random_per_matrix(Random& random);
/// Weights in any of GGUF's types.
ScaledCase random_gguf(Random& random);
/// Real input that stays as it is, times any constant weights.
ScaledCase random_unquantized(Random& random);

/// A case with full-range data between guard pages, and the result of plain loops in double.
class ScaledTester {
 public:
  ScaledTester(const ScaledCase& of_case, std::uint64_t seed, Seeding seeding = Seeding::kVaries);

  [[nodiscard]] MatMulOptions options() const;
  [[nodiscard]] MatMul make_op(const Context& context) const;
  [[nodiscard]] GuardedTensor make_output() const;
  /// Runs a new op. Where it can have a plan, it runs that in a poisoned workspace of its size.
  [[nodiscard]] GuardedTensor run(const Context& context) const;

  [[nodiscard]] testing::AssertionResult is_right(const GuardedTensor& output) const;
  [[nodiscard]] testing::AssertionResult check(const Context& context) const;

  const ScaledCase spec;
  Random random;
  ScaledInput input;
  ScaledWeights weights;
  std::optional<ScaledWeights> gate;

 private:
  struct Estimate {
    double value = 0;
    /// What the terms that float32 rounds add up to in magnitude.
    double terms = 0;
  };

  [[nodiscard]] Shape output_shape() const;
  [[nodiscard]] Estimate product(const ScaledWeights& of, const std::optional<GuardedTensor>& bias,
                                 std::int64_t row, std::int64_t column) const;
  [[nodiscard]] Interval allowed_at(std::int64_t row, std::int64_t column) const;

  std::uint64_t seed_;
  std::optional<GuardedTensor> bias_;
  std::optional<GuardedTensor> gate_bias_;
  std::optional<GuardedTensor> residual_;
  std::vector<float> output_scales_;
  std::vector<Interval> allowed_;
};

}  // namespace qfuse::test
