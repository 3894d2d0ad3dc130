#pragma once

#include <cstdint>

#include "primitives/product/call.h"
#include "primitives/product/weights/byte_matrix.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// A stack of matrices, whose last two axes may be stored the other way round.
struct Matrices {
  const Shape& shape;
  bool transposed = false;

  [[nodiscard]] int row_axis() const { return shape.rank() - (transposed ? 1 : 2); }
  [[nodiscard]] int column_axis() const { return shape.rank() - (transposed ? 2 : 1); }
  [[nodiscard]] std::int64_t rows() const { return shape[row_axis()]; }
  [[nodiscard]] std::int64_t columns() const { return shape[column_axis()]; }
  /// A leading dimension, counted from the innermost. Those that it lacks are 1.
  [[nodiscard]] std::int64_t leading(int from_last) const {
    const int axis = shape.rank() - 3 - from_last;
    return axis >= 0 ? shape[axis] : 1;
  }
  /// Matrix `index` of a checked tensor with this shape.
  [[nodiscard]] ByteMatrix at(const ConstTensorView& tensor, std::int64_t index) const;
};

/// Refuses a rank below 2, a shape past the limits, and a depth of 0.
void check_matmul_weights(const Names& names, const Matrices& weights);

/// Checks the input against checked weights, sets the shape of `problem`, and returns the output's.
Shape shape_matmul(const Names& names, const Matrices& input, const Matrices& weights,
                   Problem& problem);

/// Which matrix of `operand` the output's matrix `index` takes.
std::int64_t broadcast_index(const Matrices& operand, const Matrices& output, std::int64_t index);

}  // namespace qfuse::detail
