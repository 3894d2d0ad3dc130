// Softmax, activate, cast, and add and multiply on floats.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/floats/checks.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

// Puts a few values that are not finite into a tensor of floats.
void sprinkle(Trial& trial, const GuardedTensor& tensor, std::initializer_list<double> values) {
  if (!is_float(tensor.view.type) || tensor.size() == 0) return;
  for (std::int64_t left = trial.random.integer(-3, 3); left > 0; --left)
    tensor.set(trial.random.integer(0, tensor.size() - 1), trial.random.pick(values));
}

TEST(Softmax, MatchesPlainLoops) {
  for_each_trial(150, [](Trial& trial) {
    const Shape shape = trial.rows();
    const double reach = trial.random.pick({1., 10., 200., 6e4});
    const GuardedTensor input = trial.filled(trial.any_type(), shape, reach);
    sprinkle(trial, input, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, HUGE_VAL, NAN});
    Doubles expected = values_of(input);
    Doubles tolerances;
    for (std::int64_t first = 0; first < input.size(); first += last_size(shape)) {
      const auto row = std::span(expected).subspan(first, last_size(shape));
      // An 8-bit value is first rounded to float32.
      for (double& x : row) x = static_cast<float>(x);
      const double largest = *std::ranges::max_element(row);
      double sum = 0;
      for (double& x : row) sum += x = std::exp(x - largest);
      for (double& x : row) tolerances.push_back((x /= sum) * 6e-6 + 2e-35);
    }
    const GuardedTensor output =
        trial.random.one_in(4) ? input : trial.blank(trial.any_type(), shape, 0.5);
    softmax(trial.context, input.view, output.view);
    trial.expect(output, expected, tolerances);
  });
}

