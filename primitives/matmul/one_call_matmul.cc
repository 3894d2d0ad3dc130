// Matmul whose second operand comes with the call. Nothing is known of its values beforehand.

#include <algorithm>
#include <limits>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/product/call.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/matmul.h"

namespace qfuse {
namespace detail {
namespace {

constexpr Names kNames{.op = "matmul"};

// `largest_weight` is a magnitude, with the zero point taken off.
std::int64_t check_depth(std::int64_t depth, std::int64_t largest_weight) {
  const std::int64_t largest_product = 255 * largest_weight;
  const std::int64_t deepest = (std::numeric_limits<std::int32_t>::max() - 1) / largest_product;
  if (depth > deepest) {
    unsupported(kNames.weights, "has the inner dimension {}; beyond {} a sum could overflow int32",
                depth, deepest);
  }
  return depth * largest_product;
}

Problem problem_for(const ContextState& context, const CallSpecs& specs, const SpecRef& weights,
                    const MatMulOptions& options) {
  const Matrices matrices{weights.shape, options.transpose_weights};
  check_supported_type(kNames.weights, weights.type, {DataType::kUInt8, DataType::kInt8});
  check_matmul_weights(kNames, matrices);
  check_row_stride(kNames.weights, weights.shape, weights.row_stride);
  Problem problem{.kind = ProductKind::kOneCallMatMul};
  const Shape output =
      shape_matmul(kNames, {specs.input.shape, options.transpose_input}, matrices, problem);
  problem.transposed_weights = options.transpose_weights;
  const OpTraits traits{check_activation(options.activation), options.symmetric};
  const ChannelTerms worst{.facts = {.largest_sum = check_depth(problem.channels, 128)}};
  complete_problem(context, kNames, traits, worst, specs, output, problem);
  return problem;
}

// Which matrix of `operand` the output's matrix `index` takes.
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

void run(ContextState& context, const Operands& operands, const ConstTensorView& weights,
         const MatMulOptions& options, std::span<std::byte> workspace) {
  const Problem problem = problem_for(context, specs_of(operands), weights, options);
  const Matrices matrices{weights.shape, options.transpose_weights};
  const TensorArgument argument(kNames.weights, weights);
  check_pointer(argument);
  ChannelTerms terms = check_channel_terms(argument, matrices.column_axis(), options.bias);
  const std::span<const std::int32_t> points = weights.quantization.zero_points;
  const std::int32_t point = zero_point_at(weights.quantization, 0);
  if (const auto other = std::ranges::find_if(points, [&](auto p) { return p != point; });
      other != points.end()) {
    unsupported(kNames.weights, "has the zero points {} and {}, expected one for all columns",
                point, *other);
  }
  const std::uint8_t flip = weights.type == DataType::kUInt8 ? kSignBit : 0;
  const std::int32_t zero_point = point - flip;
  terms.set_facts(
      {.largest_sum = check_depth(problem.channels, std::max(128 + zero_point, 127 - zero_point))});
  check_operands(kNames, problem, terms, operands, workspace);
  check_disjoint({kNames.output, operands.output}, argument);
  check_disjoint("workspace", {workspace.data(), workspace.size()}, argument.name,
                 Region(argument));

  const auto item = [&](std::int64_t index) {
    const Matrices output{operands.output.shape};
    return BatchItem{broadcast_index({operands.input.shape}, output, index),
                     matrices.at(weights, broadcast_index(matrices, output, index))};
  };
  const FunctionRef<BatchItem(std::int64_t)> items = item;
  run_schedule(
      context, Schedule(context, problem),
      {.terms = terms, .weights = {.items = &items, .flip = flip, .zero_point = zero_point}},
      operands, workspace);
}

Schedule schedule_for(const Context& context, const CallSpecs& specs, const TensorSpec& weights,
                      const MatMulOptions& options) {
  return guarded(kNames.op, [&] {
    return Schedule(state_of(context), problem_for(state_of(context), specs, weights, options));
  });
}

}  // namespace
}  // namespace detail

void matmul(const Context& context, const ConstTensorView& input, const ConstTensorView& weights,
            const TensorView& output, const MatMulOptions& options, const RunOptions& run_options) {
  detail::guarded(detail::kNames.op, [&] {
    detail::run(detail::state_of(context), {input, output, run_options.residual}, weights, options,
                run_options.workspace);
  });
}

Shape matmul_output_shape(const Shape& input, const Shape& weights, const MatMulOptions& options) {
  return detail::guarded(detail::kNames.op, [&] {
    const detail::Matrices matrices{weights, options.transpose_weights};
    detail::check_matmul_weights(detail::kNames, matrices);
    detail::Problem problem;
    return detail::shape_matmul(detail::kNames, {input, options.transpose_input}, matrices,
                                problem);
  });
}

std::size_t matmul_workspace_bytes(const Context& context, const TensorSpec& input,
                                   const TensorSpec& weights, const TensorSpec& output,
                                   const MatMulOptions& options, const PlanOptions& plan_options) {
  const detail::CallSpecs specs = detail::specs_of(input, output, plan_options);
  return detail::schedule_for(context, specs, weights, options).workspace_bytes();
}

std::string_view matmul_kernel(const Context& context, const TensorSpec& input,
                               const TensorSpec& weights, const TensorSpec& output,
                               const MatMulOptions& options, const PlanOptions& plan_options) {
  const detail::CallSpecs specs = detail::specs_of(input, output, plan_options);
  return detail::schedule_for(context, specs, weights, options).main_kernel().name;
}

}  // namespace qfuse
