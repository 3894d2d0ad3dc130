// Quantizes a MobileNetV2 block and a classifier head after training: calibrate on one batch,
// freeze the ranges, run the fused ops on another batch, and compare with float.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <random>
#include <vector>

#include "qfuse/qfuse.h"
#include "qfuse/tf.h"

namespace {

using qfuse::Activation;
using qfuse::view;
using std::int64_t;
using Floats = std::vector<float>;

constexpr int64_t kBatch = 4;
constexpr int64_t kSize = 14;
constexpr int64_t kPixels = kBatch * kSize * kSize;
constexpr int64_t kChannels = 32;
constexpr int64_t kExpanded = 6 * kChannels;
constexpr int64_t kClasses = 10;

// ---- The float model, which stands in for a trained one ----

Floats random_normal(int64_t count, float deviation, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Floats values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

/// A 1x1 convolution, or a 3x3 depthwise one. The weights are `[depth, outputs]`.
struct FloatLayer {
  FloatLayer(int64_t inputs_per_sum, int64_t output_channels, Activation function, unsigned seed)
      : depth(inputs_per_sum),
        outputs(output_channels),
        activation(function),
        weights(random_normal(depth * outputs, std::sqrt(2 / static_cast<float>(depth)), seed)),
        bias(random_normal(outputs, 0.5F, seed + 100)) {}

  int64_t depth;
  int64_t outputs;
  Activation activation;
  Floats weights;
  Floats bias;
};

struct FloatModel {
  FloatLayer expand{kChannels, kExpanded, Activation::relu6(), 1};
  FloatLayer depthwise{9, kExpanded, Activation::relu6(), 2};
  FloatLayer project{kExpanded, kChannels, Activation::none(), 3};
  FloatLayer classifier{kChannels, kClasses, Activation::none(), 4};
};

/// `operand(row, k, channel)` is the input that meets weight `k` of that output.
template <typename Operand>
Floats run_float(const FloatLayer& layer, int64_t rows, Operand operand) {
  Floats output;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t c = 0; c < layer.outputs; ++c) {
      float sum = layer.bias[c];
      for (int64_t k = 0; k < layer.depth; ++k) {
        sum += operand(row, k, c) * layer.weights[k * layer.outputs + c];
      }
      output.push_back(std::clamp(sum, layer.activation.low, layer.activation.high));
    }
  }
  return output;
}

Floats pointwise(const FloatLayer& layer, const Floats& input) {
  return run_float(layer, std::ssize(input) / layer.depth,
                   [&](int64_t row, int64_t k, int64_t) { return input[row * layer.depth + k]; });
}

Floats depthwise(const FloatLayer& layer, const Floats& input) {
  return run_float(layer, kPixels, [&](int64_t pixel, int64_t tap, int64_t c) {
    const int64_t down = tap / 3 - 1;
    const int64_t right = tap % 3 - 1;
    const int64_t y = pixel / kSize % kSize + down;
    const int64_t x = pixel % kSize + right;
    const bool inside = y >= 0 && y < kSize && x >= 0 && x < kSize;
    return inside ? input[(pixel + down * kSize + right) * layer.outputs + c] : 0;
  });
}

struct Results {
  Floats block;
  Floats logits;
};

Results run_float(const FloatModel& model, const Floats& input) {
  Floats block =
      pointwise(model.project, depthwise(model.depthwise, pointwise(model.expand, input)));
  Floats pooled(kBatch * kChannels);
  for (int64_t i = 0; i < std::ssize(block); ++i) {
    block[i] += input[i];
    pooled[i / (kSize * kSize * kChannels) * kChannels + i % kChannels] +=
        block[i] / (kSize * kSize);
  }
  return {block, pointwise(model.classifier, pooled)};
}

// ---- The same model in 8 bits ----

/// int8 weights with a scale for each output channel.
struct Weights {
  Weights(const qfuse::Context& context, const FloatLayer& layer, const qfuse::Shape& dims)
      : shape(dims), scales(layer.outputs), codes(layer.weights.size()) {
    for (std::size_t i = 0; i < codes.size(); ++i) {
      float& scale = scales[i % scales.size()];
      scale = std::max(scale, std::abs(layer.weights[i]) / 127);
    }
    qfuse::quantize(context, view(layer.weights.data(), shape), tensor());
  }
  qfuse::TensorView tensor() { return view(codes.data(), shape, {.scales = scales}); }

  qfuse::Shape shape;
  Floats scales;
  std::vector<std::int8_t> codes;
};

