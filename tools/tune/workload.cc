#include "tools/tune/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

namespace qfuse::tune {
namespace {

constexpr float kInputScale = 0.02F;
constexpr float kOutputScale = 0.04F;

std::vector<std::byte> memory_for(const TensorSpec& spec) {
  const std::int64_t row = spec.shape[spec.shape.rank() - 1];
  return std::vector<std::byte>(spec.shape.elements() / row * std::max(row, spec.row_stride) *
                                size_of(spec.type));
}

void fill(std::span<std::byte> bytes, std::minstd_rand& random) {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
}

template <typename T>
bool all_within(std::span<const std::byte> a, std::span<const std::byte> b, double absolute,
                double relative) {
  for (std::size_t at = 0; at < a.size(); at += sizeof(T)) {
    T x{};
    T y{};
    std::memcpy(&x, &a[at], sizeof(T));
    std::memcpy(&y, &b[at], sizeof(T));
    const double value = static_cast<double>(x);
    if (!(std::abs(value - static_cast<double>(y)) <= absolute + relative * std::abs(value)))
      return false;
  }
  return true;
}

}  // namespace

Workload::Workload(const Layer& layer)
    : layer_(layer),
      input_(memory_for(layer.input)),
      weights_(layer.weights.elements()),
      output_(memory_for(layer.output)) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): repeatable runs
  fill(input_, random);
  if (layer.residual) {
    residual_ = memory_for(*layer.residual);
    if (layer.residual->type != DataType::kFloat32) fill(residual_, random);
  }

  // Bell-shaped, as trained weights are, and stretched where many pairs must be unsafe.
  const int reach = layer.safe_pairs ? 64 : 127;
  const int stretch = layer.few_unsafe_pairs ? 1 : layer.large_sums ? 8 : layer.safe_pairs ? 1 : 2;
  for (std::int8_t& weight : weights_) {
    const std::uint_fast32_t bits = random();
    const auto sum = static_cast<int>((bits & 63) + (bits >> 8 & 63) + (bits >> 16 & 63)) - 94;
    weight = static_cast<std::int8_t>(
        std::clamp((sum - static_cast<int>(bits >> 24 & 1)) * stretch, -reach, reach));
  }
  const std::int64_t columns = layer.output.shape[layer.output.shape.rank() - 1];
  if (!layer.safe_pairs && std::ssize(weights_) > columns) weights_[0] = weights_[columns] = 127;

  // Scales that put typical results near 1.
  const double depth = layer.multiply_adds() / static_cast<double>(layer.output.shape.elements());
  scales_.assign(columns, static_cast<float>(0.01 / std::sqrt(depth)));
  bias_.assign(columns, 100);
  if (layer.large_bias)
    bias_[0] = layer.output.type == DataType::kFloat32 ? (1 << 16) + 1 : (1 << 20) + 1;
  if (layer.per_channel_output) output_scales_.assign(columns, kOutputScale);
}

Workload::Call Workload::prepare(const Context& context) {
  const auto view_of = [&](const TensorSpec& spec, void* data, float scale) {
    const int zero_point = layer_.matmul.symmetric ? 0 : 3;
    return TensorView{data, spec.type, spec.shape, {scale, zero_point}, spec.row_stride};
  };
  const ConstTensorView input = view_of(layer_.input, input_.data(), kInputScale);
  TensorView output = view_of(layer_.output, output_.data(), kOutputScale);
  output.quantization.scales = output_scales_;
  RunOptions run;
  if (layer_.residual) run.residual = view_of(*layer_.residual, residual_.data(), kInputScale);
  const PlanOptions planned{layer_.residual, layer_.per_channel_output};
  const ConstTensorView weights = view(weights_.data(), layer_.weights, {.scales = scales_});
  layer_.convolution.bias = layer_.matmul.bias = view(bias_.data(), {std::ssize(bias_)});

  if (layer_.kind == Layer::Kind::kOneCallMatMul) {
    const MatMulOptions options = layer_.matmul;
    return {matmul_kernel(context, layer_.input, weights.spec(), layer_.output, options, planned),
            [=] { matmul(context, input, weights, output, options, run); }};
  }
  const Plan plan =
      layer_.kind == Layer::Kind::kMatMul
          ? MatMul(context, weights, layer_.matmul).plan(layer_.input, layer_.output, planned)
          : Convolution(context, weights, layer_.convolution)
                .plan(layer_.input, layer_.output, planned);
  return {plan.kernel(), [=] { plan.run(input, output, run); }};
}

std::vector<std::byte> Workload::result_of(const std::function<void()>& run) {
  std::ranges::fill(output_, std::byte{0x55});
  run();
  return output_;
}

bool Workload::agree(std::span<const std::byte> a, std::span<const std::byte> b) const {
  switch (layer_.output.type) {
    case DataType::kUInt8:
      return all_within<std::uint8_t>(a, b, 1, 0);
    case DataType::kInt8:
      return all_within<std::int8_t>(a, b, 1, 0);
    case DataType::kInt32:
      return all_within<std::int32_t>(a, b, 0, 0);
    case DataType::kFloat32:
      break;
  }
  return all_within<float>(a, b, 1e-4, 1e-5);
}

}  // namespace qfuse::tune
