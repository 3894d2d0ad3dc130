#include "tools/bench/product_data.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numbers>
#include <stdexcept>
#include <vector>

namespace qfuse::bench {
namespace {

constexpr float kInputScale = 0.02F;
constexpr double kLargestWeightScale = 0.004;
constexpr std::int32_t kInputZeroPoint = 121;
constexpr std::int32_t kOutputZeroPoint = 131;
// Wide enough that a wrong sum shows in the output, and narrow enough that few outputs saturate.
constexpr double kOutputDeviation = 32;
// With this, 10 to 15% of a deep layer's blocks of 4 by 8 weights hold a neighbouring pair whose
// sum is past 128, and so can saturate 16 bits. Trained networks have 3 to 22%.
constexpr double kBellDeviation = 33.5;

/// Normal weights, with one of 127 or -127 in each channel as quantizing per channel leaves.
void draw_bell(const Tensor& weights) {
  constexpr int kQuantiles = 1 << 16;
  std::vector<std::int8_t> quantiles;
  for (int code = -127; code <= 127; ++code) {
    const double below = std::erfc(-(code + 0.5) / kBellDeviation / std::numbers::sqrt2) / 2;
    quantiles.resize(code == 127 ? kQuantiles : std::lround(below * kQuantiles),
                     static_cast<std::int8_t>(code));
  }
  const std::span<std::int8_t> codes = weights.values<std::int8_t>();
  const Tensor draws = Tensor::random(DataType::kInt32, weights.shape, 0, kQuantiles - 1, 3);
  std::ranges::transform(draws.values<std::int32_t>(), codes.begin(),
                         [&](std::int32_t draw) { return quantiles[draw]; });

  const std::int64_t outputs = weights.shape[3];
  const std::int64_t terms = weights.shape.elements() / outputs;
  const Tensor rows =
      Tensor::random(DataType::kInt32, {outputs}, 0, static_cast<double>(terms - 1), 6);
  for (std::int64_t o = 0; o < outputs; ++o) {
    std::int8_t& largest = codes[rows.values<std::int32_t>()[o] * outputs + o];
    largest = largest < 0 ? -127 : 127;
  }
}

/// The file has the input's zero point, the input, and the weights. capture.py writes it.
void read_captured(ProductData& data) {
  const char* folder = std::getenv("QFUSE_BENCH_LAYERS");
  const std::string path = std::string(folder != nullptr ? folder : ".") + "/" + data.spec.captured;
  std::ifstream file(path, std::ios::binary);
  data.input.quantization.zero_point = file.get();
  for (const Tensor& tensor : {data.input, data.weights})
    file.read(static_cast<char*>(tensor.data), static_cast<std::streamsize>(tensor.bytes()));
  if (!file || file.peek() != EOF)
    throw std::invalid_argument(path + " is no captured layer of the shape " + data.spec.name);
}

struct Moments {
  template <typename T>
  explicit Moments(std::span<T> values) {
    for (const double value : values) mean += value, deviation += value * value;
    mean /= static_cast<double>(values.size());
    deviation = std::sqrt(deviation / static_cast<double>(values.size()) - mean * mean);
  }

  double mean = 0;
  double deviation = 0;
};

/// Takes out the mean of each channel's sums, as a folded batch normalization does.
void centre_bias(const ProductData& data, double mean_code) {
  const std::span<std::int32_t> bias = data.bias.values<std::int32_t>();
  const std::span<const std::int8_t> weights = data.weights.values<const std::int8_t>();
  std::vector<double> sums(bias.size());
  for (std::size_t row = 0; row < weights.size(); row += bias.size()) {
    for (std::size_t o = 0; o < bias.size(); ++o) sums[o] += weights[row + o];
  }
  const double mean = mean_code - data.input.quantization.zero_point;
  for (std::size_t o = 0; o < bias.size(); ++o) {
    bias[o] -= static_cast<std::int32_t>(mean * sums[o]);
  }
}

ProductData generate(const Case& c, Weights kind) {
  const bool depthwise = c.op == "depthwise";
  const std::int64_t height = c.is_matmul() ? 1 : c.dims[0];
  const std::int64_t width = c.is_matmul() ? c.dims[0] : c.width;
  const std::int64_t channels = c.dims[1];
  const std::int64_t outputs = depthwise ? channels * c.multiplier : c.dims[2];
  ProductData data{.spec = c, .groups = depthwise ? channels : c.groups};

  data.input = Tensor::random(
      DataType::kUInt8, {1, height, width, channels}, 0, 255, 1,
      {.scale = kInputScale, .zero_point = c.input_zero_point ? kInputZeroPoint : 0});
  data.weight_scales = Tensor::random(DataType::kFloat32, {outputs}, kLargestWeightScale / 2,
                                      kLargestWeightScale, 2);
  const double limit = kind == Weights::kSevenBit ? 63 : 127;
  data.weights = Tensor::random(
      DataType::kInt8, {c.kernel.height, c.kernel.width, channels / data.groups, outputs}, -limit,
      limit, 3, {.scales = data.weight_scales.values<const float>()});
  if (kind == Weights::kBell) draw_bell(data.weights);
  if (!c.captured.empty()) read_captured(data);

  const std::int64_t terms = data.weights.shape.elements() / outputs;
  const Moments codes(data.input.values<const std::uint8_t>());
  const double deviation =
      std::max(codes.deviation * Moments(data.weights.values<const std::int8_t>()).deviation *
                   std::sqrt(static_cast<double>(terms)),
               1.);
  data.bias = Tensor::random(DataType::kInt32, {outputs}, -std::floor(deviation / 2),
                             std::floor(deviation / 2), 4);
  centre_bias(data, codes.mean);

  const Quantization output{
      .scale = static_cast<float>(deviation * kInputScale * kLargestWeightScale / kOutputDeviation),
      .zero_point = c.linear ? kOutputZeroPoint : 0};
  const auto slide = [&](std::int64_t size, std::int64_t Size2D::* axis) {
    return (size + 2 * (c.padding().*axis) - c.kernel.*axis) / (c.stride.*axis) + 1;
  };
  const Shape shape{1, slide(height, &Size2D::height), slide(width, &Size2D::width), outputs};
  data.initial_output = Tensor::random(DataType::kUInt8, shape, 0, c.residual ? 255 : 0, 5, output);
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
                            {"relu", spec.linear ? 0 : 1}}};
  data.add_window(spec);
  if (spec.residual) data.tensors["residual"] = initial_output;
  return data;
}

std::shared_ptr<const ProductData> product_data(const Case& c, Weights weights) {
  static std::shared_ptr<const ProductData> last;
  static Weights last_weights = Weights::kUniform;
  if (!last || last->spec.name != c.name || last_weights != weights) {
    last = std::make_shared<const ProductData>(generate(c, weights));
    last_weights = weights;
  }
  return last;
}

}  // namespace qfuse::bench
