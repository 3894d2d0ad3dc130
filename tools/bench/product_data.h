#pragma once

#include <cstdint>
#include <memory>

#include "tools/bench/cases.h"
#include "tools/bench/contender.h"
#include "tools/bench/tensor.h"

namespace qfuse::bench {

/// The operands of a convolution or matmul. A matmul is described as a 1x1 convolution of an image
/// of one row, which has the same memory layout.
struct ProductData {
  Case spec{};
  std::int64_t groups = 1;
  /// uint8 NHWC, uniform over all codes unless it is captured.
  Tensor input{};
  /// int8 HWIO. Its view borrows `weight_scales`.
  Tensor weights{};
  Tensor weight_scales{};
  /// int32, in accumulator units.
  Tensor bias{};
  /// What the output holds before a call: the residual, which is summed in place, or zeros.
  Tensor initial_output{};
  Quantization residual_quantization{};

  [[nodiscard]] double multiply_adds() const;
  [[nodiscard]] CaseData describe() const;
};

/// Makes the operands, or returns those of the previous call if it was for the same.
[[nodiscard]] std::shared_ptr<const ProductData> product_data(const Case& c, Weights weights);

}  // namespace qfuse::bench
