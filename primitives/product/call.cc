#include "primitives/product/call.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "lib/fail.h"
#include "primitives/product/weight_facts.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

std::int64_t check_stride(std::string_view name, const SpecRef& spec, const Problem& problem) {
  const std::int64_t stride = check_row_stride(name, spec.shape, spec.row_stride);
  if (problem.kind == ProductKind::kConvolution && stride != spec.shape[3]) {
    fail(name, "has the row stride {}, expected 0 (this op takes dense tensors)", spec.row_stride);
  }
  return stride;
}

void check_no_zero_point(const TensorArgument& tensor) {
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
  if (size_of(output.type) != 1) return;
  const std::optional<int> axis = check_quantization(output, ScaleUse::kDivisor);
  if (axis && *axis != output.shape.rank() - 1) {
    fail(output.name, "is quantized along axis {}, expected the last", *axis);
  }
  if (axis && !problem.per_channel_output) {
    fail(output.name, "is quantized per channel, expected a plan made with per_channel_output");
  }
  if (problem.symmetric) check_no_zero_point(output);
}

void transpose_input(const Executor& executor, const Problem& problem, const ConstTensorView& input,
                     std::uint8_t* transposed) {
  constexpr std::int64_t kBytesPerTask = 64 << 10;
  // Matrices that share their weights were merged in the problem, but are transposed singly.
  const std::int64_t rows = input.shape[input.shape.rank() - 1];
  const std::int64_t stride = input.row_stride != 0 ? input.row_stride : rows;
  const std::int64_t depth = problem.channels;
  const auto* data = static_cast<const std::uint8_t*>(input.data);
  executor.for_ranges(
      problem.transposed_rows, kBytesPerTask / depth, [&](std::int64_t row, std::int64_t end) {
        while (row < end) {
          const std::int64_t count = std::min(end - row, rows - row % rows);
          const ByteMatrix matrix{data + row / rows * depth * stride, 1, stride};
          copy_dense(matrix.from(row % rows, 0), count, depth, transposed + row * depth);
          row += count;
        }
      });
}

}  // namespace

CallSpecs specs_of(const Operands& operands) {
  const Quantization& output = operands.output.quantization;
  return {operands.input, operands.output,
          operands.residual ? std::optional<SpecRef>(*operands.residual) : std::nullopt,
          !output.scales.empty() || !output.zero_points.empty()};
}

CallSpecs specs_of(const TensorSpec& input, const TensorSpec& output, const PlanOptions& options) {
  return {input, output,
          options.residual ? std::optional<SpecRef>(*options.residual) : std::nullopt,
          options.per_channel_output};
}

ChannelTerms check_channel_terms(const TensorArgument& weights, int channel_axis,
                                 const std::optional<ConstTensorView>& bias) {
  const std::int64_t channels = weights.shape[channel_axis];
  const std::optional<int> axis = check_quantization(weights, ScaleUse::kFactor, channel_axis);
  if (axis && *axis != channel_axis) {
    fail(weights.name, "is quantized along axis {}, expected {} (its output channels)", *axis,
         channel_axis);
  }
  ChannelTerms terms{.scale = weights.quantization.scale, .scales = weights.quantization.scales};
  terms.largest_scale = terms.scales.empty() ? terms.scale : std::ranges::max(terms.scales);
  if (!bias) return terms;

  check_rank("bias", bias->shape, 1);
  if (bias->shape[0] != channels) {
    fail("bias", "has {} elements, expected {} (one per output channel)", bias->shape[0], channels);
  }
  const auto count = static_cast<std::size_t>(
      check_dense({"bias", *bias}, {DataType::kFloat32, DataType::kInt32}));
  if (bias->type == DataType::kInt32) {
    terms.code_bias = {static_cast<const std::int32_t*>(bias->data), count};
    return terms;
  }
  terms.real_bias = {static_cast<const float*>(bias->data), count};
  for (const float value : terms.real_bias) {
    if (!std::isfinite(value)) fail("bias", "has the value {}, expected finite ones", value);
    terms.largest_real_bias = std::max(terms.largest_real_bias, std::abs(value));
  }
  return terms;
}

Activation check_activation(const Activation& activation) {
  if (activation.kind == Activation::Kind::kGelu ||
      activation.kind == Activation::Kind::kHardSwish) {
    return {.kind = activation.kind};
  }
  if (activation.kind != Activation::Kind::kClip) {
    fail("activation", "has the kind {}, expected a value of Activation::Kind",
         static_cast<int>(activation.kind));
  }
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (!(activation.low <= activation.high) || activation.low == kInfinity ||
      activation.high == -kInfinity) {
    fail("activation", "clips to [{}, {}], expected an interval with a real value in it",
         activation.low, activation.high);
  }
  return Activation::clip(activation.low + 0.F, activation.high + 0.F);  // -0 becomes 0.
}

