// Matmul whose second operand comes with the call. Nothing is known of its values beforehand.

#include <algorithm>
#include <limits>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/call.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/matmul/matmul_weights.h"
#include "primitives/matmul/matrix_by_matrix.h"
#include "primitives/product/call.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/matmul.h"

namespace qfuse {
namespace detail {
namespace {

constexpr Names kOneCallNames{.op = "matmul"};

// `largest_weight` is a magnitude, with the zero point taken off.
std::int64_t check_depth(std::int64_t depth, std::int64_t largest_weight) {
  const std::int64_t largest_product = 255 * largest_weight;
  const std::int64_t deepest = (std::numeric_limits<std::int32_t>::max() - 1) / largest_product;
  if (depth > deepest) {
    unsupported(kOneCallNames.weights,
                "has the inner dimension {}; beyond {} a sum could overflow int32", depth, deepest);
  }
  return depth * largest_product;
}

Problem problem_for(const ContextState& context, const CallSpecs& specs, const SpecRef& weights,
                    const MatMulOptions& options) {
  const Matrices matrices{weights.shape, options.transpose_weights};
  check_supported_type(kOneCallNames.weights, weights.type, {DataType::kUInt8, DataType::kInt8});
  check_matmul_weights(kOneCallNames, matrices);
  check_row_stride(kOneCallNames.weights, weights.shape, weights.row_stride);
  Problem problem{.kind = ProductKind::kOneCallMatMul};
  const Shape output =
      shape_matmul(kOneCallNames, {specs.input.shape, options.transpose_input}, matrices, problem);
  problem.transposed_weights = options.transpose_weights;
  check_options(options);
  if (options.input_granularity == Granularity::kPerBlock) {
    unsupported("input_granularity", "is per block, which only constant weights take");
  }
  const OpTraits traits{check_activation(options.activation), options.symmetric, false,
                        options.input_granularity};
  const ChannelTerms worst{.facts = {.largest_sum = check_depth(problem.channels, 128)}};
  complete_problem(context, kOneCallNames, traits, worst, specs, output, problem);
  return problem;
}

// Checks the weights' quantization, and the bias. Returns whether the former differs from matrix to
// matrix, or has more than one zero point.
bool check_weight_terms(const TensorArgument& weights, const MatMulOptions& options,
                        Problem& problem, ChannelTerms& terms) {
  const Matrices matrices{weights.shape, options.transpose_weights};
  const std::optional<int> axis =
      check_batch_quantization(weights, ScaleUse::kFactor, matrices.column_axis());
  const bool per_matrix = axis && *axis < weights.shape.rank() - 2;
  if (axis && !per_matrix && *axis != matrices.column_axis()) {
    unsupported(weights.name,
                "is quantized along axis {}, expected {} (its columns) or one of the batch", *axis,
                matrices.column_axis());
  }
  const Quantization& given = weights.quantization;
  terms = {.scale = given.scale, .scales = given.scales};
  terms.largest_scale = terms.scales.empty() ? terms.scale : std::ranges::max(terms.scales);
  check_bias("bias", options.bias, matrices.columns(), terms);

  const auto [least, most] = std::ranges::minmax(
      given.zero_points.empty() ? std::span(&given.zero_point, 1) : given.zero_points);
  const std::int64_t largest_weight =
      std::max(most - lowest_code(weights.type), highest_code(weights.type) - least);
  terms.set_facts({.largest_sum = check_depth(problem.channels, largest_weight)});
  problem.weight_zero_points = least != most && !per_matrix;
  return per_matrix || least != most || (axis && vector_length(given) != matrices.columns());
}

void run(ContextState& context, const Operands& operands, const ConstTensorView& weights,
         const MatMulOptions& options, std::span<std::byte> workspace) {
  Problem problem = problem_for(context, specs_of(operands), weights, options);
  const Matrices matrices{weights.shape, options.transpose_weights};
  const TensorArgument argument(kOneCallNames.weights, weights);
  check_pointer(argument);
  ChannelTerms terms;
  const bool differs = check_weight_terms(argument, options, problem, terms);
  check_accumulator_units(kOneCallNames, terms, problem);
  check_operands(kOneCallNames, problem, terms, operands, workspace);
  check_disjoint({kOneCallNames.output, operands.output}, argument);
  check_disjoint("workspace", {workspace.data(), workspace.size()}, argument.name,
                 Region(argument));
  if (differs || problem.has_row_scales()) {
    check_spares_quantization({kOneCallNames.output, operands.output}, argument);
    return MatrixByMatrix(context, problem).run(operands, weights, terms, workspace, options.name);
  }

  const std::uint8_t flip = weights.type == DataType::kUInt8 ? kSignBit : 0;
  const std::int32_t zero_point = zero_point_at(weights.quantization, 0) - flip;
  const auto item = [&](std::int64_t index) {
    const Matrices output{operands.output.shape};
    return BatchItem{broadcast_index({operands.input.shape}, output, index),
                     matrices.at(weights, broadcast_index(matrices, output, index))};
  };
  const FunctionRef<BatchItem(std::int64_t)> items = item;
  run_schedule(context, Schedule(context, problem),
               {.terms = terms,
                .weights = {.items = &items, .flip = flip, .zero_point = zero_point},
                .name = options.name},
               operands, workspace);
}

struct Prepared {
  std::string_view kernel;
  std::size_t workspace_bytes;
};

Prepared prepare(const Context& context, const CallSpecs& specs, const TensorSpec& weights,
                 const MatMulOptions& options) {
  return guarded(kOneCallNames.op, [&]() -> Prepared {
    const Problem problem = problem_for(state_of(context), specs, weights, options);
    if (problem.has_row_scales()) {
      const MatrixByMatrix each(state_of(context), problem);
      return {each.kernel().name, each.workspace_bytes()};
    }
    const Schedule schedule(state_of(context), problem);
    return {schedule.main_kernel().name, schedule.workspace_bytes()};
  });
}

}  // namespace
}  // namespace detail

void matmul(const Context& context, const ConstTensorView& input, const ConstTensorView& weights,
            const TensorView& output, const MatMulOptions& options, const RunOptions& run_options) {
  detail::guarded(detail::kOneCallNames.op, [&] {
    detail::run(detail::state_of(context), {input, output, run_options.residual}, weights, options,
                run_options.workspace);
  });
}

Shape matmul_output_shape(const Shape& input, const Shape& weights, const MatMulOptions& options) {
  return detail::guarded(detail::kOneCallNames.op, [&] {
    const detail::Matrices matrices{weights, options.transpose_weights};
    detail::check_matmul_weights(detail::kOneCallNames, matrices);
    detail::Problem problem;
    return detail::shape_matmul(detail::kOneCallNames, {input, options.transpose_input}, matrices,
                                problem);
  });
}

std::size_t matmul_workspace_bytes(const Context& context, const TensorSpec& input,
                                   const TensorSpec& weights, const TensorSpec& output,
                                   const MatMulOptions& options, const PlanOptions& plan_options) {
  const detail::CallSpecs specs = detail::specs_of(input, output, plan_options);
  return detail::prepare(context, specs, weights, options).workspace_bytes;
}

std::string_view matmul_kernel(const Context& context, const TensorSpec& input,
                               const TensorSpec& weights, const TensorSpec& output,
                               const MatMulOptions& options, const PlanOptions& plan_options) {
  const detail::CallSpecs specs = detail::specs_of(input, output, plan_options);
  return detail::prepare(context, specs, weights, options).kernel;
}

}  // namespace qfuse
