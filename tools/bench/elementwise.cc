#include "tools/bench/elementwise.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "qfuse/add.h"
#include "qfuse/clip.h"
#include "qfuse/concat.h"
#include "qfuse/pooling.h"
#include "qfuse/quantize.h"
#include "qfuse/tf/relu.h"
#include "qfuse/tf/requantize.h"
#include "tools/bench/team.h"

namespace qfuse::bench {
namespace {

using enum DataType;

constexpr Quantization kInput{.scale = 0.02F, .zero_point = 121};
constexpr Quantization kOther{.scale = 0.013F, .zero_point = 140};
constexpr Quantization kOutput{.scale = 0.031F, .zero_point = 131};
// Beyond 2^24, where a detour through float32 shows.
constexpr double kLargestSum = 2e9;
constexpr float kReluMax = 6;
constexpr Range kReluRange{-5, 11};

struct Operation {
  CaseData data{};
  Tensor output{};
  std::function<void(const Context&)> run{};
};

Tensor random_input(DataType type, const Shape& shape) {
  if (type == kUInt8) return Tensor::random(type, shape, 0, 255, 1, kInput);
  const double limit = type == kInt32 ? kLargestSum : 4;
  return Tensor::random(type, shape, -limit, limit, 1);
}

Operation range(const Shape& shape) {
  const Tensor input = random_input(kInt32, shape);
  const Tensor lows = Tensor::random(kFloat32, {shape[3]}, -20, -1, 2);
  const Tensor highs = Tensor::random(kFloat32, {shape[3]}, 1, 20, 3);
  const Tensor output(kFloat32, {2});
  return {{.tensors = {{"input", input}, {"lows", lows}, {"highs", highs}}},
          output,
          [=, low = tf::Floats(lows), high = tf::Floats(highs)](const Context& context) {
            const Range found = tf::requantization_range_per_channel(
                context, input, low, high, std::numeric_limits<float>::infinity());
            output.values<float>()[0] = found.min;
            output.values<float>()[1] = found.max;
          }};
}

Operation clip(const Shape& shape, std::optional<int> axis) {
  const Tensor input = random_input(kInt32, shape);
  const Shape bounds = axis ? Shape{shape[*axis]} : Shape{};
  const Tensor lows = Tensor::random(kInt32, bounds, -kLargestSum, 0, 2);
  const Tensor highs = Tensor::random(kInt32, bounds, 0, kLargestSum, 3);
  const auto mins = lows.values<const std::int32_t>();
  const auto maxes = highs.values<const std::int32_t>();
  const ClipOptions options = axis ? ClipOptions{.mins = mins, .maxes = maxes, .axis = *axis}
                                   : ClipOptions{.min = mins[0], .max = maxes[0]};
  const Tensor output(kInt32, shape);
  return {{{{"input", input}, {"lows", lows}, {"highs", highs}}, {{"axis", axis.value_or(-1)}}},
          output,
          [=](const Context& context) { qfuse::clip(context, input, output, options); }};
}

Operation relu_x(const Shape& shape, DataType type) {
  const Tensor input = random_input(type, shape);
  const Tensor output(type, shape);
  return {{{{"input", input}},
           {{"max_value", kReluMax}, {"low", kReluRange.min}, {"high", kReluRange.max}}},
          output,
          [=](const Context& context) {
            tf::quantized_relu_x(context, input, kReluMax, kReluRange.min, kReluRange.max, output);
          }};
}

using Unary = std::function<void(const Context&, const ConstTensorView&, const TensorView&)>;

Operation unary(const Tensor& input, const Tensor& output, const Unary& op) {
  return {{.tensors = {{"input", input}}}, output, [=](const Context& context) {
            op(context, input, output);
          }};
}

/// From accumulators with a scale per channel, as after a convolution.
Operation requantize(const Shape& shape) {
  const Tensor scales = Tensor::random(kFloat32, {shape[3]}, 1e-9, 2e-9, 2);
  Tensor input = random_input(kInt32, shape);
  input.quantization.scales = scales.values<const float>();
  Operation operation = unary(input, Tensor(kUInt8, shape, kOutput), qfuse::requantize);
  operation.data.tensors["scales"] = scales;
  return operation;
}

Operation sum(const Case& c, const Shape& shape) {
  Shape other_shape = shape;
  if (c.broadcast) other_shape[3] = 1;
  const Tensor input = random_input(kUInt8, shape);
  const Tensor other = Tensor::random(kUInt8, other_shape, 0, 255, 2, kOther);
  const Tensor output(kUInt8, shape, kOutput);
  return {{.tensors = {{"input", input}, {"other", other}}}, output, [=](const Context& context) {
            add(context, input, other, output);
          }};
}

/// The pieces come in turn from "input" and "other", whose first axis counts them.
Operation join(const Case& c, const Shape& shape) {
  const auto stack = [&](std::int64_t count, std::uint64_t seed, const Quantization& own) {
    return Tensor::random(kUInt8, {count, shape[0], shape[1], shape[2], shape[3]}, 0, 255, seed,
                          c.copy ? kOutput : own);
  };
  const std::array stacks{stack((c.pieces + 1) / 2, 1, kInput), stack(c.pieces / 2, 2, kOther)};
  std::vector<ConstTensorView> pieces;
  for (std::int64_t i = 0; i < c.pieces; ++i) {
    const Tensor& from = stacks[i % 2];
    pieces.push_back(view(from.values<const std::uint8_t>().data() + i / 2 * shape.elements(),
                          shape, from.quantization));
  }
  const Tensor output(kUInt8, concat_output_shape(pieces, -1), kOutput);
  return {{.tensors = {{"input", stacks[0]}, {"other", stacks[1]}}},
          output,
          [=](const Context& context) { concat(context, pieces, -1, output); }};
}

Operation pool(const Case& c, const Shape& shape) {
  const auto [above, beside] = c.padding();
  const PoolOptions options{
      .window = c.kernel, .strides = c.stride, .padding = {above, above, beside, beside}};
  const auto op = c.op == "max_pool" ? max_pool : average_pool;
  Operation operation =
      unary(random_input(kUInt8, shape), Tensor(kUInt8, pool_output_shape(shape, options), kInput),
            [=](const Context& context, const ConstTensorView& input, const TensorView& output) {
              op(context, input, output, options);
            });
  operation.data.add_window(c);
  return operation;
}

Operation make_operation(const Case& c) {
  const Shape shape(c.dims);
  if (c.op == "range") return range(shape);
  if (c.op == "clip") return clip(shape, c.axis);
  if (c.op == "relux") return relu_x(shape, c.bytes ? kUInt8 : kInt32);
  if (c.op == "requantize") return requantize(shape);
  if (c.op == "add") return sum(c, shape);
  if (c.op == "concat") return join(c, shape);
  if (c.op == "max_pool" || c.op == "average_pool") return pool(c, shape);
  if (c.op == "global_average_pool") {
    return unary(random_input(kUInt8, shape), Tensor(kUInt8, {shape[0], shape[3]}, kInput),
                 global_average_pool);
  }
  if (c.op == "dequantize") {
    return unary(random_input(kUInt8, shape), Tensor(kFloat32, shape), dequantize);
  }
  const Unary dynamic = [](const Context& context, const ConstTensorView& input,
                           const TensorView& output) {
    static_cast<void>(quantize_dynamic(context, input, output));
  };
  return unary(random_input(kFloat32, shape), Tensor(kUInt8, shape, kOutput),
               c.op == "quantize" ? Unary(quantize) : dynamic);
}

std::function<void()> copy(std::size_t bytes, int threads) {
  const Shape shape{static_cast<std::int64_t>(bytes)};
  return [bytes, from = random_input(kUInt8, shape), to = Tensor(kUInt8, shape),
          team = Team(threads)] {
    team.for_each(team.size(), [&](int part) {
      const std::size_t begin = bytes * part / team.size();
      const std::size_t end = bytes * (part + 1) / team.size();
      std::memcpy(to.values<char>().data() + begin, from.values<char>().data() + begin,
                  end - begin);
    });
  };
}

}  // namespace

CaseData elementwise_data(const Case& c) {
  const Operation operation = make_operation(c);
  CaseData data = operation.data;
  for (const auto& [name, tensor] : data.tensors) data.add_quantization(name, tensor);
  data.add_quantization("output", operation.output);
  return data;
}

Contender elementwise_contender(const Case& c, const std::string& variant, int threads) {
  const Operation operation = make_operation(c);
  const std::size_t bytes =
      std::max(operation.data.tensors.at("input").bytes(), operation.output.bytes());
  if (variant == "memcpy") {
    return {.run = copy(bytes, threads), .bytes = static_cast<double>(bytes)};
  }
  const Context context({.threads = threads});
  return {.run = [operation, context] { operation.run(context); },
          .context = context,
          .output = operation.output,
          .bytes = static_cast<double>(bytes)};
}

}  // namespace qfuse::bench
