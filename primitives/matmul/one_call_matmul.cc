// Matmul whose second operand comes with the call. Nothing is known of its values beforehand.

#include <algorithm>
#include <limits>
#include <vector>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/call.h"
#include "primitives/matmul/matmul_shapes.h"
#include "primitives/matmul/matmul_weights.h"
#include "primitives/matmul/matrix_by_matrix.h"
#include "primitives/product/call.h"
#include "primitives/product/epilogue/in_double.h"
#include "primitives/product/weights/plain.h"
#include "qfuse/matmul.h"

namespace qfuse {
namespace detail {
namespace {

constexpr Names kOneCallNames{.op = "matmul"};

// How many products int32 can add. `largest_weight` is a magnitude, with the zero point taken off.
constexpr std::int64_t deepest_sum(std::int64_t largest_weight) {
  return (std::numeric_limits<std::int32_t>::max() - 1) / (255 * largest_weight);
}

// Whether a kernel can do the whole depth at once.
bool fits_kernel(const Problem& problem, std::int64_t largest_weight) {
  const std::int64_t deepest = deepest_sum(largest_weight);
  if (problem.has_real_input() && problem.channels > deepest) {
    unsupported(kOneCallNames.weights,
                "has the inner dimension {}; with real input the limit is {}, as sums are int32",
                problem.channels, deepest);
  }
  return problem.channels > 0 && problem.channels <= deepest;
}

Problem problem_for(const ContextState& context, const CallSpecs& specs, const SpecRef& weights,
                    const MatMulOptions& options) {
  const Matrices matrices{weights.shape, options.transpose_weights};
  check_supported_type(kOneCallNames.weights, weights.type, {DataType::kUInt8, DataType::kInt8});
  check_matmul_weights(kOneCallNames, matrices);
  check_row_stride(kOneCallNames.weights, weights.shape, weights.row_stride);
  Problem problem;
  problem.kind = ProductKind::kOneCallMatMul;
  const Shape output =
      shape_matmul(kOneCallNames, {specs.input.shape, options.transpose_input}, matrices, problem);
  problem.transposed_weights = options.transpose_weights;
  check_options(options);
  if (options.input_granularity >= Granularity::kPerBlock) {
    unsupported("input_granularity",
                "is per block or unquantized, which only constant weights take");
  }
  const OpTraits traits{check_activation(options.activation), options.symmetric, false,
                        options.input_granularity};
  const ChannelTerms worst{.facts = {.largest_sum = problem.channels * 255 * 128}};
  complete_problem(context, kOneCallNames, traits, worst, specs, output, problem);
  return problem;
}

struct WeightTraits {
  /// Whether the quantization differs from matrix to matrix, or has more than one zero point.
  bool differs;
  std::int64_t largest_weight;
};

// Checks the weights' quantization, and the bias.
WeightTraits check_weight_terms(const TensorArgument& weights, const MatMulOptions& options,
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
  terms.set_facts({.largest_sum = problem.channels * 255 * largest_weight});
  problem.weight_zero_points = least != most && !per_matrix;
  return {per_matrix || least != most || (axis && vector_length(given) != matrices.columns()),
          largest_weight};
}

void run(ContextState& context, const Operands& operands, const ConstTensorView& weights,
         const MatMulOptions& options, std::span<std::byte> workspace);

// The codes of a matrix, without their scales, from `first` on along its depth.
ConstTensorView stretch_of(ConstTensorView matrix, int depth_axis, std::int64_t first,
                           std::int64_t count) {
  matrix.row_stride = std::max(matrix.row_stride, matrix.shape[1]);
  matrix.data = static_cast<const std::byte*>(matrix.data) +
                first * (depth_axis == 0 ? matrix.row_stride : 1);
  matrix.shape[depth_axis] = count;
  matrix.quantization.scale = 1;
  matrix.quantization.scales = {};
  return matrix;
}

// For any depth and any scales: the kernels give the sums of stretches that int32 holds, and a
// scalar loop does the rest.
void run_in_stretches(ContextState& context, const Problem& problem, const Operands& operands,
                      const ConstTensorView& weights, const MatMulOptions& options,
                      ChannelTerms terms) {
  const Shape& shape = operands.output.shape;
  if (shape.elements() == 0) return;
  if (shape.rank() == 1) {
    const auto as_row = [](auto vector) {
      vector.shape = {1, vector.shape[0]};
      return vector;
    };
    const auto residual = operands.residual ? as_row(*operands.residual) : operands.residual;
    return run_in_stretches(context, problem,
                            {as_row(operands.input), as_row(operands.output), residual}, weights,
                            options, terms);
  }
  const Matrices outputs{shape};
  const std::int64_t count = outputs.rows() * outputs.columns();
  std::vector<std::int32_t> part(count);
  std::vector<std::int64_t> sums(count);
  const TensorView of_part = view(part.data(), {outputs.rows(), outputs.columns()});
  const MatMulOptions summing{.transpose_input = options.transpose_input,
                              .transpose_weights = options.transpose_weights,
                              .name = options.name};
  for (std::int64_t index = 0; index < shape.elements() / count; ++index) {
    const ConstTensorView input =
        matrix_of(operands.input, broadcast_index({operands.input.shape}, outputs, index));
    const ConstTensorView matrix =
        matrix_of(weights, broadcast_index({weights.shape}, outputs, index),
                  options.transpose_weights ? -2 : -1);
    std::optional<ConstTensorView> residual;
    std::ranges::fill(sums, 0);
    for (std::int64_t first = 0; first < problem.channels; first += deepest_sum(255)) {
      const std::int64_t depth = std::min(deepest_sum(255), problem.channels - first);
      run(context, {stretch_of(input, !options.transpose_input, first, depth), of_part, residual},
          stretch_of(matrix, options.transpose_weights, first, depth), summing, {});
      std::ranges::transform(sums, part, sums.begin(), std::plus());
    }
    if (operands.residual) residual = matrix_of(*operands.residual, index);
    terms.scale = matrix.quantization.scale;
    terms.scales = matrix.quantization.scales;
    finish_in_double(problem.activation(), terms,
                     {input, matrix_of(operands.output, index), residual},
                     [&](std::int64_t at) { return sums[at]; });
  }
}

void run(ContextState& context, const Operands& operands, const ConstTensorView& weights,
         const MatMulOptions& options, std::span<std::byte> workspace) {
  Problem problem = problem_for(context, specs_of(operands), weights, options);
  const Matrices matrices{weights.shape, options.transpose_weights};
  const TensorArgument argument(kOneCallNames.weights, weights);
  check_pointer(argument);
  ChannelTerms terms;
  const auto [differs, largest_weight] = check_weight_terms(argument, options, problem, terms);
  check_accumulator_units(kOneCallNames, terms, problem);
  const bool in_double = check_operands(kOneCallNames, problem, terms, operands, workspace) ||
                         !fits_kernel(problem, largest_weight);
  check_disjoint({kOneCallNames.output, operands.output}, argument);
  check_disjoint("workspace", {workspace.data(), workspace.size()}, argument.name,
                 Region(argument));
  if (in_double || differs || problem.has_row_scales()) {
    check_spares_quantization({kOneCallNames.output, operands.output}, argument);
    if (in_double) return run_in_stretches(context, problem, operands, weights, options, terms);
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
    if (!fits_kernel(problem, 128)) return {};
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
    detail::run(detail::state_of(context), detail::operands_of(input, output, run_options), weights,
                options, run_options.workspace);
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
