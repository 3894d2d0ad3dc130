#include "tools/bench/one_call.h"

#include <cmath>

#include "qfuse/matmul.h"

namespace qfuse::bench {
namespace {

constexpr Quantization kOneCallInput{.scale = 0.02F, .zero_point = 121};
constexpr Quantization kWeights{.scale = 0.004F};
// The deviation of a product of two uniform codes, over that wanted of the output's codes.
constexpr double kStepsPerCode = 74.0 * 74 / 32;

struct Operands {
  explicit Operands(const Case& c) {
    const std::int64_t batch = c.dims[0];
    const std::int64_t rows = c.dims[1];
    const std::int64_t depth = c.dims[2];
    const std::int64_t columns = c.dims[3];
    const Shape shape = c.transposed ? Shape{batch, columns, depth} : Shape{batch, depth, columns};
    const double steps = kStepsPerCode * std::sqrt(static_cast<double>(depth));
    input = Tensor::random(DataType::kUInt8, {batch, rows, depth}, 0, 255, 1, kOneCallInput);
    weights = Tensor::random(DataType::kInt8, shape, -127, 127, 3, kWeights);
    output = Tensor(DataType::kUInt8, {batch, rows, columns},
                    {.scale = static_cast<float>(steps * kOneCallInput.scale * kWeights.scale),
                     .zero_point = 131});
  }

  Tensor input;
  Tensor weights;
  Tensor output;
};

}  // namespace

CaseData one_call_data(const Case& c) {
  const Operands operands(c);
  CaseData data{{{"input", operands.input}, {"weights", operands.weights}},
                {{"transposed", c.transposed ? 1 : 0}}};
  for (const auto& [name, tensor] : data.tensors) data.add_quantization(name, tensor);
  data.add_quantization("output", operands.output);
  return data;
}

Contender one_call_contender(const Case& c, const std::string& variant, int threads) {
  const Operands operands(c);
  const Context context({.threads = threads, .route = route_of(variant)});
  const MatMulOptions options{.transpose_weights = c.transposed};
  return {
      .run = [=] { matmul(context, operands.input, operands.weights, operands.output, options); },
      .context = context,
      .output = operands.output,
      .implementation =
          std::string(matmul_kernel(context, operands.input.spec(), operands.weights.spec(),
                                    operands.output.spec(), options)),
      .multiply_adds = static_cast<double>(operands.weights.shape.elements() * c.dims[1])};
}

}  // namespace qfuse::bench
