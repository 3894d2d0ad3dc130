// The C functions of convolution, matmul and their plans.

#include "primitives/adapters/c_api/boundary.h"
#include "primitives/adapters/c_api/handles.h"

using namespace qfuse;
using namespace qfuse::c_api;

namespace {

static_assert(QFUSE_FILTER_OHWI == static_cast<int>(FilterLayout::kOHWI));

RunOptions to_run_options(const qfuse_run_options* options) {
  const qfuse_run_options from = read_options("run_options", options);
  if (from.workspace_bytes != 0) check_address("workspace", from.workspace, 1);
  return {.residual = to_optional("residual", from.residual),
          .workspace = {static_cast<std::byte*>(from.workspace), from.workspace_bytes}};
}

PlanOptions to_plan_options(const qfuse_tensor* output, const qfuse_run_options* options) {
  const qfuse_quantization& quantization = required("output", output).quantization;
  const qfuse_tensor* residual = read_options("run_options", options).residual;
  PlanOptions result;
  if (residual != nullptr) result.residual = to_spec("residual", residual);
  result.per_channel_output = quantization.scale_count != 0 || quantization.zero_point_count != 0;
  return result;
}

/// The fields that both kinds of convolution have.
template <typename Options, typename From>
Options window_options(const From& from) {
  return {.bias = to_optional("bias", from.bias),
          .activation = to_activation(from.activation),
          .strides = to_size(from.strides),
          .dilations = to_size(from.dilations),
          .padding = to_padding(from.padding),
          .groups = from.groups != 0 ? from.groups : 1,
          .layout = to_enum("layout", from.layout, FilterLayout::kOHWI),
          .name = to_text(from.name)};
}

ConvolutionOptions to_options(const qfuse_convolution_options* options) {
  const qfuse_convolution_options from = read_options("options", options);
  auto result = window_options<ConvolutionOptions>(from);
  result.symmetric = from.symmetric != 0;
  return result;
}

TransposedConvolutionOptions to_options(const qfuse_transposed_convolution_options* options) {
  const qfuse_transposed_convolution_options from = read_options("options", options);
  auto result = window_options<TransposedConvolutionOptions>(from);
  result.output_padding = {from.output_padding_height, from.output_padding_width};
  return result;
}

MatMulOptions to_options(const qfuse_matmul_options* options) {
  const qfuse_matmul_options from = read_options("options", options);
  return {.bias = to_optional("bias", from.bias),
          .activation = to_activation(from.activation),
          .transpose_input = from.transpose_input != 0,
          .transpose_weights = from.transpose_weights != 0,
          .symmetric = from.symmetric != 0,
          .input_granularity = to_granularity("input_granularity", from.input_granularity),
          .gate_bias = to_optional("gate_bias", from.gate_bias),
          .name = to_text(from.name),
          .varying_rows = from.varying_rows != 0};
}

BlockWeights to_blocks(std::string_view name, const qfuse_block_weights* weights) {
  const qfuse_block_weights from = read_struct(name, weights);
  const auto field = [&](const char* member) { return fmt::format("{}.{}", name, member); };
  BlockWeights result{.format = to_enum(field("format"), from.format, BlockWeights::Format::kMXFP4),
                      .depth = from.depth,
                      .columns = from.columns,
                      .data = {static_cast<const std::uint8_t*>(from.data), from.bytes},
                      .zero_points = to_optional(field("zero_points"), from.zero_points)};
  if (from.bits != 0) result.bits = from.bits;
  if (from.block_size != 0) result.block_size = from.block_size;
  if (from.scales != nullptr || from.format == QFUSE_BLOCKS_MATMUL_NBITS) {
    result.scales = to_input(field("scales"), from.scales);
  }
  return result;
}

template <typename Handle, typename Options>
void create(const qfuse_context* context, const qfuse_tensor* weights, const Options* options,
            Handle** op) {
  Handle*& result = cleared("op", op);
  result = new Handle{{context_of(context), to_input("weights", weights), to_options(options)}};
}

template <typename Op>
void run_op(const Op& op, const qfuse_tensor* input, const qfuse_tensor* output,
            const qfuse_run_options* options) {
  op.run(to_input("input", input), to_output("output", output), to_run_options(options));
}

template <typename Handle>
void make_plan(const Handle* op, const qfuse_tensor* input, const qfuse_tensor* output,
               const qfuse_run_options* options, qfuse_plan** plan) {
  qfuse_plan*& result = cleared("plan", plan);
  result = new qfuse_plan{required("op", op).value.plan(
      to_spec("input", input), to_spec("output", output), to_plan_options(output, options))};
}

}  // namespace