/// A fused convolution and its uint8 output.
class Layer {
 public:
  Layer(const qfuse::Context& context, const FloatLayer& layer, bool is_depthwise)
      : context_(context),
        weights_(context, layer,
                 is_depthwise ? qfuse::Shape{3, 3, 1, layer.outputs}
                              : qfuse::Shape{1, 1, layer.depth, layer.outputs}),
        op_(context, weights_.tensor(),
            {.bias = view(layer.bias.data(), {layer.outputs}),
             .activation = layer.activation,
             .padding = qfuse::Padding::same(),
             .groups = is_depthwise ? layer.outputs : 1}),
        clip_(layer.activation.high) {}

  /// The first batch calibrates the layer, and its output range stays frozen from then on.
  qfuse::ConstTensorView run(const qfuse::ConstTensorView& input,
                             const qfuse::RunOptions& options = {}) {
    const qfuse::Shape shape = op_.output_shape(input.shape);
    if (!frozen_) frozen_ = calibrate(input, shape, options);
    output_.resize(shape.elements());
    const qfuse::TensorView output = view(output_.data(), shape, *frozen_);
    op_.run(input, output, options);
    return output;
  }

 private:
  /// Runs the op into int32 sums, and finds the range of real values that they stand for.
  [[nodiscard]] qfuse::Quantization calibrate(const qfuse::ConstTensorView& input,
                                              const qfuse::Shape& shape,
                                              const qfuse::RunOptions& options) const {
    std::vector<std::int32_t> sums(shape.elements());
    op_.run(input, view(sums.data(), shape), options);
    Floats mins;
    Floats maxes;
    for (const float weight_scale : weights_.scales) {
      maxes.push_back(0x1p31F * input.quantization.scale * weight_scale);
      mins.push_back(-maxes.back());
    }
    const qfuse::Range range = qfuse::tf::requantization_range_per_channel(
        context_, view(sums.data(), shape), mins, maxes, clip_);
    std::printf("froze the range [%.2f, %.2f]\n", range.min, range.max);
    return qfuse::quantization_for(range, qfuse::DataType::kUInt8);
  }

  qfuse::Context context_;
  Weights weights_;
  qfuse::Convolution op_;
  float clip_;
  std::optional<qfuse::Quantization> frozen_;
  std::vector<std::uint8_t> output_;
};

class QuantizedModel {
 public:
  QuantizedModel(const qfuse::Context& context, const FloatModel& model)
      : context_(context),
        expand_(context, model.expand, false),
        depthwise_(context, model.depthwise, true),
        project_(context, model.project, false),
        classifier_(context, Weights(context, model.classifier, {kChannels, kClasses}).tensor(),
                    {.bias = view(model.classifier.bias.data(), {kClasses})}) {}

  Results run(const Floats& images) {
    const qfuse::Shape shape{kBatch, kSize, kSize, kChannels};
    std::vector<std::uint8_t> codes(images.size());
    qfuse::TensorView input = view(codes.data(), shape);
    input.quantization = qfuse::quantize_dynamic(context_, view(images.data(), shape), input);

    const qfuse::ConstTensorView block =
        project_.run(depthwise_.run(expand_.run(input)), {.residual = input});

    std::vector<std::uint8_t> means(kBatch * kChannels);
    const qfuse::TensorView pooled = view(means.data(), {kBatch, kChannels}, block.quantization);
    qfuse::global_average_pool(context_, block, pooled);

    Results results{Floats(images.size()), Floats(kBatch * kClasses)};
    classifier_.run(pooled, view(results.logits.data(), {kBatch, kClasses}));
    qfuse::dequantize(context_, block, view(results.block.data(), shape));
    return results;
  }

 private:
  qfuse::Context context_;
  Layer expand_;
  Layer depthwise_;
  Layer project_;
  qfuse::MatMul classifier_;
};

/// Whether the root mean square of the error is within 4% of the signal's.
bool is_close(const char* name, const Floats& actual, const Floats& expected) {
  double noise = 0;
  double signal = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    noise += std::pow(actual[i] - expected[i], 2);
    signal += std::pow(expected[i], 2);
  }
  const double error = std::sqrt(noise / signal);
  std::printf("%s: %.2f%% from float\n", name, 100 * error);
  return error < 0.04;
}

}  // namespace

int main() {
  const qfuse::Context context;
  const FloatModel model;
  QuantizedModel quantized(context, model);
  quantized.run(random_normal(kPixels * kChannels, 1, 5));  // Calibrates.

  const Floats images = random_normal(kPixels * kChannels, 1, 6);
  const Results actual = quantized.run(images);
  const Results expected = run_float(model, images);
  const bool block_is_close = is_close("block", actual.block, expected.block);
  const bool logits_are_close = is_close("logits", actual.logits, expected.logits);
  return block_is_close && logits_are_close ? 0 : 1;
}
