#pragma once

#include "primitives/product/product.h"
#include "qfuse/matmul.h"

namespace qfuse::detail {

class MatMulState final : public Product {
 public:
  MatMulState(const Context& context, const Names& names, const ConstTensorView& weights,
              const MatMulOptions& options, bool shifts_input = false);

 private:
  Shape shape_problem(const Shape& input, Problem& problem) const override;

  Shape weights_shape_;
  bool transpose_input_;
  bool transpose_weights_;
};

}  // namespace qfuse::detail