void qfuse_plan_destroy(qfuse_plan* plan) { delete plan; }

qfuse_status qfuse_plan_get_info(const qfuse_plan* plan, qfuse_plan_info* info,
                                 qfuse_error* error) {
  return run(__func__, error, [&] {
    const Plan& from = required("plan", plan).value;
    const qfuse_plan_info result{.struct_size = sizeof(result),
                                 .implementation = from.implementation().c_str(),
                                 .workspace_bytes = from.workspace_bytes(),
                                 .is_reference = from.is_reference(),
                                 .reserved = 0};
    write_struct("info", result, info);
  });
}

qfuse_status qfuse_plan_run(const qfuse_plan* plan, const qfuse_tensor* input,
                            const qfuse_tensor* output, const qfuse_run_options* run_options,
                            qfuse_error* error) {
  return run(__func__, error,
             [&] { run_op(required("plan", plan).value, input, output, run_options); });
}

qfuse_status qfuse_convolution_create(const qfuse_context* context, const qfuse_tensor* weights,
                                      const qfuse_convolution_options* options,
                                      qfuse_convolution** op, qfuse_error* error) {
  return run(__func__, error, [&] { create(context, weights, options, op); });
}

void qfuse_convolution_destroy(qfuse_convolution* op) { delete op; }

qfuse_status qfuse_convolution_output_shape(const qfuse_convolution* op, const qfuse_tensor* input,
                                            qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(required("op", op).value.output_shape(to_shape("input", input)), shape);
  });
}

qfuse_status qfuse_convolution_run(const qfuse_convolution* op, const qfuse_tensor* input,
                                   const qfuse_tensor* output, const qfuse_run_options* run_options,
                                   qfuse_error* error) {
  return run(__func__, error,
             [&] { run_op(required("op", op).value, input, output, run_options); });
}

qfuse_status qfuse_convolution_plan(const qfuse_convolution* op, const qfuse_tensor* input,
                                    const qfuse_tensor* output,
                                    const qfuse_run_options* run_options, qfuse_plan** plan,
                                    qfuse_error* error) {
  return run(__func__, error, [&] { make_plan(op, input, output, run_options, plan); });
}

qfuse_status qfuse_convolution_weight_bytes(const qfuse_convolution* op, size_t* bytes,
                                            qfuse_error* error) {
  return run(__func__, error,
             [&] { required("bytes", bytes) = required("op", op).value.weight_bytes(); });
}

qfuse_status qfuse_convolution_once(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* weights, const qfuse_tensor* output,
                                    const qfuse_convolution_options* options,
                                    const qfuse_run_options* run_options, qfuse_error* error) {
  return run(__func__, error, [&] {
    convolution(context_of(context), to_input("input", input), to_input("weights", weights),
                to_output("output", output), to_options(options), to_run_options(run_options));
  });
}

qfuse_status qfuse_transposed_convolution_create(
    const qfuse_context* context, const qfuse_tensor* weights,
    const qfuse_transposed_convolution_options* options, qfuse_transposed_convolution** op,
    qfuse_error* error) {
  return run(__func__, error, [&] { create(context, weights, options, op); });
}

void qfuse_transposed_convolution_destroy(qfuse_transposed_convolution* op) { delete op; }

qfuse_status qfuse_transposed_convolution_output_shape(const qfuse_transposed_convolution* op,
                                                       const qfuse_tensor* input,
                                                       qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(required("op", op).value.output_shape(to_shape("input", input)), shape);
  });
}

qfuse_status qfuse_transposed_convolution_run(const qfuse_transposed_convolution* op,
                                              const qfuse_tensor* input, const qfuse_tensor* output,
                                              const qfuse_run_options* run_options,
                                              qfuse_error* error) {
  return run(__func__, error,
             [&] { run_op(required("op", op).value, input, output, run_options); });
}

qfuse_status qfuse_transposed_convolution_warm_up(const qfuse_transposed_convolution* op,
                                                  const qfuse_tensor* input,
                                                  const qfuse_tensor* output,
                                                  const qfuse_run_options* run_options,
                                                  qfuse_error* error) {
  return run(__func__, error, [&] {
    required("op", op).value.warm_up(to_spec("input", input), to_spec("output", output),
                                     to_plan_options(output, run_options));
  });
}

