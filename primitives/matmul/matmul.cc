#include "qfuse/matmul.h"

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/matmul/matmul_state.h"

namespace qfuse {
namespace detail {
namespace {

PlainWeights copy_weights(const Names& names, const ConstTensorView& weights,
                          const MatMulOptions& options) {
  const Matrices matrix{weights.shape, options.transpose_weights};
  if (weights.shape.rank() > 2) {
    unsupported(names.weights, "has shape {}, expected rank 2 for constant weights",
                to_string(weights.shape));
  }
  check_matmul_weights(names, matrix);
  check_row_stride(names.weights, weights.shape, weights.row_stride);
  PlainWeights plain({names.weights, weights}, matrix.column_axis(), 1, options.bias);
  copy_dense(matrix.at(weights, 0), plain.channels, plain.columns, plain.data.data());
  return plain;
}

}  // namespace

MatMulState::MatMulState(const Context& context, const Names& names, const ConstTensorView& weights,
                         const MatMulOptions& options, bool shifts_input)
    : Product(context, names, copy_weights(names, weights, options),
              {options.activation, options.symmetric, shifts_input}),
      weights_shape_(weights.shape),
      transpose_input_(options.transpose_input),
      transpose_weights_(options.transpose_weights) {}

Shape MatMulState::shape_problem(const Shape& input, Problem& problem) const {
  problem.kind = ProductKind::kMatMul;
  return shape_matmul(names(), {input, transpose_input_}, {weights_shape_, transpose_weights_},
                      problem);
}

}  // namespace detail

namespace {
constexpr detail::Names kNames{.op = "matmul"};
}

MatMul::MatMul(const Context& context, const ConstTensorView& weights, const MatMulOptions& options)
    : state_(detail::guarded(kNames.op, [&] {
        return std::make_shared<detail::MatMulState>(context, kNames, weights, options);
      })) {}

Shape MatMul::output_shape(const Shape& input) const {
  return detail::guarded(kNames.op, [&] { return state_->output_shape(input); });
}

void MatMul::run(const ConstTensorView& input, const TensorView& output,
                 const RunOptions& options) const {
  detail::guarded(kNames.op,
                  [&] { state_->run({input, output, options.residual}, options.workspace); });
}

Plan MatMul::plan(const TensorSpec& input, const TensorSpec& output,
                  const PlanOptions& options) const {
  return detail::guarded(kNames.op, [&] { return state_->plan(input, output, options); });
}

std::size_t MatMul::weight_bytes() const { return state_->weight_bytes(); }

}  // namespace qfuse
