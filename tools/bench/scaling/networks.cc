#include "tools/bench/scaling/networks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <random>

#include "qfuse/qfuse.h"

namespace qfuse::bench {
namespace {

using enum NetworkLayer::Kind;

Network resnet50() {
  Network net{"ResNet-50", {{kConvolution, 224, 3, 64, 7, 2}, {kMaxPool, 112, 64, 64, 3, 2}}};
  std::int64_t size = 56;
  std::int64_t channels = 64;
  for (const auto& [width, blocks] : {std::array{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) {
      const std::int64_t stride = block == 0 && width > 64 ? 2 : 1;
      const std::int64_t wide = std::int64_t{4} * width;
      if (block == 0) net.layers.push_back({kConvolution, size, channels, wide, 1, stride});
      net.layers.push_back({kConvolution, size, channels, width});
      net.layers.push_back({kConvolution, size, width, width, 3, stride});
      size /= stride;
      net.layers.push_back({kConvolution, size, width, channels = wide, 1, 1, true});
    }
  }
  net.layers.insert(net.layers.end(), {{kGlobalPool, 7, 2048, 2048}, {kMatMul, 1, 2048, 1000}});
  return net;
}

Network mobilenet_v2() {
  Network net{"MobileNetV2",
              {{kConvolution, 224, 3, 32, 3, 2},
               {kDepthwise, 112, 32, 32, 3},
               {kConvolution, 112, 32, 16}}};
  std::int64_t size = 112;
  std::int64_t channels = 16;
  for (const auto& [outputs, blocks, first_stride] :
       {std::array{24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
    for (int block = 0; block < blocks; ++block) {
      const std::int64_t stride = block == 0 ? first_stride : 1;
      const std::int64_t wide = 6 * channels;
      net.layers.push_back({kConvolution, size, channels, wide});
      net.layers.push_back({kDepthwise, size, wide, wide, 3, stride});
      size /= stride;
      net.layers.push_back({kConvolution, size, wide, channels = outputs, 1, 1, block > 0});
    }
  }
  net.layers.insert(
      net.layers.end(),
      {{kConvolution, 7, 320, 1280}, {kGlobalPool, 7, 1280, 1280}, {kMatMul, 1, 1280, 1000}});
  return net;
}

Network repeated(std::string name, const std::vector<NetworkLayer>& layers, int times) {
  Network net{std::move(name), {}};
  for (int i = 0; i < times; ++i) net.layers.insert(net.layers.end(), layers.begin(), layers.end());
  return net;
}

}  // namespace

double NetworkLayer::multiply_adds() const {
  if (kind == kMaxPool || kind == kGlobalPool) return 0;
  const std::int64_t pixels = kind == kMatMul ? size : output_size() * output_size();
  return static_cast<double>(pixels * outputs * window * window *
                             (kind == kDepthwise ? 1 : inputs));
}

std::vector<Network> networks() {
  const NetworkLayer square{kMatMul, 128, 768, 768};
  return {
      resnet50(),
      mobilenet_v2(),
      repeated(
          "BERT-base's linear layers",
          {square, square, square, square, {kMatMul, 128, 768, 3072}, {kMatMul, 128, 3072, 768}},
          12),
      repeated("24 matmuls of 48x256x256", {{kMatMul, 48, 256, 256}}, 24),
      repeated("24 matmuls of 96x384x384", {{kMatMul, 96, 384, 384}}, 24),
      repeated("12 separable blocks of 28x28x128",
               {{kDepthwise, 28, 128, 128, 3}, {kConvolution, 28, 128, 128}}, 12)};
}

std::vector<std::function<void()>> make_steps(const Context& context, const Network& network) {
  constexpr std::size_t kLargestTensor = 2 << 20;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): each run has the same data.
  const auto codes = std::make_shared<std::vector<std::uint8_t>>(3 * kLargestTensor + 64);
  std::ranges::generate(*codes, [&] { return static_cast<std::uint8_t>(random()); });
  std::uint8_t* const memory =
      codes->data() + -reinterpret_cast<std::uintptr_t>(codes->data()) % 64;
  // Bell-shaped, as trained weights are. Layers take theirs from different places.
  std::vector<std::int8_t> weights(std::size_t{3} << 20);
  std::ranges::generate(weights, [&] {
    return static_cast<std::int8_t>(random() % 65 + random() % 65 + random() % 65 - 96);
  });
  std::vector<std::function<void()>> steps;
  for (const NetworkLayer& layer : network.layers) {
    const auto tensor = [&](std::size_t later, std::int64_t size, std::int64_t channels) {
      const Shape shape =
          layer.kind == kMatMul ? Shape{size, channels} : Shape{1, size, size, channels};
      return view(memory + (steps.size() + later) % 3 * kLargestTensor, shape,
                  {.zero_point = layer.kind == kMatMul ? 128 : 0});
    };
    const ConstTensorView input = tensor(0, layer.size, layer.inputs);
    const TensorView output = tensor(1, layer.output_size(), layer.outputs);
    RunOptions options;
    if (layer.has_residual) options.residual = tensor(2, layer.output_size(), layer.outputs);
    const std::int64_t depth = layer.kind == kDepthwise ? 1 : layer.inputs;
    const Quantization scale{
        .scale = 1 / (32 * std::sqrt(static_cast<float>(layer.window * layer.window * depth)))};
    const Size2D strides{layer.stride, layer.stride};
    const auto add = [&](const auto& op) {
      steps.emplace_back([=, kept = codes] { op.run(input, output, options); });
    };
    const std::int8_t* own = weights.data() + steps.size();
    if (layer.kind == kMatMul) {
      add(MatMul(context, view(own, {depth, layer.outputs}, scale)));
    } else if (layer.kind == kMaxPool) {
      steps.emplace_back([=] {
        max_pool(context, input, output, {{layer.window, layer.window}, strides, Padding::same()});
      });
    } else if (layer.kind == kGlobalPool) {
      steps.emplace_back([=] { global_average_pool(context, input, output); });
    } else {
      add(Convolution(context, view(own, {layer.window, layer.window, depth, layer.outputs}, scale),
                      {.activation = Activation::relu(),
                       .strides = strides,
                       .padding = Padding::same(),
                       .groups = layer.inputs / depth,
                       .symmetric = true}));
    }
  }
  return steps;
}

}  // namespace qfuse::bench
