#include <array>

#include "tests/floats/checks.h"

namespace qfuse::test {
namespace {

/// Heads that lie within a larger vector: dense, as a third of a packed QKV, or in a cache.
struct PlacedHeads {
  PlacedHeads(Trial& trial, const Shape& of_shape) : shape(of_shape) {
    const std::int64_t token = shape[2] * shape[3];
    const std::int64_t capacity = shape[1] + 3;
    const std::int64_t way = trial.random.integer(0, 2);
    strides =
        std::array<RotaryStrides, 3>{{{shape[1] * token, token, shape[3]},
                                      {3 * shape[1] * token, 3 * token, shape[3]},
                                      {capacity * token, shape[3], capacity * shape[3]}}}[way];
    if (way > 0) given = strides;
    memory = trial.filled(trial.float_type(), {offset(shape.elements() - 1) + 1}, 10, false);
  }

  [[nodiscard]] std::int64_t offset(std::int64_t index) const {
    const std::int64_t head = index / shape[3];
    return head / shape[2] / shape[1] * strides.batch + head / shape[2] % shape[1] * strides.token +
           head % shape[2] * strides.head + index % shape[3];
  }
  [[nodiscard]] TensorView view() const { return {memory.view.data, memory.view.type, shape}; }

  Shape shape;
  RotaryStrides strides;
  std::optional<RotaryStrides> given;
  GuardedTensor memory{DataType::kFloat32, {}};
};

TEST(Rotary, MatchesPlainLoopsAndLeavesWhatLiesBetweenItsHeads) {
  for_each_trial(200, [](Trial& trial) {
    Random& random = trial.random;
    const Shape shape = trial.is_large ? Shape{2, 130, 8, 64}
                                       : Shape{random.integer(1, 3), random.integer(1, 5),
                                               random.integer(1, 4), random.integer(1, 90)};
    const std::int64_t pairs = random.one_in(2) ? shape[3] / 2 : random.integer(0, shape[3] / 2);
    const Shape table{shape[1] + 7, pairs};
    const GuardedTensor cos = trial.filled(trial.float_type(), table, 1, pairs > 0);
    const GuardedTensor sin = trial.filled(trial.float_type(), table, 1, pairs > 0);
    std::vector<std::int64_t> positions(shape[1] * random.pick<std::int64_t>({0, 1, shape[0]}));
    for (std::int64_t& position : positions) position = random.integer(0, table[0] - 1);
    const PlacedHeads input(trial, shape);
    const PlacedHeads output = random.one_in(3) ? input : PlacedHeads(trial, shape);
    const RotaryOptions options{random.one_in(2), positions,
                                positions.empty() ? random.integer(0, 7) : 0, input.given,
                                output.given};

    const Doubles x = values_of(input.memory);
    Doubles expected = values_of(output.memory);
    Doubles tolerances(expected.size());
    for (std::int64_t i = 0; i < shape.elements(); ++i) {
      const std::int64_t token = i / shape[3] / shape[2];
      const std::int64_t d = i % shape[3];
      const std::int64_t from = input.offset(i);
      expected[output.offset(i)] = x[from];
      if (d >= 2 * pairs) continue;
      const std::int64_t row = positions.empty() ? options.first_position + token % shape[1]
                                                 : positions[token % positions.size()];
      const std::int64_t angle = row * pairs + (options.interleaved ? d / 2 : d % pairs);
      const std::int64_t distance = options.interleaved ? 1 : pairs;
      const bool is_first = options.interleaved ? d % 2 == 0 : d < pairs;
      const double partner = is_first ? -x[from + distance] : x[from - distance];
      expected[output.offset(i)] = x[from] * cos.at(angle) + partner * sin.at(angle);
      tolerances[output.offset(i)] = 2e-6;
    }
    rotary_embedding(trial.context, input.view(), cos.view, sin.view, output.view(), options);
    trial.expect(output.memory, expected, tolerances);
  });
}

}  // namespace
}  // namespace qfuse::test
