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

bool is_real(DataType type) { return type >= DataType::kFloat32; }

// Gives each element a random value with this exponent.
void fill_reals(std::span<std::byte> bytes, DataType type, int exponent, std::minstd_rand& random) {
  const int fraction = type == DataType::kFloat16 ? 10 : 7;
  const int bias = type == DataType::kFloat16 ? 15 : 127;
  for (std::size_t end = size_of(type); end <= bytes.size(); end += size_of(type)) {
    // These are the upper bits of a float32 too.
    const auto bits =
        static_cast<std::uint16_t>((exponent + bias) << fraction | random() % (1U << fraction));
    std::memcpy(&bytes[end - sizeof(bits)], &bits, sizeof(bits));
  }
}

// From -95 to 95, with a deviation of 32.
int bell_shaped(std::minstd_rand& random) {
  const std::uint_fast32_t bits = random();
  return static_cast<int>((bits & 63) + (bits >> 8 & 63) + (bits >> 16 & 63) - (bits >> 24 & 1)) -
         94;
}

// Some kernels are faster on small values. Real inputs have those, since outliers set their range.
void fill_input(std::span<std::byte> bytes, const Layer& layer, std::minstd_rand& random) {
  const DataType type = layer.input.type;
  if (!is_real(type)) {
    const int middle = type == DataType::kInt8 ? 0 : 128;
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(middle + bell_shaped(random) / 2);
    return;
  }
  fill_reals(bytes, type, -4, random);
  constexpr std::size_t kValuesPerOutlier = 128;
  for (std::size_t at = 0; at < bytes.size(); at += kValuesPerOutlier * size_of(type))
    fill_reals(bytes.subspan(at, size_of(type)), type, -1, random);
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

// Within one place, or both below 2^-4, where the rounding of a float32 sum may be more than that.
bool halves_agree(std::span<const std::byte> a, std::span<const std::byte> b, DataType type) {
  const int small = type == DataType::kFloat16 ? 0x2C00 : 0x3D80;
  for (std::size_t at = 0; at < a.size(); at += 2) {
    std::uint16_t x = 0;
    std::uint16_t y = 0;
    std::memcpy(&x, &a[at], sizeof(x));
    std::memcpy(&y, &b[at], sizeof(y));
    if (std::abs(x - y) > 1 && std::max(x & 0x7FFF, y & 0x7FFF) > small) return false;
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
  fill_input(input_, layer, random);
  if (layer.plan.residual) {
    residual_ = memory_for(*layer.plan.residual);
    if (!is_real(layer.plan.residual->type)) fill(residual_, random);
  }

  // Bell-shaped, as trained weights are. They are stretched where many pairs must be unsafe.
  const int reach = layer.safe_pairs ? 64 : 127;
  const int stretch = layer.few_unsafe_pairs ? 1 : layer.large_sums ? 8 : layer.safe_pairs ? 1 : 2;
  for (std::int8_t& weight : weights_) {
    weight = static_cast<std::int8_t>(std::clamp(bell_shaped(random) * stretch, -reach, reach));
  }
  const std::int64_t columns = layer.output.shape[layer.output.shape.rank() - 1];
  if (!layer.safe_pairs && std::ssize(weights_) > columns) weights_[0] = weights_[columns] = 127;

  // Scales that put typical results near 1.
  const double depth = layer.multiply_adds() / static_cast<double>(layer.output.shape.elements());
  scales_.assign(columns, static_cast<float>(0.01 / std::sqrt(depth)));
  bias_.assign(columns, 100);
  if (layer.large_bias)
    bias_[0] = layer.output.type == DataType::kFloat32 ? (1 << 16) + 1 : (1 << 20) + 1;
  if (layer.plan.per_channel_output) output_scales_.assign(columns, kOutputScale);
  if (layer_.blocks) make_blocks(*layer_.blocks, random);
}

void Workload::make_blocks(BlockWeights& blocks, std::minstd_rand& random) {
  weights_.resize(data_bytes(blocks));
  blocks.data = {reinterpret_cast<const std::uint8_t*>(weights_.data()), weights_.size()};
  if (blocks.format != BlockWeights::Format::kMatMulNBits) {
    // Wherever the type keeps its scales, these bytes make them small and normal.
    for (std::int8_t& byte : weights_) byte = static_cast<std::int8_t>(0x20 + random() % 8);
    return;
  }
  const std::int64_t count = (blocks.depth + blocks.block_size - 1) / blocks.block_size;
  const auto make = [&](ConstTensorView& tensor, std::vector<std::byte>& memory, int exponent) {
    tensor.shape = {blocks.columns,
                    tensor.type == DataType::kUInt8 ? (count * blocks.bits + 7) / 8 : count};
    memory = memory_for(tensor.spec());
    is_real(tensor.type) ? fill_reals(memory, tensor.type, exponent, random) : fill(memory, random);
    tensor.data = memory.data();
  };
  make(blocks.scales, block_scales_, -blocks.bits - 6);
  if (blocks.zero_points) make(*blocks.zero_points, block_zero_points_, blocks.bits - 2);
}

MatMul Workload::make_matmul(const Context& context, const ConstTensorView& weights) const {
  const MatMulOptions& options = layer_.matmul;
  if (const std::optional<BlockWeights>& blocks = layer_.blocks) {
    return layer_.gated ? MatMul::gated(context, *blocks, *blocks, options)
                        : MatMul(context, *blocks, options);
  }
  return layer_.gated ? MatMul::gated(context, weights, weights, options)
                      : MatMul(context, weights, options);
}

Plan Workload::plan_matmul(const MatMul& op, const PlanOptions& options) const {
  // oneDNN gets a primitive of its own only for a layer's first few sizes. Where rows vary, most
  // calls come later and run in pieces, so others take those places here.
  for (std::int64_t rows = 65; rows <= 68 && layer_.matmul.varying_rows; ++rows) {
    TensorSpec input = layer_.input;
    TensorSpec output = layer_.output;
    PlanOptions other = options;
    if (layer_.matmul.transpose_input) input.row_stride = 0;
    input.shape[layer_.matmul.transpose_input ? 2 : 1] = output.shape[1] = rows;
    if (other.residual) other.residual->shape = output.shape;
    (void)op.plan(input, output, other);
  }
  return op.plan(layer_.input, layer_.output, options);
}

Workload::Call Workload::prepare(const Context& context) {
  const auto view_of = [&](const TensorSpec& spec, void* data, float scale) {
    const int zero_point = layer_.matmul.symmetric || layer_.convolution.symmetric ? 0 : 3;
    return TensorView{data, spec.type, spec.shape, {scale, zero_point}, spec.row_stride};
  };
  const ConstTensorView input = view_of(layer_.input, input_.data(), kInputScale);
  TensorView output = view_of(layer_.output, output_.data(), kOutputScale);
  output.quantization.scales = output_scales_;
  RunOptions run;
  if (layer_.plan.residual)
    run.residual = view_of(*layer_.plan.residual, residual_.data(), kInputScale);
  const PlanOptions& planned = layer_.plan;
  const ConstTensorView weights =
      view(weights_.data(), layer_.weights,
           {.zero_point = layer_.weight_zero_points ? 100 : 0, .scales = scales_});
  if (!is_real(input.type) && !layer_.blocks && !layer_.gated &&
      layer_.matmul.input_granularity < Granularity::kPerBlock) {
    layer_.convolution.bias = layer_.matmul.bias = view(bias_.data(), {std::ssize(bias_)});
  }

  if (layer_.kind == Layer::Kind::kOneCallMatMul) {
    const MatMulOptions options = layer_.matmul;
    return {matmul_kernel(context, layer_.input, weights.spec(), layer_.output, options, planned),
            [=] { matmul(context, input, weights, output, options, run); }};
  }
  const Plan plan = layer_.kind == Layer::Kind::kMatMul
                        ? plan_matmul(make_matmul(context, weights), planned)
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
    case DataType::kBFloat16:
    case DataType::kFloat16:
      return halves_agree(a, b, layer_.output.type);
    case DataType::kFloat32:
      break;
  }
  return all_within<float>(a, b, 1e-4, 1e-5);
}

}  // namespace qfuse::tune