qfuse_status qfuse_transposed_convolution_weight_bytes(const qfuse_transposed_convolution* op,
                                                       size_t* bytes, qfuse_error* error) {
  return run(__func__, error,
             [&] { required("bytes", bytes) = required("op", op).value.weight_bytes(); });
}

qfuse_status qfuse_matmul_create(const qfuse_context* context, const qfuse_tensor* weights,
                                 const qfuse_matmul_options* options, qfuse_matmul** op,
                                 qfuse_error* error) {
  return run(__func__, error, [&] { create(context, weights, options, op); });
}

qfuse_status qfuse_matmul_create_from_blocks(const qfuse_context* context,
                                             const qfuse_block_weights* weights,
                                             const qfuse_matmul_options* options, qfuse_matmul** op,
                                             qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_matmul*& result = cleared("op", op);
    result =
        new qfuse_matmul{{context_of(context), to_blocks("weights", weights), to_options(options)}};
  });
}

qfuse_status qfuse_matmul_create_gated(const qfuse_context* context, const qfuse_tensor* gate,
                                       const qfuse_tensor* weights,
                                       const qfuse_matmul_options* options, qfuse_matmul** op,
                                       qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_matmul*& result = cleared("op", op);
    result = new qfuse_matmul{MatMul::gated(context_of(context), to_input("gate", gate),
                                            to_input("weights", weights), to_options(options))};
  });
}

qfuse_status qfuse_matmul_create_gated_from_blocks(const qfuse_context* context,
                                                   const qfuse_block_weights* gate,
                                                   const qfuse_block_weights* weights,
                                                   const qfuse_matmul_options* options,
                                                   qfuse_matmul** op, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_matmul*& result = cleared("op", op);
    result = new qfuse_matmul{MatMul::gated(context_of(context), to_blocks("gate", gate),
                                            to_blocks("weights", weights), to_options(options))};
  });
}

void qfuse_matmul_destroy(qfuse_matmul* op) { delete op; }

qfuse_status qfuse_matmul_output_shape(const qfuse_matmul* op, const qfuse_tensor* input,
                                       qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(required("op", op).value.output_shape(to_shape("input", input)), shape);
  });
}

qfuse_status qfuse_matmul_run(const qfuse_matmul* op, const qfuse_tensor* input,
                              const qfuse_tensor* output, const qfuse_run_options* run_options,
                              qfuse_error* error) {
  return run(__func__, error,
             [&] { run_op(required("op", op).value, input, output, run_options); });
}

qfuse_status qfuse_matmul_plan(const qfuse_matmul* op, const qfuse_tensor* input,
                               const qfuse_tensor* output, const qfuse_run_options* run_options,
                               qfuse_plan** plan, qfuse_error* error) {
  return run(__func__, error, [&] { make_plan(op, input, output, run_options, plan); });
}

qfuse_status qfuse_matmul_weight_bytes(const qfuse_matmul* op, size_t* bytes, qfuse_error* error) {
  return run(__func__, error,
             [&] { required("bytes", bytes) = required("op", op).value.weight_bytes(); });
}

qfuse_status qfuse_matmul_once(const qfuse_context* context, const qfuse_tensor* input,
                               const qfuse_tensor* weights, const qfuse_tensor* output,
                               const qfuse_matmul_options* options,
                               const qfuse_run_options* run_options, qfuse_error* error) {
  return run(__func__, error, [&] {
    matmul(context_of(context), to_input("input", input), to_input("weights", weights),
           to_output("output", output), to_options(options), to_run_options(run_options));
  });
}

qfuse_status qfuse_matmul_once_output_shape(const qfuse_tensor* input, const qfuse_tensor* weights,
                                            const qfuse_matmul_options* options, qfuse_shape* shape,
                                            qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(matmul_output_shape(to_shape("input", input), to_shape("weights", weights),
                                    to_options(options)),
                shape);
  });
}

qfuse_status qfuse_matmul_once_workspace_bytes(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* weights,
    const qfuse_tensor* output, const qfuse_matmul_options* options,
    const qfuse_run_options* run_options, size_t* bytes, qfuse_error* error) {
  return run(__func__, error, [&] {
    size_t& result = required("bytes", bytes);
    result = matmul_workspace_bytes(context_of(context), to_spec("input", input),
                                    to_spec("weights", weights), to_spec("output", output),
                                    to_options(options), to_plan_options(output, run_options));
  });
}
