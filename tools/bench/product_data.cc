#include "tools/bench/product_data.h"

#include <cmath>
#include <vector>

namespace qfuse::bench {
namespace {

constexpr float kInputScale = 0.02F;
constexpr double kLargestWeightScale = 0.004;
constexpr std::int32_t kInputZeroPoint = 121;
constexpr std::int32_t kOutputZeroPoint = 131;
constexpr double kMeanCode = 127.5;
constexpr double kCodeDeviation = 74;
// Wide enough that a wrong sum shows in the output, and narrow enough that few outputs saturate.
constexpr double kOutputDeviation = 32;

/// Takes out the mean of each channel's sums, as a folded batch normalization does.
void centre_bias(const ProductData& data) {
  const std::span<std::int32_t> bias = data.bias.values<std::int32_t>();
  const std::span<const std::int8_t> weights = data.weights.values<const std::int8_t>();
  std::vector<double> sums(bias.size());
  for (std::size_t row = 0; row < weights.size(); row += bias.size()) {
    for (std::size_t o = 0; o < bias.size(); ++o) sums[o] += weights[row + o];
  }
  const double mean = kMeanCode - data.input.quantization.zero_point;
  for (std::size_t o = 0; o < bias.size(); ++o) {
    bias[o] -= static_cast<std::int32_t>(mean * sums[o]);
  }
}

ProductData generate(const Case& c, bool seven_bit) {
  const bool depthwise = c.op == "depthwise";
  const std::int64_t height = c.is_matmul() ? 1 : c.dims[0];
  const std::int64_t width = c.dims[0];
  const std::int64_t channels = c.dims[1];
  const std::int64_t outputs = depthwise ? channels * c.multiplier : c.dims[2];
  ProductData data{.spec = c, .groups = depthwise ? channels : 1, .padding = (c.kernel - 1) / 2};

  data.input = Tensor::random(
      DataType::kUInt8, {1, height, width, channels}, 0, 255, 1,
      {.scale = kInputScale, .zero_point = c.input_zero_point ? kInputZeroPoint : 0});
  data.weight_scales = Tensor::random(DataType::kFloat32, {outputs}, kLargestWeightScale / 2,
                                      kLargestWeightScale, 2);
  const double limit = seven_bit ? 63 : 127;
  data.weights =
      Tensor::random(DataType::kInt8, {c.kernel, c.kernel, channels / data.groups, outputs}, -limit,
                     limit, 3, {.scales = data.weight_scales.values<const float>()});

  const std::int64_t terms = data.weights.shape.elements() / outputs;
  const double deviation = kCodeDeviation * limit * std::sqrt(static_cast<double>(terms) / 3);
  data.bias = Tensor::random(DataType::kInt32, {outputs}, -std::floor(deviation / 2),
                             std::floor(deviation / 2), 4);
  centre_bias(data);

  const Quantization output{
      .scale = static_cast<float>(deviation * kInputScale * kLargestWeightScale / kOutputDeviation),
      .zero_point = c.linear ? kOutputZeroPoint : 0};
  const auto slide = [&](std::int64_t size) {
    return (size + 2 * data.padding - c.kernel + c.stride) / c.stride;
  };
  data.initial_output = Tensor::random(DataType::kUInt8, {1, slide(height), slide(width), outputs},
                                       0, c.residual ? 255 : 0, 5, output);
  data.residual_quantization = {.scale = output.scale * 0.4F, .zero_point = output.zero_point};
  return data;
}

}  // namespace

double ProductData::multiply_adds() const {
  return static_cast<double>(initial_output.shape[1] * initial_output.shape[2]) *
         static_cast<double>(weights.shape.elements());
}

CaseData ProductData::describe() const {
  CaseData data{.tensors = {{"input", input},
                            {"weights", weights},
                            {"weight_scales", weight_scales},
                            {"bias", bias}},
                .numbers = {{"input_scale", input.quantization.scale},
                            {"input_zero_point", input.quantization.zero_point},
                            {"output_scale", initial_output.quantization.scale},
                            {"output_zero_point", initial_output.quantization.zero_point},
                            {"residual_scale", residual_quantization.scale},
                            {"residual_zero_point", residual_quantization.zero_point},
                            {"groups", static_cast<double>(groups)},
                            {"stride", static_cast<double>(spec.stride)},
                            {"padding", static_cast<double>(padding)},
                            {"relu", spec.linear ? 0 : 1}}};
  if (spec.residual) data.tensors["residual"] = initial_output;
  return data;
}

std::shared_ptr<const ProductData> product_data(const Case& c, bool seven_bit) {
  static std::shared_ptr<const ProductData> last;
  static bool last_seven_bit = false;
  if (!last || last->spec.name != c.name || last_seven_bit != seven_bit) {
    last = std::make_shared<const ProductData>(generate(c, seven_bit));
    last_seven_bit = seven_bit;
  }
  return last;
}

}  // namespace qfuse::bench
