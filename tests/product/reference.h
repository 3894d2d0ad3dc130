#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "qfuse/activation.h"
#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "tests/support/guarded_tensor.h"

// Convolution and matmul as plain loops over int64 and double.

namespace qfuse::test {

struct ExactSum {
  std::int64_t value = 0;
  /// The size of the terms that a float32 evaluation may round: the sum of the raw codes'
  /// products, and the zero points' share of it.
  double terms = 0;
};

/// The values that an output may take.
struct Interval {
  double low = 0;
  double high = 0;
};

double activate(const Activation& activation, double x);
/// Rounds and saturates.
double to_code(double value, DataType type);

Shape convolution_shape(const Shape& input, const Shape& weights,
                        const ConvolutionOptions& options);

std::vector<ExactSum> convolution_sums(const GuardedTensor& input, const GuardedTensor& weights,
                                       const ConvolutionOptions& options);

std::vector<ExactSum> matmul_sums(const GuardedTensor& input, const GuardedTensor& weights,
                                  const Shape& output, const MatMulOptions& options);

struct Finishing {
  float input_scale = 1;
  Quantization weights{};
  const std::optional<GuardedTensor>& bias;
  const std::optional<GuardedTensor>& residual;
  Activation activation{};
  DataType output_type = DataType::kFloat32;
  Quantization output{};
  std::int64_t channels = 0;
};

/// An integer output has one value, unless float32 error of 2^-21 of the terms can cross a tie.
std::vector<Interval> finish_sums(const std::vector<ExactSum>& sums, const Finishing& finishing);

}  // namespace qfuse::test
