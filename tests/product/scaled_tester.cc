#include "tests/product/scaled_tester.h"

#include <algorithm>
#include <cmath>

namespace qfuse::test {
namespace {

using enum DataType;
using enum Sharing;
using Format = BlockWeights::Format;
using std::int64_t;

DataType any_float(Random& random) {
  return random.pick({kFloat32, kFloat32, kBFloat16, kFloat16});
}

ScaledCase random_sizes_and_fusions(Random& random) {
  ScaledCase c;
  const bool large = random.one_in(6);
  c.depth = random.one_in(8) ? random.integer(700, 1700)
                             : random.pick<int64_t>({64, random.integer(1, 200)});
  c.rows = random.integer(1, large && c.depth < 500 ? 150 : random.pick({1, 9, 30}));
  c.columns = random.pick<int64_t>({32, random.integer(1, large ? 150 : 50)});
  if (!large) c.batch = random.pick<std::vector<int64_t>>({{}, {}, {2}, {2, 3}});
  c.gated = random.one_in(4);
  c.symmetric = random.one_in(5);
  c.declares_granularity = !random.one_in(3);
  if (random.one_in(3)) c.bias.reset();
  if (random.one_in(3))
    c.residual = random.pick({kUInt8, kInt8, any_float(random), any_float(random)});
  if (random.one_in(2)) {
    c.activation =
        random.pick({Activation::relu(), Activation::clip(-1.25F, 0.75F), Activation::gelu(),
                     Activation::hard_swish(), Activation::silu(), Activation::gelu_tanh(),
                     Activation::sigmoid(), Activation::tanh()});
  }
  c.output_type = random.pick({kUInt8, kInt8, kFloat32, kFloat32, kFloat32, kBFloat16, kFloat16});
  c.per_channel_output = random.one_in(4);
  if (random.one_in(4)) c.gap = random.integer(1, 20);
  c.input = {.type = random.pick({kUInt8, kInt8, any_float(random), any_float(random)}),
             .has_zero_points = random.one_in(2),
             .has_odd_rows = random.one_in(4)};
  c.input.sharing = is_float(c.input.type)
                        ? random.pick({kTensor, kLineInBatch, kLineInBatch})
                        : random.pick({kTensor, kMatrix, kLastBatchAxis, kLine, kLineInBatch});
  c.weights = {.type = random.pick({kInt8, kUInt8}),
               .sharing = random.pick({kTensor, kLine, kLine}),
               .transposed = random.one_in(2)};
  if (random.one_in(3)) c.weights.zero_point_type = kUInt8;
  return c;
}

// These need 8-bit input, and weights per channel without a gate.
void choose_integer_features(Random& random, ScaledCase& c) {
  if (is_float(c.input.type)) return;
  c.input.transposed = random.one_in(4);
  if (c.gated) return;
  if (random.one_in(3)) c.bias = kInt32;
  if (!random.one_in(4)) return;
  c.output_type = kInt32;
  c.activation = random.pick({Activation::none(), Activation::relu()});
  c.residual.reset();
  if (c.bias) c.bias = kInt32;
}

}  // namespace

ScaledCase random_per_row(Random& random) {
  ScaledCase c = random_sizes_and_fusions(random);
  choose_integer_features(random, c);
  return c;
}

ScaledCase random_blocks(Random& random) {
  ScaledCase c = random_sizes_and_fusions(random);
  const bool per_channel = random.one_in(6);
  if (per_channel || !random.one_in(3)) c.input.sharing = kBlock;
  if (per_channel) return c;
  c.weights = {.format = random.pick({Format::kMatMulNBits, Format::kMatMulNBits,
                                      Format::kMatMulNBits, Format::kQ4_0, Format::kQ8_0}),
               .bits = random.pick({4, 4, 8}),
               .block_size = random.pick({16, 32, 32, 64, 128, 256}),
               .scale_type = any_float(random)};
  if (random.one_in(2)) c.weights.zero_point_type = random.one_in(3) ? any_float(random) : kUInt8;
  return c;
}

ScaledCase random_gguf(Random& random) {
  ScaledCase c = random_sizes_and_fusions(random);
  if (!random.one_in(3)) c.input.sharing = kBlock;
  if (random.one_in(3)) c.depth = 256 * random.integer(1, 3);
  if (random.one_in(4)) c.batch.clear(), c.rows = 1, c.columns = random.integer(30, 150);
  c.weights = {.format = kGgufLayouts.at(random.integer(0, kGgufLayouts.size() - 1)).format};
  return c;
}

ScaledCase random_unquantized(Random& random) {
  ScaledCase c = random.one_in(3) ? random_gguf(random) : random_blocks(random);
  c.input = {.type = any_float(random), .is_unquantized = true};
  return c;
}

ScaledCase random_per_matrix(Random& random) {
  ScaledCase c = random_sizes_and_fusions(random);
  c.one_call = true;
  c.gated = false;
  c.weights.sharing = random.pick({kTensor, kMatrix, kMatrix, kLastBatchAxis, kLine, kLineInBatch});
  choose_integer_features(random, c);
  return c;
}

ScaledTester::ScaledTester(const ScaledCase& of_case, std::uint64_t seed, Seeding seeding)
    : spec(of_case),
      random(seed, seeding),
      input(random, spec.input, spec.batch, spec.rows, spec.depth, spec.gap, spec.symmetric,
            spec.one_call),
      weights(random, spec.weights, spec.one_call ? spec.batch : std::vector<int64_t>(), spec.depth,
              spec.columns),
      seed_(seed) {
  if (spec.gated)
    gate.emplace(random, spec.weights, std::vector<int64_t>(), spec.depth, spec.columns);
  const auto make_bias = [&](DataType type) {
    const GuardedTensor bias(type, {spec.columns});
    type == kInt32 ? bias.fill(random, -20000, 20000) : bias.fill(random, -1, 1);
    return bias;
  };
  if (spec.bias) bias_ = make_bias(*spec.bias);
  if (spec.gated && random.one_in(2)) gate_bias_ = make_bias(kFloat32);
  if (spec.residual) {
    residual_.emplace(*spec.residual, output_shape(),
                      spec.gap == 0 ? 0 : spec.columns + spec.gap + 1);
    is_float(*spec.residual) ? residual_->fill(random, -2, 2) : residual_->fill(random);
    if (!is_float(*spec.residual)) residual_->view.quantization = {0.01F, 77};
  }
  for (int64_t i = 0; i < (spec.per_channel_output ? spec.columns : 1); ++i)
    output_scales_.push_back(static_cast<float>(random.real(0.02, 0.06)));
  for (int64_t i = 0; i < output_shape().elements(); ++i)
    allowed_.push_back(allowed_at(i / spec.columns, i % spec.columns));
}

Shape ScaledTester::output_shape() const {
  std::vector<int64_t> shape = spec.batch;
  shape.insert(shape.end(), {spec.rows, spec.columns});
  return Shape(shape);
}

MatMulOptions ScaledTester::options() const {
  MatMulOptions options{.activation = spec.activation,
                        .transpose_input = spec.input.transposed,
                        .transpose_weights = spec.weights.transposed,
                        .symmetric = spec.symmetric};
  if (bias_) options.bias = bias_->view;
  if (gate_bias_) options.gate_bias = gate_bias_->view;
  const Granularity usual = spec.weights.format ? Granularity::kPerBlock : Granularity::kPerRow;
  const bool must = is_float(spec.input.type)
                        ? input.granularity != usual
                        : input.granularity == Granularity::kPerBlock && !spec.weights.format;
  if (must || spec.declares_granularity) options.input_granularity = input.granularity;
  return options;
}

MatMul ScaledTester::make_op(const Context& context) const {
  if (weights.lines && gate && gate->lines)
    return MatMul::gated(context, gate->lines->tensor.view, weights.lines->tensor.view, options());
  if (weights.lines) return {context, weights.lines->tensor.view, options()};
  return gate ? MatMul::gated(context, gate->blocks, weights.blocks, options())
              : MatMul(context, weights.blocks, options());
}

GuardedTensor ScaledTester::make_output() const {
  GuardedTensor output(spec.output_type, output_shape(),
                       spec.gap == 0 ? 0 : spec.columns + spec.gap);
  output.view.quantization = {output_scales_[0], spec.symmetric ? 0 : 9};
  if (spec.per_channel_output) output.view.quantization.scales = output_scales_;
  return output;
}

GuardedTensor ScaledTester::run(const Context& context) const {
  GuardedTensor output = make_output();
  RunOptions more;
  PlanOptions planned{.per_channel_output = spec.per_channel_output};
  if (residual_) {
    more.residual = residual_->view;
    planned.residual = residual_->view.spec();
  }
  std::optional<GuardedTensor> workspace;
  const auto lend = [&](std::size_t bytes) {
    more.workspace = {static_cast<std::byte*>(
                          workspace.emplace(kUInt8, Shape{static_cast<int64_t>(bytes)}).view.data),
                      bytes};
  };
  if (spec.one_call && weights.lines) {
    const TensorView& matrices = weights.lines->tensor.view;
    lend(matmul_workspace_bytes(context, input.view().spec(), matrices.spec(), output.view.spec(),
                                options(), planned));
    matmul(context, input.view(), matrices, output.view, options(), more);
  } else if (spec.declares_granularity) {
    const Plan plan = make_op(context).plan(input.view().spec(), output.view.spec(), planned);
    lend(plan.workspace_bytes());
    plan.run(input.view(), output.view, more);
  } else {
    make_op(context).run(input.view(), output.view, more);
  }
  return output;
}

ScaledTester::Estimate ScaledTester::product(const ScaledWeights& of,
                                             const std::optional<GuardedTensor>& bias, int64_t row,
                                             int64_t column) const {
  const Scaled* x = &input.values[row * spec.depth];
  const Scaled* w =
      &of.values[((spec.one_call ? row / spec.rows * spec.columns : 0) + column) * spec.depth];
  const bool in_blocks = spec.weights.format || input.granularity == Granularity::kPerBlock;
  const bool has_real_zero_points = is_float(spec.weights.zero_point_type.value_or(kUInt8));
  const int64_t run = spec.input.is_unquantized ? 1 : in_blocks ? 16 : spec.depth;
  const double unit = spec.output_type == kInt32 ? x->scale * w->scale : 1;
  Estimate all;
  for (int64_t first = 0; first < spec.depth; first += run) {
    double sum = !in_blocks && bias && bias->view.type == kInt32 ? bias->at(column) : 0;
    // Half of a block may round only where its zero point is not whole, or the bias is large.
    double rounded = std::abs(sum);
    double inputs = 0;
    for (int64_t k = first; k < std::min(first + run, spec.depth); ++k) {
      inputs += x[k].steps;
      sum += x[k].steps * w[k].steps;
      if (has_real_zero_points) rounded += std::abs(x[k].steps) * (1 << spec.weights.bits);
    }
    const double scale = x[first].scale * w[first].scale / unit;
    const double offset = inputs * x[first].scale * w[first].offset;
    all.value += sum * scale + offset;
    all.terms += (std::abs(sum) + rounded) * std::abs(scale) + std::abs(offset);
  }
  if (bias && bias->view.type == kFloat32)
    all = {all.value + bias->at(column), all.terms + std::abs(bias->at(column))};
  return all;
}

Interval ScaledTester::allowed_at(int64_t row, int64_t column) const {
  Estimate real = product(weights, bias_, row, column);
  const auto add_residual = [&] {
    if (!residual_) return;
    const Quantization& q = residual_->view.quantization;
    const double code = residual_->at(row * spec.columns + column);
    real = {real.value + (code - q.zero_point) * q.scale,
            real.terms + (std::abs(code) + q.zero_point) * q.scale};
  };
  // No activation is more than 1.5 times as steep, and the smooth ones are approximated.
  const auto activated = [&](Estimate x) {
    return Estimate{activate(spec.activation, x.value), 3 * x.terms};
  };
  if (gate) {
    const Estimate factor = activated(product(*gate, gate_bias_, row, column));
    real = {real.value * factor.value,
            real.terms * std::abs(factor.value) + factor.terms * std::abs(real.value)};
    add_residual();
  } else {
    add_residual();
    real = spec.activation == Activation::none() ? real : activated(real);
  }
  if (spec.output_type == kInt32) return {real.value, real.value};
  const double error = std::ldexp(real.terms, -21);
  if (is_float(spec.output_type))
    return {nearest(spec.output_type, real.value - error),
            nearest(spec.output_type, real.value + error)};
  const double scale = output_scales_[spec.per_channel_output ? column : 0];
  const double zero_point = spec.symmetric ? 0 : 9;
  if (std::isnan(real.value)) return {zero_point, zero_point};
  const auto code = [&](double side) {
    return to_code((real.value + side * error) / scale + zero_point + side * 1e-5,
                   spec.output_type);
  };
  return {code(-1), code(1)};
}

testing::AssertionResult ScaledTester::is_right(const GuardedTensor& output) const {
  for (int64_t i = 0; i < output.size(); ++i) {
    const double value = output.at(i);
    const auto [low, high] = allowed_[i];
    if (std::isnan(low) ? std::isnan(value) : value >= low && value <= high) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << value << ", expected " << low << " to " << high;
  }
  return output.gaps_untouched() ? testing::AssertionSuccess()
                                 : testing::AssertionFailure() << "wrote between the rows";
}

testing::AssertionResult ScaledTester::check(const Context& context) const {
  testing::AssertionResult result = testing::AssertionFailure();
  try {
    result = is_right(run(context));
  } catch (const Error& error) {
    result << error.what();
  }
  if (result) return result;
  result << "\n  seed " << seed_ << " (QFUSE_TEST_SEED=" << base_seed() << ")";
  if (context.cache_stats().entries == 0) return result;
  const CacheEntryInfo last = context.cache_entries().front();
  return result << "\n  " << last.key << "\n  " << last.implementation;
}

}  // namespace qfuse::test