double plain_activation(const ActivateOptions& options, double x) {
  using enum Activation::Kind;
  const Activation& f = options.activation;
  if (std::isnan(x)) return x;
  if (f.kind == kClip)
    return std::clamp<double>(x < 0 ? x * options.negative_slope : x, f.low, f.high);
  if (f.kind == kSigmoid) return 1 / (1 + std::exp(-x));
  if (f.kind == kTanh) return std::tanh(x);
  if (std::isinf(x)) return std::max(x, 0.);
  if (f.kind == kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (f.kind == kHardSwish) return x * std::clamp(x + 3, 0., 6.) / 6;
  if (f.kind == kSilu) return x / (1 + std::exp(-x));
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

TEST(Activate, MatchesPlainLoops) {
  for_each_trial(200, [](Trial& trial) {
    const Shape shape = trial.rows();
    const std::int64_t length = last_size(shape);
    const double reach = trial.random.pick({3., 15., 200.});
    const GuardedTensor input = trial.filled(trial.any_type(), shape, reach);
    sprinkle(trial, input, {-HUGE_VAL, HUGE_VAL, NAN});
    const std::optional<GuardedTensor> bias = trial.perhaps({length}, 2);
    const std::optional<GuardedTensor> gate = trial.perhaps(shape, 2);
    ActivateOptions options{
        .activation = trial.random.pick(
            {Activation::none(), Activation::relu(), Activation::clip(-1, 2), Activation::gelu(),
             Activation::gelu_tanh(), Activation::silu(), Activation::hard_swish(),
             Activation::sigmoid(), Activation::tanh()}),
        .bias = view_of(bias),
        .gate = view_of(gate)};
    if (options.activation.kind == Activation::Kind::kClip)
      options.negative_slope = trial.random.pick({1.F, 0.1F, -1.F});
    Doubles expected = values_of(input);
    Doubles tolerances;
    const Doubles biases = values_of(bias, length, 0);
    const Doubles gates = values_of(gate, input.size(), 1);
    for (std::int64_t i = 0; i < input.size(); ++i) {
      tolerances.push_back(1e-6 * (2 + std::min(std::abs(expected[i]), 2 * reach)));
      expected[i] = plain_activation(options, expected[i] + biases[i % length]) * gates[i];
    }
    const GuardedTensor output =
        trial.random.one_in(3) ? gate.value_or(input) : trial.blank(trial.any_type(), shape, reach);
    activate(trial.context, input.view, output.view, options);
    trial.expect(output, expected, tolerances);
  });
}

TEST(Cast, RoundsToTheNearestValue) {
  for_each_trial(100, [](Trial& trial) {
    const Shape shape = trial.rows();
    const GuardedTensor input =
        trial.filled(trial.float_type(), shape, trial.random.pick({1e-40, 1e-6, 1., 7e4, 3.4e38}));
    sprinkle(trial, input, {-HUGE_VAL, HUGE_VAL, NAN, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-8});
    const Doubles expected = values_of(input);
    GuardedTensor output = trial.blank(trial.float_type(), shape, 1);
    if (const DataType type = output.view.type;
        size_of(type) == size_of(input.view.type) && trial.random.one_in(2)) {
      output = input;
      output.view.type = type;
    }
    cast(trial.context, input.view, output.view);
    trial.expect(output, expected, Doubles(expected.size()));
  });
}

std::int64_t broadcast_index(const Shape& own, const Shape& shape, std::int64_t index) {
  std::int64_t source = 0;
  std::int64_t step = 1;
  for (int back = 1; back <= own.rank(); ++back) {
    source += index % shape[shape.rank() - back] % own[own.rank() - back] * step;
    index /= shape[shape.rank() - back];
    step *= own[own.rank() - back];
  }
  return source;
}

TEST(FloatPairs, BroadcastAsNumPyDoes) {
  for_each_trial(200, [](Trial& trial) {
    Random& random = trial.random;
    const Shape whole{random.integer(1, 3), trial.is_large ? 501 : random.integer(1, 90),
                      random.integer(1, 9), trial.is_large ? 67 : random.integer(1, 20)};
    const auto operand = [&] {
      std::vector<std::int64_t> dims(whole.begin() + (random.one_in(3) ? random.integer(1, 4) : 0),
                                     whole.end());
      for (std::int64_t& size : dims) size = random.one_in(4) ? 1 : size;
      return trial.filled(DataType::kFloat32, Shape(dims), 100, false);
    };
    const GuardedTensor a = operand();
    const GuardedTensor b = operand();
    sprinkle(trial, a, {-HUGE_VAL, HUGE_VAL, NAN});
    const Shape shape = add_output_shape(a.view.shape, b.view.shape);
    const bool adds = random.one_in(2);
    const Activation clip = adds && random.one_in(2) ? Activation::clip(-20, 70) : Activation();
    Doubles expected;
    for (std::int64_t i = 0; i < shape.elements(); ++i) {
      const double x = a.at(broadcast_index(a.view.shape, shape, i));
      const double y = b.at(broadcast_index(b.view.shape, shape, i));
      expected.push_back(plain_activation({clip}, adds ? x + y : x * y));
    }
    const GuardedTensor output = shape == a.view.shape && random.one_in(2)
                                     ? a
                                     : trial.blank(DataType::kFloat32, shape, 1, false);
    adds ? add(trial.context, a.view, b.view, output.view, {clip})
         : multiply(trial.context, a.view, b.view, output.view);
    trial.expect(output, expected, Doubles(expected.size()));
  });
}

TEST(FloatSteps, GiveTheSameBitsOnEveryMachineIfReproducible) {
  const Context context({.reproducible = true});
  for_each_highway_target([&] {
    Random random(1, Seeding::kFixed);
    Hash hash;
    for (const std::int64_t length : {10, 1'234}) {
      const GuardedTensor x(DataType::kFloat32, {1, 3, 2, length});
      const GuardedTensor y(DataType::kFloat32, x.view.shape);
      const GuardedTensor table(DataType::kFloat32, {3, length / 2});
      x.fill(random, -9, 9);
      table.fill(random, -1, 1);
      for (const auto norm : {layer_norm, rms_norm}) {
        norm(context, x.view, y.view, {});
        hash.add(y);
      }
      for (const Activation f : {Activation::gelu(), Activation::silu(), Activation::hard_swish(),
                                 Activation::sigmoid(), Activation::tanh()}) {
        activate(context, x.view, y.view, {f});
        hash.add(y);
      }
      softmax(context, x.view, y.view);
      hash.add(y);
      rotary_embedding(context, x.view, table.view, table.view, y.view);
      hash.add(y);
      resize(context, x.view, y.view,
             {.interpolation = Interpolation::kBilinear, .height_scale = 1.7F});
      hash.add(y);
    }
    EXPECT_EQ(hash.state, 0x3ebb19ee3d9ff565U) << std::hex << "0x" << hash.state;
  });
}

}  // namespace
}  // namespace qfuse::test
