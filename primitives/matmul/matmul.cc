#include "qfuse/matmul.h"

#include "lib/support/guarded.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/matmul/matmul_state.h"
#include "primitives/matmul/matmul_weights.h"
#include "primitives/product/weights/saved.h"

namespace qfuse {
namespace detail {
namespace {

MatMulOptions saved_matmul_options(const SavedOp& op) {
  (void)op.number("taps", 1, 1);
  MatMulOptions options{.activation = saved_activation(op),
                        .transpose_input = op.flag("transpose_input"),
                        .symmetric = op.flag("symmetric"),
                        .name = op.name,
                        .varying_rows = op.flag("varying_rows")};
  // Input per block, or unquantized, needs weights in blocks.
  const Granularity finest = saved_blocks(op) ? Granularity::kUnquantized : Granularity::kPerRow;
  if (const std::int64_t granularity = op.number("input_granularity", -1, static_cast<int>(finest));
      granularity >= 0) {
    options.input_granularity = static_cast<Granularity>(granularity);
  }
  return options;
}

}  // namespace

MatMulState::MatMulState(const Context& context, const Names& names, const ConstTensorView& weights,
                         const MatMulOptions& options, bool shifts_input)
    : MatMulState(context, names, copy_weights(names, weights, options), options, shifts_input) {}

MatMulState::MatMulState(const Context& context, const Names& names, PlainWeights&& weights,
                         const MatMulOptions& options, bool shifts_input)
    : MatMulState(context, names, {weights.channels, weights.columns / (weights.gated ? 2 : 1)},
                  weights, options, shifts_input) {}

MatMulState::MatMulState(const Context& context, const Names& names, Shape shape,
                         PlainWeights& weights, const MatMulOptions& options, bool shifts_input)
    : Product(context, names, std::move(weights),
              {options.activation, options.symmetric, shifts_input, options.input_granularity,
               options.varying_rows},
              options.name),
      weights_shape_(std::move(shape)),
      transpose_input_(options.transpose_input) {}

MatMulState::MatMulState(const Context& context, const Names& names,
                         const std::shared_ptr<const SavedOp>& op)
    : MatMulState(context, names, saved_weights(op), saved_matmul_options(*op)) {}

void MatMulState::save(std::vector<OpToSave>& ops) const {
  OpToSave& op = ops.emplace_back(to_save(saved_kind(OpKind::kMatMul)));
  op.numbers["transpose_input"] = transpose_input_;
}

Shape MatMulState::shape_problem(const Shape& input, Problem& problem) const {
  problem.kind = ProductKind::kMatMul;
  return shape_matmul(names(), {input, transpose_input_}, {weights_shape_}, problem);
}

}  // namespace detail

namespace {

constexpr detail::Names kMatMulNames{.op = "matmul"};

template <typename CopyWeights>
auto make_state(const Context& context, const MatMulOptions& options, const CopyWeights& copy) {
  return detail::guarded(kMatMulNames.op, [&] {
    return detail::make_op<detail::MatMulState>(context, kMatMulNames, copy(), options);
  });
}

}  // namespace

MatMul::MatMul(const Context& context, const ConstTensorView& weights, const MatMulOptions& options)
    : state_(make_state(context, options,
                        [&] { return detail::copy_weights(kMatMulNames, weights, options); })) {}

MatMul::MatMul(const Context& context, const BlockWeights& weights, const MatMulOptions& options)
    : state_(make_state(context, options, [&] { return detail::copy_weights(weights, options); })) {
}

MatMul MatMul::gated(const Context& context, const ConstTensorView& gate,
                     const ConstTensorView& weights, const MatMulOptions& options) {
  return MatMul(make_state(context, options,
                           [&] { return detail::copy_gated_weights(gate, weights, options); }));
}

MatMul MatMul::gated(const Context& context, const BlockWeights& gate, const BlockWeights& weights,
                     const MatMulOptions& options) {
  return MatMul(make_state(context, options,
                           [&] { return detail::copy_gated_weights(gate, weights, options); }));
}

Shape MatMul::output_shape(const Shape& input) const {
  return detail::guarded(kMatMulNames.op, [&] { return state_->output_shape(input); });
}

void MatMul::run(const ConstTensorView& input, const TensorView& output,
                 const RunOptions& options) const {
  detail::guarded(kMatMulNames.op, [&] {
    state_->run(detail::operands_of(input, output, options), options.workspace);
  });
}

Plan MatMul::plan(const TensorSpec& input, const TensorSpec& output,
                  const PlanOptions& options) const {
  return detail::guarded(kMatMulNames.op, [&] { return state_->plan(input, output, options); });
}

std::size_t MatMul::weight_bytes() const { return state_->weight_bytes(); }

}  // namespace qfuse
