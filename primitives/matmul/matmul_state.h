#pragma once

#include "primitives/product/product.h"
#include "qfuse/matmul.h"

namespace qfuse::detail {

class MatMulState final : public Product {
 public:
  MatMulState(const Context& context, const Names& names, const ConstTensorView& weights,
              const MatMulOptions& options, bool shifts_input = false);
  MatMulState(const Context& context, const Names& names, PlainWeights&& weights,
              const MatMulOptions& options, bool shifts_input = false);
  MatMulState(const Context& context, const Names& names, const std::shared_ptr<const SavedOp>& op);

  void save(std::vector<OpToSave>& ops) const override;

 private:
  MatMulState(const Context& context, const Names& names, Shape shape, PlainWeights& weights,
              const MatMulOptions& options, bool shifts_input);

  Shape shape_problem(const Shape& input, Problem& problem) const override;

  /// `[K, N]`, whatever they came as.
  Shape weights_shape_;
  bool transpose_input_;
};

}  // namespace qfuse::detail
