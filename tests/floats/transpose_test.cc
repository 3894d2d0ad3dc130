#include <algorithm>
#include <numeric>

#include "tests/floats/checks.h"

namespace qfuse::test {
namespace {

Shape shape_to_transpose(Trial& trial) {
  Random& random = trial.random;
  if (trial.is_large) return random.pick<Shape>({{701, 403}, {3, 90'001}, {2, 150, 12, 64}});
  std::vector<std::int64_t> dims(random.integer(0, 5));
  std::int64_t room = 12'000;
  for (std::int64_t& size : dims) {
    const auto most = random.pick<std::int64_t>({1, 4, 20, 200});
    size = std::min(room, random.one_in(4) ? random.pick({2, 4, 8, 16}) : random.integer(1, most));
    room /= size;
  }
  if (!dims.empty() && random.one_in(30)) dims[0] = 0;
  return Shape(dims);
}

TEST(Transpose, MatchesPlainLoops) {
  for_each_trial(600, [](Trial& trial) {
    const Shape shape = shape_to_transpose(trial);
    const int rank = shape.rank();
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int axis = rank - 1; axis > 0; --axis)
      std::swap(order[axis], order[trial.random.integer(0, axis - trial.is_large)]);
    std::vector<int> given = order;
    for (int& axis : given) axis -= trial.random.one_in(4) ? rank : 0;

    const DataType type =
        trial.random.pick({DataType::kInt8, DataType::kFloat16, DataType::kFloat32});
    const GuardedTensor input = trial.filled(type, shape, 1e4);
    GuardedTensor output = trial.blank(type, transpose_output_shape(shape, given), 1);
    output.view.quantization = input.view.quantization;
    const Doubles values = values_of(input);
    Doubles expected(values.size());
    std::vector<std::int64_t> place(rank);
    for (std::int64_t i = 0; i < input.size(); ++i) {
      std::int64_t rest = i;
      for (int axis = rank - 1; axis >= 0; rest /= shape[axis--]) place[axis] = rest % shape[axis];
      std::int64_t target = 0;
      for (const int axis : order) target = target * shape[axis] + place[axis];
      expected[target] = values[i];
    }
    for (int axis = 0; axis < rank; ++axis) ASSERT_EQ(output.view.shape[axis], shape[order[axis]]);
    transpose(trial.context, input.view, output.view, given);
    trial.expect(output, expected, Doubles(expected.size()));
  });
}

}  // namespace
}  // namespace qfuse::test