void complete_problem(const ContextState& context, const Names& names, const OpTraits& traits,
                      const CallSpecs& specs, const Shape& output_shape, Problem& problem) {
  using enum DataType;
  check_type(names.input, specs.input.type, {kUInt8, kInt8});
  check_type(names.output, specs.output.type, {kUInt8, kInt8, kInt32, kFloat32});
  check_shape_is(names.output, specs.output.shape, output_shape);
  const std::int64_t input_stride = check_stride(names.input, specs.input, problem);
  problem.input_stride = problem.transposed_rows > 0 ? problem.channels : input_stride;
  problem.output_stride = check_stride(names.output, specs.output, problem);
  problem.input_type = specs.input.type;
  problem.output_type = specs.output.type;
  problem.per_channel_output = specs.per_channel_output && size_of(specs.output.type) == 1;
  if (specs.residual) {
    check_type(names.residual, specs.residual->type, {kUInt8, kInt8, kFloat32});
    check_shape_is(names.residual, specs.residual->shape, output_shape);
    problem.has_residual = true;
    problem.residual_type = specs.residual->type;
    problem.residual_stride = check_stride(names.residual, *specs.residual, problem);
  }
  problem.set_activation(traits.activation);
  problem.symmetric = traits.symmetric;
  problem.safe_pairs = traits.safe_pairs || context.allow_saturation;
  if (problem.output_type == kInt32)
    problem.exact_input_bits = exact_input_bits(traits.largest_sum);
  problem.route = context.route;
  problem.threads = context.executor.concurrency();
}

void check_operands(const Names& names, const Problem& problem, const ChannelTerms& terms,
                    const Operands& operands, std::span<std::byte> workspace) {
  const TensorArgument input(names.input, operands.input);
  const TensorArgument output(names.output, operands.output);
  check_pointer(input);
  check_pointer(output);
  check_disjoint(output, input);
  check_per_tensor(input, ScaleUse::kFactor);
  if (problem.symmetric) check_no_zero_point(input);
  check_output_quantization(output, problem);

  if (!workspace.empty() && workspace.data() == nullptr) {
    fail("workspace", "has null data, expected {} bytes", workspace.size());
  }
  const Region scratch(workspace.data(), workspace.size());
  check_disjoint("workspace", scratch, input.name, Region(input));
  check_disjoint("workspace", scratch, output.name, Region(output));
  if (operands.residual) {
    const TensorArgument residual(names.residual, *operands.residual);
    check_pointer(residual);
    check_disjoint_or_same(output, residual);
    check_disjoint("workspace", scratch, residual.name, Region(residual));
    check_per_tensor(residual, ScaleUse::kDivisor);
  }
  check_scale_ratios(terms, operands, names.scales);
}

std::shared_ptr<const Kernel> kernel_for(ContextState& context, const Problem& problem) {
  return context.cache.get<Kernel>(problem, [&] { return build_kernel(context, problem); });
}

EventSubject describe_kernel(const Kernel& kernel) {
  return {kernel.problem.describe(), kernel.implementation, kernel.reference,
          kernel.workspace_bytes()};
}

void run_kernel(ContextState& context, const Kernel& kernel, const CallConstants& constants,
                const Operands& operands, std::span<std::byte> workspace) {
  if (!workspace.empty() && workspace.size() < kernel.workspace_bytes()) {
    fail("workspace", "has {} bytes, expected at least {}", workspace.size(),
         kernel.workspace_bytes());
  }
  const ScratchPool::Loan loan(context.scratch, workspace.empty() ? kernel.scratch.bytes() : 0);
  const auto misalignment = -reinterpret_cast<std::uintptr_t>(workspace.data()) % kCacheLine;
  KernelCall call{.packed_weights = constants.packed_weights,
                  .call_weights = constants.call_weights};
  call.workspace = workspace.empty() ? loan.data() : workspace.data() + misalignment;

  const auto run = [&] {
    const Problem& problem = kernel.problem;
    if (problem.rows() == 0 || problem.out_channels == 0) return;
    const ConstTensorView& input = operands.input;
    if (problem.transposed_rows > 0) {
      std::uint8_t* transposed = kernel.transposed_input.in(call.workspace);
      transpose_input(context.executor, problem, input, transposed);
      call.input = transposed;
      call.input_end = transposed + problem.transposed_rows * problem.channels;
    } else {
      const Region region({"", input});
      call.input = static_cast<const std::uint8_t*>(input.data);
      call.input_end = call.input + (region.count - 1) * region.stride + region.length;
    }
    call.input_flip = input.type == DataType::kInt8 ? kSignBit : 0;
    call.input_zero_point = input.quantization.zero_point + call.input_flip;
    const auto make_epilogue = kernel.fuses_epilogue ? fused_epilogue : own_epilogue;
    const auto make = [&](std::byte* arrays) {
      return make_epilogue(problem, constants.terms, operands, arrays);
    };
    std::byte* arrays = kernel.epilogue_arrays.in(call.workspace);
    call.epilogue =
        constants.memo ? constants.memo->get(problem, kernel.fuses_epilogue, operands, make, arrays)
                       : make(arrays);
    attach_tensors(problem, operands, call.epilogue);
    kernel.run(context.executor, call);
  };
  context.tracer.run(run, [&] { return describe_kernel(kernel); });
}

}  // namespace qfuse::detail
