// The C functions of the ops that compute in float32, and of transposition.

#include "primitives/adapters/c_api/boundary.h"
#include "qfuse/activate.h"
#include "qfuse/cast.h"
#include "qfuse/norm.h"
#include "qfuse/resize.h"
#include "qfuse/rotary.h"
#include "qfuse/softmax.h"
#include "qfuse/transpose.h"

using namespace qfuse;
using namespace qfuse::c_api;

namespace {

void run_norm(decltype(layer_norm)& norm, const qfuse_context* context, const qfuse_tensor* input,
              const qfuse_tensor* output, float epsilon, const qfuse_norm_options* options) {
  const qfuse_norm_options from = read_options("options", options);
  NormOptions to{.weight = to_optional("weight", from.weight),
                 .bias = to_optional("bias", from.bias),
                 .epsilon = epsilon,
                 .residual = to_optional("residual", from.residual),
                 .input_bias = to_optional("input_bias", from.input_bias),
                 .scales = {from.scales, from.scale_count},
                 .zero_points = {from.zero_points, from.zero_points ? from.scale_count : 0}};
  if (from.sum != nullptr) to.sum = to_output("sum", from.sum);
  if (from.copy != nullptr) to.copy = to_output("copy", from.copy);
  if (from.dynamic != nullptr) to.dynamic = to_dynamic("dynamic", from.dynamic);
  qfuse_quantization unwanted;
  qfuse_quantization& result =
      from.quantization != nullptr ? required("quantization", from.quantization) : unwanted;
  result =
      to_c(norm(context_of(context), to_input("input", input), to_output("output", output), to));
}

std::optional<RotaryStrides> to_rotary_strides(std::string_view name, const std::int64_t* strides) {
  if (strides == nullptr) return std::nullopt;
  return RotaryStrides{required(name, strides), strides[1], strides[2]};
}

}  // namespace

qfuse_status qfuse_layer_norm(const qfuse_context* context, const qfuse_tensor* input,
                              const qfuse_tensor* output, float epsilon,
                              const qfuse_norm_options* options, qfuse_error* error) {
  return run(__func__, error,
             [&] { run_norm(layer_norm, context, input, output, epsilon, options); });
}

qfuse_status qfuse_rms_norm(const qfuse_context* context, const qfuse_tensor* input,
                            const qfuse_tensor* output, float epsilon,
                            const qfuse_norm_options* options, qfuse_error* error) {
  return run(__func__, error,
             [&] { run_norm(rms_norm, context, input, output, epsilon, options); });
}

qfuse_status qfuse_softmax(const qfuse_context* context, const qfuse_tensor* input,
                           const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] {
    softmax(context_of(context), to_input("input", input), to_output("output", output));
  });
}

qfuse_status qfuse_rotary_embedding(const qfuse_context* context, const qfuse_tensor* input,
                                    const qfuse_tensor* cos, const qfuse_tensor* sin,
                                    const qfuse_tensor* output, const qfuse_rotary_options* options,
                                    qfuse_error* error) {
  return run(__func__, error, [&] {
    const qfuse_rotary_options from = read_options("options", options);
    rotary_embedding(context_of(context), to_input("input", input), to_input("cos", cos),
                     to_input("sin", sin), to_output("output", output),
                     {.interleaved = from.interleaved != 0,
                      .positions = {from.positions, from.position_count},
                      .first_position = from.first_position,
                      .input_strides = to_rotary_strides("input_strides", from.input_strides),
                      .output_strides = to_rotary_strides("output_strides", from.output_strides)});
  });
}

qfuse_status qfuse_resize(const qfuse_context* context, const qfuse_tensor* input,
                          const qfuse_tensor* output, const qfuse_resize_options* options,
                          qfuse_error* error) {
  return run(__func__, error, [&] {
    const qfuse_resize_options from = read_options("options", options);
    resize(context_of(context), to_input("input", input), to_output("output", output),
           {to_enum("interpolation", from.interpolation, Interpolation::kBilinear),
            to_enum("coordinates", from.coordinates, ResizeCoordinates::kTfHalfPixelForNn),
            to_enum("rounding", from.rounding, NearestRounding::kCeil), from.height_scale,
            from.width_scale});
  });
}

qfuse_status qfuse_activate(const qfuse_context* context, const qfuse_tensor* input,
                            const qfuse_tensor* output, const qfuse_activate_options* options,
                            qfuse_error* error) {
  return run(__func__, error, [&] {
    const qfuse_activate_options from = read_options("options", options);
    activate(context_of(context), to_input("input", input), to_output("output", output),
             {.activation = to_activation(from.activation),
              .negative_slope = from.has_negative_slope != 0 ? from.negative_slope : 1,
              .bias = to_optional("bias", from.bias),
              .gate = to_optional("gate", from.gate)});
  });
}

qfuse_status qfuse_cast(const qfuse_context* context, const qfuse_tensor* input,
                        const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] {
    cast(context_of(context), to_input("input", input), to_output("output", output));
  });
}

qfuse_status qfuse_transpose_output_shape(const qfuse_tensor* input, const int32_t* permutation,
                                          qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    const Shape from = to_shape("input", input);
    write_shape(transpose_output_shape(from, std::span(permutation, from.rank())), shape);
  });
}

qfuse_status qfuse_transpose(const qfuse_context* context, const qfuse_tensor* input,
                             const qfuse_tensor* output, const int32_t* permutation,
                             qfuse_error* error) {
  return run(__func__, error, [&] {
    const ConstTensorView from = to_input("input", input);
    transpose(context_of(context), from, to_output("output", output),
              std::span(permutation, from.shape.rank()));
  });
}
