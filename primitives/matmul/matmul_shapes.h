#pragma once

#include <algorithm>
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

/// Refuses a rank below 2, and a shape past the limits.
void check_matmul_weights(const Names& names, const Matrices& weights);

/// Checks the input against checked weights, sets the shape of `problem`, and returns the output's.
Shape shape_matmul(const Names& names, const Matrices& input, const Matrices& weights,
                   Problem& problem);

/// Which matrix of `operand` the output's matrix `index` takes.
std::int64_t broadcast_index(const Matrices& operand, const Matrices& output, std::int64_t index);

/// What of a batch's quantization applies to its matrix `index`.
Quantization quantization_of_matrix(const TensorArgument& batch, int default_axis,
                                    std::int64_t index);

template <typename Void>
BasicTensorView<Void> matrix_of(const BasicTensorView<Void>& batch, std::int64_t index,
                                int default_axis = -1) {
  const int rank = batch.shape.rank();
  const Shape shape{batch.shape[rank - 2], batch.shape[rank - 1]};
  const Rows<Void> rows{batch.data, batch.type, std::max(batch.row_stride, shape[1])};
  return {rows.from(index * shape[0]).data, batch.type, shape,
          quantization_of_matrix({"", batch}, default_axis, index), batch.row_stride};
}

}  // namespace qfuse::detail
