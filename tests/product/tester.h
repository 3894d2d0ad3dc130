#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/product/reference.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/random.h"

namespace qfuse::test {

enum class Form : std::uint8_t { kConvolution, kMatMul, kOneCallMatMul };

/// Those of constant weights. Without any they are 0, or 128 for uint8.
enum class WeightZeroPoints : std::uint8_t { kNone, kOne, kPerChannel };

/// A convolution or matmul as its shapes and options. A seed gives it data and quantization.
struct Case {
  Form form = Form::kConvolution;
  Shape input{};
  Shape weights{};
  DataType input_type = DataType::kUInt8;
  DataType output_type = DataType::kUInt8;
  DataType weight_type = DataType::kInt8;
  std::optional<DataType> bias = DataType::kFloat32;
  std::optional<DataType> residual{};
  Activation activation{};
  bool symmetric = false;
  bool seven_bit_weights = false;
  /// As trained weights are, with a few pairs that could saturate.
  bool bell_shaped_weights = false;
  /// The largest magnitude of 7-bit weights.
  int weight_reach = 64;
  /// If not 0, all but a few inputs are this near to one code, as those of real models are.
  int input_reach = 0;
  bool per_channel_weights = true;
  bool per_channel_output = false;
  bool residual_in_place = false;
  WeightZeroPoints weight_zero_points = WeightZeroPoints::kNone;

  Size2D strides{};
  Size2D dilations{};
  Padding padding{};
  std::int64_t groups = 1;
  FilterLayout layout = FilterLayout::kHWIO;

  bool transpose_input = false;
  bool transpose_weights = false;
  /// Unused elements after each row.
  std::int64_t input_gap = 0;
  std::int64_t weight_gap = 0;
  std::int64_t output_gap = 0;
  std::int64_t residual_gap = 0;
};

/// Mostly small, with every awkward size, and now and then large enough for blocks and threads.
Case random_convolution(Random& random);
Case random_depthwise(Random& random);
Case random_matmul(Random& random);
/// Without stride or dilation.
Case random_3x3(Random& random);
/// With a few channels or a few in each group, and at times on a tall image.
Case random_narrow(Random& random);
/// A one-call matmul of a few rows.
Case random_decoding(Random& random);

/// A case with full-range data between guard pages, and the reference's result.
class Tester {
 public:
  Tester(const Case& of_case, std::uint64_t seed, Seeding seeding = Seeding::kVaries);
  Tester(const Tester&) = delete;
  Tester& operator=(const Tester&) = delete;

  [[nodiscard]] ConvolutionOptions convolution_options() const;
  [[nodiscard]] MatMulOptions matmul_options() const;
  [[nodiscard]] TensorSpec output_spec() const;
  [[nodiscard]] PlanOptions plan_options() const;

  /// Works out the expected result again, after a test has changed the data or the quantization.
  void update();

  /// Gives the output a fresh buffer, calls `run(output, options)`, and compares.
  testing::AssertionResult check(
      const std::function<void(const TensorView&, const RunOptions&)>& run) const;
  /// The same with a new op on `context`.
  [[nodiscard]] testing::AssertionResult check(const Context& context) const;
  /// The same in a poisoned workspace of exactly the size asked for, between guard pages.
  [[nodiscard]] testing::AssertionResult check_in_own_workspace(const Context& context) const;
  /// The plan of a new op. Not for a one-call matmul.
  [[nodiscard]] Plan plan(const Context& context) const;
  /// Runs a new op.
  void run(const Context& context, const TensorView& output, const RunOptions& options) const;

  const Case spec;
  Random random;
  GuardedTensor input;
  GuardedTensor weights;
  std::optional<GuardedTensor> bias;
  std::optional<GuardedTensor> residual;
  Shape output_shape;
  Quantization output_quantization;

 private:
  [[nodiscard]] GuardedTensor make(DataType type, const Shape& shape, std::int64_t gap) const;
  void choose_quantization(GuardedTensor& tensor, double scale);

  std::uint64_t seed_;
  std::vector<float> weight_scales_;
  std::vector<std::int32_t> weight_zero_points_;
  std::vector<float> output_scales_;
  std::vector<std::int32_t> output_zero_points_;
  std::vector<Interval> allowed_;
};

/// Calls `visit` on those of `count` cases from `generate` that are selected.
void for_random_cases(Case (*generate)(Random&), int count,
                      const std::function<void(const Tester&)>& visit);

/// Checks those cases on each of the contexts.
void check_random_cases(Case (*generate)(Random&), int count, const std::vector<Context>& contexts);

}  // namespace qfuse::test
