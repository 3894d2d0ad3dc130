#include "primitives/matmul/matmul_shapes.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

void check_matrices(std::string_view name, const Shape& shape) {
  if (shape.rank() == 1)
    unsupported(name, "has shape {}, expected rank 2 or more", to_string(shape));
  if (shape.rank() < 2) fail(name, "has shape {}, expected rank 2 or more", to_string(shape));
  check_shape(name, shape);
}

}  // namespace

ByteMatrix Matrices::at(const ConstTensorView& tensor, std::int64_t index) const {
  const std::int64_t stride = tensor.row_stride != 0 ? tensor.row_stride : shape[shape.rank() - 1];
  const auto* data =
      static_cast<const std::uint8_t*>(tensor.data) + index * shape[shape.rank() - 2] * stride;
  return transposed ? ByteMatrix{data, 1, stride} : ByteMatrix{data, stride, 1};
}

std::int64_t broadcast_index(const Matrices& operand, const Matrices& output, std::int64_t index) {
  std::int64_t result = 0;
  std::int64_t step = 1;
  for (int axis = 0; axis < operand.shape.rank() - 2; ++axis) {
    if (operand.leading(axis) != 1) result += index % output.leading(axis) * step;
    step *= operand.leading(axis);
    index /= output.leading(axis);
  }
  return result;
}

void check_matmul_weights(const Names& names, const Matrices& weights) {
  check_matrices(names.weights, weights.shape);
  if (weights.columns() > limits::kMaxChannels) {
    unsupported(names.weights, "has {} columns, the limit is {}", weights.columns(),
                limits::kMaxChannels);
  }
}

Shape shape_matmul(const Names& names, const Matrices& input, const Matrices& weights,
                   Problem& problem) {
  if (input.shape.rank() == 1 && weights.shape.rank() == 2 && !input.transposed) {
    return {shape_matmul(names, {Shape{1, input.shape[0]}}, weights, problem)[1]};
  }
  check_matrices(names.input, input.shape);
  if (input.columns() != weights.rows()) {
    fail(names.blamed_for_depth, "does not fit: {} has the inner dimension {}, and {} has {}",
         names.input, input.columns(), names.weights, weights.rows());
  }
  Shape output = input.shape.rank() >= weights.shape.rank() ? input.shape : weights.shape;
  const int rank = output.rank();
  output[rank - 2] = input.rows();
  output[rank - 1] = weights.columns();
  std::int64_t input_count = 1;
  bool shares_weights = true;
  for (int axis = 0; axis < rank - 2; ++axis) {
    const std::int64_t ours = input.leading(axis);
    const std::int64_t theirs = weights.leading(axis);
    if (ours != theirs && ours != 1 && theirs != 1) {
      fail(names.weights, "has shape {}, whose leading dimensions do not broadcast with {}'s {}",
           to_string(weights.shape), names.input, to_string(input.shape));
    }
    output[rank - 3 - axis] = ours == 1 ? theirs : ours;
    input_count *= ours;
    shares_weights = shares_weights && theirs == 1;
  }
  check_shape(names.output, output);

  problem.channels = weights.rows();
  problem.out_channels = weights.columns();
  problem.transposed_input = input.transposed;
  // With one matrix of weights the whole batch is one tall matrix.
  problem.x.input = problem.x.output = input.rows() * (shares_weights ? input_count : 1);
  for (int axis = 0; axis < rank - 2 && !shares_weights; ++axis) problem.batch *= output[axis];
  return output;
}

Quantization quantization_of_matrix(const TensorArgument& batch, int default_axis,
                                    std::int64_t index) {
  const std::optional<int> axis = axis_of_vectors(batch, default_axis);
  Quantization part = batch.quantization;
  if (!axis) return part;
  const int rank = batch.shape.rank();
  const std::int64_t length = vector_length(part);
  if (*axis < rank - 2) {
    for (int inner = *axis + 1; inner < rank - 2; ++inner) index /= batch.shape[inner];
    return {scale_at(part, index % length), zero_point_at(part, index % length)};
  }
  const std::int64_t count = batch.shape[*axis];
  if (!part.scales.empty()) part.scales = part.scales.subspan(index * count % length, count);
  if (!part.zero_points.empty())
    part.zero_points = part.zero_points.subspan(index * count % length, count);
  part.axis = *axis - rank;
  return part;
}

}  // namespace qfuse::detail
