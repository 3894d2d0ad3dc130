#include "primitives/product/epilogue/in_double.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/tensor/checks.h"

namespace qfuse::detail {
namespace {

double activate_in_double(const Activation& activation, double x) {
  using enum Activation::Kind;
  if (activation.kind == kClip) return std::clamp<double>(x, activation.low, activation.high);
  if (activation.kind == kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation.kind == kTanh) return std::tanh(x);
  if (std::isinf(x)) return std::max(x, 0.);
  if (activation.kind == kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation.kind == kHardSwish) return x * std::clamp(x + 3, 0., 6.) / 6;
  const double logit =
      activation.kind == kSilu ? x : std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-logit));
}

template <typename Void>
std::int64_t offset_in(const BasicTensorView<Void>& tensor, std::int64_t row, std::int64_t column) {
  return row * std::max(tensor.row_stride, tensor.shape[tensor.shape.rank() - 1]) + column;
}

double real_at(const ConstTensorView& tensor, std::int64_t offset) {
  const auto at = [&]<typename T>(T /*type*/) {
    return static_cast<const T*>(tensor.data)[offset];
  };
  if (tensor.type == DataType::kFloat32) return at(float{});
  if (tensor.type == DataType::kBFloat16) return hwy::F32FromBF16(at(hwy::bfloat16_t{}));
  if (tensor.type == DataType::kFloat16) return hwy::F32FromF16(at(hwy::float16_t{}));
  const double code = tensor.type == DataType::kInt8 ? at(std::int8_t{}) : at(std::uint8_t{});
  return (code - tensor.quantization.zero_point) * tensor.quantization.scale;
}

// `value` is in steps from the zero point, or real.
void store_at(const TensorView& tensor, std::int64_t offset, double value, double zero_point) {
  const auto store = [&]<typename T>(T element) { static_cast<T*>(tensor.data)[offset] = element; };
  const auto real = static_cast<float>(value);
  if (tensor.type == DataType::kFloat32) return store(real);
  if (tensor.type == DataType::kBFloat16) return store(hwy::BF16FromF32(real));
  if (tensor.type == DataType::kFloat16) return store(hwy::F16FromF32(real));
  const auto code = static_cast<std::int32_t>(
      std::clamp<double>(std::nearbyint((std::isnan(value) ? 0 : value) + zero_point),
                         lowest_code(tensor.type), highest_code(tensor.type)));
  is_wide_code(tensor.type) ? store(code) : store(static_cast<std::uint8_t>(code));
}

}  // namespace

void finish_in_double(const Activation& activation, const ChannelTerms& terms,
                      const Operands& operands, FunctionRef<std::int64_t(std::int64_t)> sum_at) {
  const TensorView& output = operands.output;
  const std::int64_t columns = output.shape[output.shape.rank() - 1];
  for (std::int64_t index = 0; index < output.shape.elements(); ++index) {
    const std::int64_t row = index / columns;
    const std::int64_t column = index % columns;
    auto sum = static_cast<double>(sum_at(index));
    if (!terms.code_bias.empty()) sum += terms.code_bias[column];
    if (operands.input_shift != 0) sum -= operands.input_shift * terms.column_sums[column];
    double added = terms.real_bias.empty() ? 0 : terms.real_bias[column];
    if (const std::optional<ConstTensorView>& residual = operands.residual)
      added += real_at(*residual, offset_in(*residual, row, column));
    const double step =
        double{is_real(operands.input.type) ? 1 : scale_at(operands.input.quantization, row)} *
        (terms.scales.empty() ? terms.scale : terms.scales[column]);
    double value = activate_in_double(activation, sum * step + added);
    if (is_byte_code(output.type)) value /= scale_at(output.quantization, column);
    // With a step of 0 every code stands for 0, and none for the bias.
    if (is_wide_code(output.type)) value = step > 0 ? value / step : sum;
    store_at(output, offset_in(output, row, column), value,
             is_byte_code(output.type) ? zero_point_at(output.quantization, column) : 0);
  }
}

}  // namespace qfuse::detail
