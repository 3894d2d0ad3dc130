// The C functions of TensorFlow's ops.

#include "qfuse/tf.h"

#include <vector>

#include "primitives/adapters/c_api/boundary.h"

using namespace qfuse;
using namespace qfuse::c_api;

// NOLINTBEGIN(readability-identifier-naming)
struct qfuse_tf_depthwise {
  tf::PreparedConv value;
};
struct qfuse_tf_matmul {
  tf::PreparedMatMul value;
};
// NOLINTEND(readability-identifier-naming)

namespace {

static_assert(QFUSE_TF_PADDING_SAME == static_cast<int>(tf::Padding::kSame));
static_assert(QFUSE_TF_SCALED == static_cast<int>(tf::InputQuantMode::kScaled));

constexpr auto kDepthwiseOp = tf::ConvOp::kDepthwiseConv2DWithBiasAndReluAndRequantize;
constexpr auto kMatMulOp = tf::MatMulOp::kWithBiasAndDequantize;
constexpr std::size_t kPaddingListLength = 8;

/// Runs `op`, and stores the range that it returns if the caller wants it.
template <typename Op>
void keep_range(std::string_view name, qfuse_range* to, const Op& op) {
  if (to != nullptr) required(name, to);
  const Range range = op();
  if (to != nullptr) *to = {range.min, range.max};
}

std::vector<std::int64_t> to_steps(std::span<const std::int64_t, 4> steps) {
  if (std::all_of(steps.begin(), steps.end(), [](std::int64_t step) { return step == 0; })) {
    return {1, 1, 1, 1};
  }
  return {steps.begin(), steps.end()};
}

std::vector<std::int64_t> to_padding_list(const std::int64_t* values, std::size_t count) {
  if (count == 0) return {};
  if (count != kPaddingListLength) {
    refuse("padding_list", "has {} elements, expected 0 or {}", count, kPaddingListLength);
  }
  required("padding_list", values);
  return {values, values + count};
}

struct DepthwiseConstants {
  tf::ConvWeights weights;
  tf::ConvAttributes attributes;
};

DepthwiseConstants to_constants(const qfuse_tf_depthwise_constants* constants) {
  const qfuse_tf_depthwise_constants from = read_struct("constants", constants);
  return {{.filter = to_input("filter", from.filter),
           .bias = to_input("bias", from.bias),
           .min_filter = to_input("min_filter", from.min_filter),
           .max_filter = to_input("max_filter", from.max_filter)},
          {.strides = to_steps(from.strides),
           .padding = to_enum("padding", from.padding, tf::Padding::kSame),
           .dilations = to_steps(from.dilations),
           .padding_list = to_padding_list(from.padding_list, from.padding_list_count)}};
}

tf::ConvInputs to_inputs(const qfuse_tf_depthwise_inputs* inputs) {
  const qfuse_tf_depthwise_inputs from = read_struct("inputs", inputs);
  return {.input = to_input("input", from.input),
          .min_input = from.min_input,
          .max_input = from.max_input,
          .min_freezed_output = from.min_freezed_output,
          .max_freezed_output = from.max_freezed_output};
}

struct MatMulConstants {
  tf::MatMulWeights weights;
  tf::MatMulAttributes attributes;
};

MatMulConstants to_constants(const qfuse_tf_matmul_constants* constants) {
  const qfuse_tf_matmul_constants from = read_struct("constants", constants);
  return {{.b = to_input("b", from.b),
           .bias = to_input("bias", from.bias),
           .min_b = from.min_b,
           .max_b = from.max_b},
          {.transpose_a = from.transpose_a != 0,
           .transpose_b = from.transpose_b != 0,
           .input_quant_mode =
               to_enum("input_quant_mode", from.input_quant_mode, tf::InputQuantMode::kScaled)}};
}

tf::MatMulInputs to_inputs(const qfuse_tf_matmul_inputs* inputs) {
  const qfuse_tf_matmul_inputs from = read_struct("inputs", inputs);
  return {.a = to_input("a", from.a), .min_a = from.min_a, .max_a = from.max_a};
}

}  // namespace

qfuse_status qfuse_tf_requantization_range_per_channel(
    const qfuse_context* context, const qfuse_tensor* input, const qfuse_tensor* input_min,
    const qfuse_tensor* input_max, float clip_value_max, qfuse_range* output_range,
    qfuse_error* error) {
  return run(__func__, error, [&] {
    keep_range("output_range", &required("output_range", output_range), [&] {
      return tf::requantization_range_per_channel(context_of(context), to_input("input", input),
                                                  to_input("input_min", input_min),
                                                  to_input("input_max", input_max), clip_value_max);
    });
  });
}

