#include "primitives/product/call.h"

#include <algorithm>
#include <limits>

#include "lib/support/fail.h"
#include "primitives/elementwise/call.h"
#include "primitives/product/weights/facts.h"

namespace qfuse::detail {
namespace {

std::int64_t check_stride(std::string_view name, const SpecRef& spec, const Problem& problem) {
  if (problem.kind == ProductKind::kConvolution) check_no_gaps(name, spec.shape, spec.row_stride);
  return check_row_stride(name, spec.shape, spec.row_stride);
}

void check_no_zero_point(const TensorArgument& tensor) {
  if (is_real(tensor.type)) return;
  const Quantization& quantization = tensor.quantization;
  const std::span<const std::int32_t> points = quantization.zero_points.empty()
                                                   ? std::span(&quantization.zero_point, 1)
                                                   : quantization.zero_points;
  for (const std::int32_t point : points) {
    if (point == 0) continue;
    fail(tensor.name, "has the zero point {}, expected 0 since the op is symmetric", point);
  }
}

void check_output_quantization(const TensorArgument& output, const Problem& problem) {
  if (!is_byte_code(output.type)) return;
  const std::optional<int> axis = check_quantization(output, ScaleUse::kDivisor);
  if (axis && *axis != output.shape.rank() - 1) {
    unsupported(output.name, "is quantized along axis {}, expected the last", *axis);
  }
  if (axis && !problem.per_channel_output) {
    fail(output.name, "is quantized per channel, expected a plan made with per_channel_output");
  }
  if (problem.symmetric) check_no_zero_point(output);
}

// Fills in what follows from the values of the weights and the bias.
void add_facts(const OpTraits& traits, const ChannelTerms& terms, Problem& p) {
  p.safe_pairs = terms.facts.safe_pairs;
  p.few_unsafe_pairs = terms.facts.few_unsafe_pairs && !p.is_depthwise();
  // Signed input is multiplied as unsigned with a zero point.
  const bool has_zero_point =
      !p.symmetric || traits.shifts_input || p.input_type == DataType::kInt8;
  p.weight_zero_points = !terms.zero_points.empty();
  const bool always_exact = is_wide_code(p.output_type) || p.kind == ProductKind::kOneCallMatMul ||
                            p.has_row_scales() || p.weight_zero_points;
  p.cancels = !always_exact && (bias_cancels(terms, p.output_type) ||
                                (has_zero_point && zero_point_cancels(terms, p.is_flat())));
  const std::uint8_t exact_bits = exact_input_bits(terms.facts.largest_sum);
  if (always_exact || p.cancels || p.reproducible) p.exact_input_bits = exact_bits;
  if (exact_bits < 8) p.upsampling = {};
}

void describe_input(const Names& names, const OpTraits& traits, const CallSpecs& specs,
                    Problem& p) {
  using enum DataType;
  const SpecRef& input = specs.input;
  if (p.kind == ProductKind::kConvolution) {
    check_supported_type(names.input, input.type, {kUInt8, kInt8});
  } else {
    check_supported_type(names.input, input.type, {kUInt8, kInt8, kFloat32, kBFloat16, kFloat16});
  }
  const std::int64_t stride = check_stride(names.input, input, p);
  const bool is_staged = is_real(input.type);
  p.input_stride = p.transposed_input || is_staged ? p.channels : stride;
  (is_staged ? p.real_input_type : p.input_type) = input.type;
  if (p.kind == ProductKind::kConvolution) return;
  if (is_staged) {
    p.granularity =
        traits.granularity.value_or(p.blocks ? Granularity::kPerBlock : Granularity::kPerRow);
  } else {
    p.granularity = std::clamp(traits.granularity.value_or(Granularity::kPerTensor),
                               specs.per_row_input ? Granularity::kPerRow : Granularity::kPerTensor,
                               Granularity::kPerBlock);
  }
  if (p.transposed_input && (is_staged || p.blocks)) {
    unsupported("transpose_input", "is set, expected it only with 8-bit input and no blocks");
  }
}

void check_input_quantization(const TensorArgument& input, const Problem& problem) {
  if (problem.granularity != Granularity::kPerTensor || problem.blocks)
    return check_row_quantization(problem, input);
  if (problem.kind != ProductKind::kConvolution && is_code(input.type) &&
      has_vectors(input.quantization)) {
    fail(input.name,
         "has a vector of scales or zero points, expected a plan of an op that was made with "
         "input_granularity");
  }
  check_per_tensor(input, ScaleUse::kFactor);
}

KernelCall call_for(const Problem& problem, const Operands& operands) {
  const ConstTensorView& input = operands.input;
  const Region region({"", input});
  KernelCall call;
  call.input = static_cast<const std::uint8_t*>(input.data);
  call.input_end = call.input + (region.count - 1) * region.stride + region.length;
  call.input_flip = input.type == DataType::kInt8 ? kSignBit : 0;
  if (!problem.has_row_scales())
    call.input_zero_point = input.quantization.zero_point + call.input_flip;
  call.input_stride = problem.input_stride;
  call.matrix_rows = problem.x.output;
  if (problem.transposed_input) {
    const std::int64_t rows = input.shape[input.shape.rank() - 1];
    call.transposed = {rows, input.row_stride != 0 ? input.row_stride : rows};
  }
  if (operands.residual) {
    call.epilogue.residual = {operands.residual->data, problem.residual_type,
                              problem.residual_stride};
  }
  call.epilogue.output = {operands.output.data, problem.output_type, problem.output_stride};
  return call;
}

void skip_rows(const Problem& problem, std::int64_t rows, KernelCall& call) {
  if (problem.transposed_input) {
    call.transposed.first_row += rows;
  } else if (!problem.has_real_input()) {
    call.input += rows * problem.input_stride;
  }
  call.epilogue.residual = call.epilogue.residual.from(rows);
  call.epilogue.output = call.epilogue.output.from(rows);
}

EpilogueParameters parameters_for(const Kernel& kernel, const CallConstants& constants,
                                  const Operands& operands, std::byte* workspace) {
  const EpilogueRequest request(kernel.epilogue_kind, kernel.problem, operands);
  std::byte* arrays = kernel.epilogue_arrays.in(workspace);
  const bool per_channel = kernel.problem.per_channel_output;
  if (constants.memo != nullptr && !per_channel) {
    return constants.memo->get(request, constants.terms, arrays);
  }
  return make_epilogue(request, constants.terms,
                       per_channel ? &operands.output.quantization : nullptr, arrays);
}

}  // namespace

CallSpecs specs_of(const Operands& operands) {
  return {operands.input,
          operands.output,
          operands.residual ? std::optional<SpecRef>(*operands.residual) : std::nullopt,
          has_vectors(operands.output.quantization),
          is_quantized_by_rows({"", operands.input}),
          operands.activation};
}

CallSpecs specs_of(const TensorSpec& input, const TensorSpec& output, const PlanOptions& options) {
  return {input, output,
          options.residual ? std::optional<SpecRef>(*options.residual) : std::nullopt,
          options.per_channel_output};
}

Activation check_activation(const Activation& activation) {
  if (activation.kind > Activation::Kind::kTanh) {
    fail("activation", "has the kind {}, expected a value of Activation::Kind",
         static_cast<int>(activation.kind));
  }
  if (activation.kind != Activation::Kind::kClip) return {.kind = activation.kind};
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (!(activation.low <= activation.high) || activation.low == kInfinity ||
      activation.high == -kInfinity) {
    fail("activation", "clips to [{}, {}], expected an interval with a real value in it",
         activation.low, activation.high);
  }
  return Activation::clip(activation.low + 0.F, activation.high + 0.F);  // -0 becomes 0.
}

void check_accumulator_units(const Names& names, const ChannelTerms& terms, const Problem& p) {
  const bool has_unit = !p.has_real_input() && !p.blocks && !p.gated;
  if (!has_unit && !terms.code_bias.empty()) {
    unsupported("bias", "is int32, expected float32 with float input, blocks or a gate");
  }
  if (!is_wide_code(p.output_type)) return;
  if (!has_unit)
    unsupported(names.output, "is int32, expected another type with float input, blocks or a gate");
  if (p.has_row_scales() &&
      (!terms.real_bias.empty() || p.has_residual || !commutes_with_scaling(p.activation()))) {
    unsupported(names.output,
                "is int32, which with scales per row takes no float32 bias, no residual, and no "
                "activation but ReLU");
  }
}

void complete_problem(const ContextState& context, const Names& names, const OpTraits& traits,
                      const ChannelTerms& terms, const CallSpecs& specs, const Shape& output_shape,
                      Problem& problem) {
  using enum DataType;
  describe_input(names, traits, specs, problem);
  check_supported_type(names.output, specs.output.type,
                       {kUInt8, kInt8, kInt32, kFloat32, kBFloat16, kFloat16});
  check_shape_is(names.output, specs.output.shape, output_shape);
  problem.output_stride = check_stride(names.output, specs.output, problem);
  problem.output_type = specs.output.type;
  problem.per_channel_output = specs.per_channel_output && is_byte_code(specs.output.type);
  if (specs.residual) {
    check_supported_type(names.residual, specs.residual->type,
                         {kUInt8, kInt8, kFloat32, kBFloat16, kFloat16});
    check_shape_is(names.residual, specs.residual->shape, output_shape);
    problem.has_residual = true;
    problem.residual_type = specs.residual->type;
    problem.residual_stride = check_stride(names.residual, *specs.residual, problem);
  }
  problem.set_activation(specs.activation ? check_activation(*specs.activation)
                                          : traits.activation);
  problem.symmetric = traits.symmetric;
  problem.varying_rows = traits.varying_rows;
  problem.allows_saturation = context.allow_saturation;
  problem.reproducible = context.reproducible;
  check_accumulator_units(names, terms, problem);
  add_facts(traits, terms, problem);
  problem.kernel = context.kernel;
  problem.route = context.route;
  problem.threads = context.executor.concurrency();
}

bool check_operands(const Names& names, const Problem& problem, const ChannelTerms& terms,
                    const Operands& operands, std::span<std::byte> workspace) {
  const TensorArgument input(names.input, operands.input);
  const TensorArgument output(names.output, operands.output);
  check_pointer(input);
  check_pointer(output);
  check_disjoint(output, input);
  check_input_quantization(input, problem);
  if (problem.symmetric) check_no_zero_point(input);
  check_output_quantization(output, problem);

  if (!workspace.empty() && workspace.data() == nullptr) {
    fail("workspace", "has null data, expected {} bytes", workspace.size());
  }
  const auto check_apart_from_workspace = [&](const TensorArgument& tensor) {
    if (workspace.empty()) return;
    check_disjoint("workspace", {workspace.data(), workspace.size()}, tensor.name, Region(tensor));
  };
  check_apart_from_workspace(input);
  check_apart_from_workspace(output);
  if (problem.has_row_scales()) check_spares_quantization(output, input);
  if (operands.residual) {
    const TensorArgument residual(names.residual, *operands.residual);
    check_pointer(residual);
    check_disjoint_or_same(output, residual);
    check_apart_from_workspace(residual);
    check_per_tensor(residual, ScaleUse::kDivisor);
  }
  return needs_double(terms, operands, names.scales, problem);
}

EventSubject describe_kernel(const Problem& problem, const Kernel& kernel, std::size_t bytes) {
  return {problem.describe(), kernel.implementation, kernel.reference, bytes, kernel.post_ops};
}

std::byte* aligned_start(std::span<std::byte> workspace) {
  return workspace.data() + -reinterpret_cast<std::uintptr_t>(workspace.data()) % kCacheLine;
}

void run_pieces(const Executor& executor, const Schedule& schedule, const CallConstants& constants,
                const Operands& operands, std::byte* scratch) {
  const Problem& problem = schedule.problem;
  if (problem.rows() == 0 || problem.out_channels == 0) return;
  const ChannelTerms& terms = constants.terms;
  KernelCall call = call_for(problem, operands);
  call.workspace = scratch;
  call.weights = constants.weights;
  if (problem.weight_zero_points) call.corrections.weight_zero_points = terms.zero_points.data();
  call.corrections.column_sums = terms.column_sums.data();
  call.corrections.depth = problem.depth();
  std::optional<InputStage> stage;
  if (problem.has_row_scales()) {
    stage.emplace(executor, problem, operands.input, scratch + schedule.staging_offset(),
                  schedule.band);
  }
  std::int64_t done = 0;
  for (const Piece& piece : schedule.pieces()) {
    const Kernel& kernel = *piece.kernel;
    call.weights.packed = piece.packed_weights;
    call.epilogue.parameters = parameters_for(kernel, constants, operands, call.workspace);
    for (std::int64_t left = piece.rows; left > 0; left -= call.rows, done += call.rows) {
      if (call.rows > 0) skip_rows(problem, call.rows / problem.matrices(), call);
      call.rows = std::min(left, kernel.problem.rows());
      if (stage) stage->prepare(done, call);
      kernel.run(executor.for_work(kernel.effort.nanoseconds), call);
    }
  }
}

void run_schedule(ContextState& context, const Schedule& schedule, const CallConstants& constants,
                  const Operands& operands, std::span<std::byte> workspace) {
  if (!workspace.empty() && workspace.size() < schedule.workspace_bytes()) {
    fail("workspace", "has {} bytes, expected at least {}", workspace.size(),
         schedule.workspace_bytes());
  }
  const ScratchPool::Loan loan(context.scratch, workspace.empty() ? schedule.scratch_bytes() : 0);
  std::byte* scratch = workspace.empty() ? loan.data() : aligned_start(workspace);
  context.tracer.run([&] { run_pieces(context.executor, schedule, constants, operands, scratch); },
                     EventOrigin(schedule.problem, constants.op, constants.name),
                     [&] {
                       return describe_kernel(schedule.problem, schedule.main_kernel(),
                                              schedule.workspace_bytes());
                     });
}

}  // namespace qfuse::detail
