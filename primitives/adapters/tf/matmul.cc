#include "qfuse/tf/matmul.h"

#include <array>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/prepared.h"
#include "primitives/adapters/tf/product_ranges.h"
#include "primitives/matmul/matmul_state.h"

namespace qfuse::tf {
namespace detail {
namespace {

using enum DataType;

/// What an op's name stands for.
struct MatMulVariant {
  std::string_view name;
  DataType output;
  bool relu;
};

// In the order of MatMulOp.
constexpr std::array<MatMulVariant, 5> kMatMulVariants{{
    {"QuantizedMatMulWithBias", kInt32, false},
    {"QuantizedMatMulWithBiasAndRelu", kInt32, true},
    {"QuantizedMatMulWithBiasAndRequantize", kUInt8, false},
    {"QuantizedMatMulWithBiasAndReluAndRequantize", kUInt8, true},
    {"QuantizedMatMulWithBiasAndDequantize", kFloat32, false},
}};

// The op that dequantizes takes the freezed range and never looks at its values.
void check_unused_scalar(std::string_view name, const Floats& input) {
  if (input.given()) check_shape_is(name, input.tensor().shape, {});
}

}  // namespace

/// A matmul whose quantization comes as ranges.
class RangedMatMul {
 public:
  RangedMatMul(const MatMulVariant& of_variant, const Context& context,
               const MatMulWeights& weights, const MatMulAttributes& attributes)
      : variant(of_variant),
        min_first_(attributes.input_quant_mode == InputQuantMode::kMinFirst),
        real_bias_(weights.bias.type == kFloat32),
        weight_step_(
            symmetric_step(finite_range("min_b", weights.min_b, "max_b", weights.max_b), kInt8)) {
    if (!min_first_ && attributes.input_quant_mode != InputQuantMode::kScaled) {
      fail("input_quant_mode", "is {}, expected a value of InputQuantMode",
           static_cast<int>(attributes.input_quant_mode));
    }
    if (variant.output == kInt32 && variant.relu)
      check_supported_type("bias", weights.bias.type, {kFloat32});
    check_supported_type("b", weights.b.type, {kInt8});
    check_rank("b", weights.b.shape, 2);
    const Names names{.op = variant.name,
                      .input = "a",
                      .weights = "b",
                      .output = "out",
                      .blamed_for_depth = "b",
                      .scales = {"max_a", "max_freezed_output"}};
    matmul_ = make_op<MatMulState>(
        context, names, with_scale(weights.b, weight_step_),
        MatMulOptions{.bias = weights.bias,
                      .activation = variant.relu ? Activation::relu() : Activation::none(),
                      .transpose_input = attributes.transpose_a,
                      .transpose_weights = attributes.transpose_b,
                      .symmetric = true},
        min_first_ && real_bias_);
  }

  [[nodiscard]] TensorSpec output_spec(const Shape& a) const {
    check_rank("a", a, 2);
    return {variant.output, matmul_->output_shape(a)};
  }

  [[nodiscard]] Range run(const MatMulInputs& inputs, const TensorView& out) const {
    check_rank("a", inputs.a.shape, 2);
    check_supported_type("a", inputs.a.type, {kUInt8});
    check_supported_type("Toutput", out.type, {variant.output});
    const Range a = finite_range("min_a", inputs.min_a, "max_a", inputs.max_a);
    float step = symmetric_step(a, kUInt8);
    double shift = 0;
    if (min_first_) {
      if (a.max <= a.min) {
        fail("max_a", "is {}, expected more than min_a ({}) with MIN_FIRST", a.max, a.min);
      }
      const double exact_step = (double{a.max} - a.min) / 255;
      step = static_cast<float>(exact_step);
      // With a qint32 bias the caller has folded the minimum into it.
      if (real_bias_) shift = -a.min / exact_step;
    }

    Range range;
    if (variant.output == kUInt8) {
      range = freezed_range(inputs.min_freezed_output, inputs.max_freezed_output);
    } else if (variant.output == kInt32) {
      range = accumulator_range(step, weight_step_);
    } else {
      check_unused_scalar("min_freezed_output", inputs.min_freezed_output);
      check_unused_scalar("max_freezed_output", inputs.max_freezed_output);
    }
    matmul_->run({with_scale(inputs.a, step), with_scale(out, symmetric_step(range, kUInt8)),
                  std::nullopt, shift},
                 {});
    return range;
  }

  [[nodiscard]] const Product& product() const { return *matmul_; }

  const MatMulVariant& variant;

 private:
  bool min_first_;
  bool real_bias_;
  float weight_step_;
  std::shared_ptr<const Product> matmul_;
};

}  // namespace detail

PreparedMatMul::PreparedMatMul(const Context& context, MatMulOp op, const MatMulWeights& weights,
                               const MatMulAttributes& attributes)
    : state_(detail::prepare<detail::RangedMatMul>("quantized_matmul", detail::kMatMulVariants, op,
                                                   "MatMulOp", context, weights, attributes)) {}

TensorSpec PreparedMatMul::output_spec(const Shape& a) const {
  return detail::guarded(state_->variant.name, [&] { return state_->output_spec(a); });
}

Range PreparedMatMul::run(const MatMulInputs& inputs, const TensorView& out) const {
  return detail::guarded(state_->variant.name, [&] { return state_->run(inputs, out); });
}

std::vector<std::int8_t> PreparedMatMul::plain_weights() const {
  return detail::plain_weights_of(state_->variant.name, state_->product());
}

Range quantized_matmul(const Context& context, MatMulOp op, const MatMulInputs& inputs,
                       const MatMulWeights& weights, const MatMulAttributes& attributes,
                       const TensorView& out) {
  return PreparedMatMul(context, op, weights, attributes).run(inputs, out);
}

}  // namespace qfuse::tf