qfuse_status qfuse_tf_uniform_quantized_clip_by_value(
    const qfuse_context* context, const qfuse_tensor* operand, const qfuse_tensor* min,
    const qfuse_tensor* max, const qfuse_tensor* scales, const qfuse_tensor* zero_points,
    int64_t quantization_axis, const qfuse_tensor* output, qfuse_error* error) {
  return run(__func__, error, [&] {
    tf::uniform_quantized_clip_by_value(context_of(context), to_input("operand", operand),
                                        to_input("min", min), to_input("max", max),
                                        {.scales = to_input("scales", scales),
                                         .zero_points = to_input("zero_points", zero_points),
                                         .quantization_axis = quantization_axis},
                                        to_output("output", output));
  });
}

qfuse_status qfuse_tf_quantized_relu_x(const qfuse_context* context, const qfuse_tensor* features,
                                       float max_value, float min_features, float max_features,
                                       const qfuse_tensor* activations,
                                       qfuse_range* activations_range, qfuse_error* error) {
  return run(__func__, error, [&] {
    keep_range("activations_range", activations_range, [&] {
      return tf::quantized_relu_x(context_of(context), to_input("features", features), max_value,
                                  min_features, max_features,
                                  to_output("activations", activations));
    });
  });
}

qfuse_status qfuse_tf_quantized_depthwise_conv2d_with_bias_and_relu_and_requantize(
    const qfuse_context* context, const qfuse_tf_depthwise_inputs* inputs,
    const qfuse_tf_depthwise_constants* constants, const qfuse_tensor* output,
    qfuse_range* output_range, qfuse_error* error) {
  return run(__func__, error, [&] {
    keep_range("output_range", output_range, [&] {
      const DepthwiseConstants given = to_constants(constants);
      return tf::quantized_conv(context_of(context), kDepthwiseOp, to_inputs(inputs), given.weights,
                                given.attributes, {.output = to_output("output", output)});
    });
  });
}

qfuse_status qfuse_tf_depthwise_create(const qfuse_context* context,
                                       const qfuse_tf_depthwise_constants* constants,
                                       qfuse_tf_depthwise** op, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_tf_depthwise*& result = cleared("op", op);
    const DepthwiseConstants given = to_constants(constants);
    result = new qfuse_tf_depthwise{
        {context_of(context), kDepthwiseOp, given.weights, given.attributes}};
  });
}

void qfuse_tf_depthwise_destroy(qfuse_tf_depthwise* op) { delete op; }

qfuse_status qfuse_tf_depthwise_output_shape(const qfuse_tf_depthwise* op,
                                             const qfuse_tensor* input, qfuse_shape* shape,
                                             qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(required("op", op).value.output_spec(to_shape("input", input)).shape, shape);
  });
}

qfuse_status qfuse_tf_depthwise_run(const qfuse_tf_depthwise* op,
                                    const qfuse_tf_depthwise_inputs* inputs,
                                    const qfuse_tensor* output, qfuse_range* output_range,
                                    qfuse_error* error) {
  return run(__func__, error, [&] {
    keep_range("output_range", output_range, [&] {
      return required("op", op).value.run(to_inputs(inputs),
                                          {.output = to_output("output", output)});
    });
  });
}

qfuse_status qfuse_tf_quantized_matmul_with_bias_and_dequantize(
    const qfuse_context* context, const qfuse_tf_matmul_inputs* inputs,
    const qfuse_tf_matmul_constants* constants, const qfuse_tensor* out, qfuse_error* error) {
  return run(__func__, error, [&] {
    const MatMulConstants given = to_constants(constants);
    tf::quantized_matmul(context_of(context), kMatMulOp, to_inputs(inputs), given.weights,
                         given.attributes, to_output("out", out));
  });
}

qfuse_status qfuse_tf_matmul_create(const qfuse_context* context,
                                    const qfuse_tf_matmul_constants* constants,
                                    qfuse_tf_matmul** op, qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_tf_matmul*& result = cleared("op", op);
    const MatMulConstants given = to_constants(constants);
    result = new qfuse_tf_matmul{{context_of(context), kMatMulOp, given.weights, given.attributes}};
  });
}

void qfuse_tf_matmul_destroy(qfuse_tf_matmul* op) { delete op; }

qfuse_status qfuse_tf_matmul_output_shape(const qfuse_tf_matmul* op, const qfuse_tensor* a,
                                          qfuse_shape* shape, qfuse_error* error) {
  return run(__func__, error, [&] {
    write_shape(required("op", op).value.output_spec(to_shape("a", a)).shape, shape);
  });
}

qfuse_status qfuse_tf_matmul_run(const qfuse_tf_matmul* op, const qfuse_tf_matmul_inputs* inputs,
                                 const qfuse_tensor* out, qfuse_error* error) {
  return run(__func__, error,
             [&] { required("op", op).value.run(to_inputs(inputs), to_output("out", out)); });
}
