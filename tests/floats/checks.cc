#include "tests/floats/checks.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

double stored_as(const TensorView& tensor, double value) {
  if (is_float(tensor.type)) return nearest(tensor.type, value);
  const Quantization& q = tensor.quantization;
  const double lowest = tensor.type == DataType::kInt8 ? -128 : 0;
  if (std::isnan(value)) return q.zero_point;
  return std::clamp(std::nearbyint(value / q.scale) + q.zero_point, lowest, lowest + 255);
}

}  // namespace

DataType Trial::float_type() {
  using enum DataType;
  return random.pick({kFloat32, kFloat32, kFloat16, kBFloat16});
}

DataType Trial::any_type() {
  return random.one_in(3) ? random.pick({DataType::kUInt8, DataType::kInt8}) : float_type();
}

Shape Trial::rows() {
  if (is_large) return random.pick<Shape>({{3, 40'001}, {2, 77, 769}, {3'001, 37}});
  const std::int64_t length =
      random.one_in(8) ? random.integer(900, 2'200) : random.integer(1, 100);
  return random.pick<Shape>(
      {{length},
       {random.integer(0, 4), length},
       {random.integer(1, 3), random.integer(1, length > 100 ? 2 : 20), length}});
}

GuardedTensor Trial::blank(DataType type, const Shape& shape, double reach, bool may_have_gaps) {
  const bool has_gaps = may_have_gaps && shape.rank() > 0 && random.one_in(3);
  GuardedTensor tensor(type, shape, has_gaps ? last_size(shape) + random.integer(1, 9) : 0,
                       random.pick({GuardedTensor::Edge::kEnd, GuardedTensor::Edge::kStart}));
  if (is_float(type)) return tensor;
  tensor.view.quantization = {
      static_cast<float>(reach / random.real(100, 200)),
      static_cast<std::int32_t>(random.integer(60, 190) - (type == DataType::kInt8 ? 128 : 0))};
  return tensor;
}

GuardedTensor Trial::filled(DataType type, const Shape& shape, double reach, bool may_have_gaps) {
  GuardedTensor tensor = blank(type, shape, reach, may_have_gaps);
  is_float(type) ? tensor.fill(random, -reach, reach) : tensor.fill(random);
  return tensor;
}

std::optional<GuardedTensor> Trial::perhaps(const Shape& shape, double reach) {
  return random.one_in(2) ? std::optional(filled(any_type(), shape, reach)) : std::nullopt;
}

void Trial::expect(const GuardedTensor& output, const Doubles& expected,
                   const Doubles& tolerances) {
  ASSERT_EQ(output.size(), std::ssize(expected));
  EXPECT_TRUE(output.gaps_untouched());
  for (std::int64_t i = 0; i < output.size(); ++i) {
    // Quantizing rounds the reciprocal of the scale, and then the product.
    const double own = is_float(output.view.type) ? 0 : 2e-7 * std::abs(expected[i]);
    const double tolerance = std::isfinite(expected[i]) ? tolerances[i] + own : 0;
    const double low = stored_as(output.view, expected[i] - tolerance);
    const double high = stored_as(output.view, expected[i] + tolerance);
    const double actual = output.at(i);
    if (!std::isnan(actual)) hash.add(actual);
    if (std::isnan(low) ? std::isnan(actual) : actual >= low && actual <= high) continue;
    FAIL() << "element " << i << " of " << to_string(output.view.type) << " "
           << to_string(output.view.shape) << " is " << actual << ", expected " << low << " to "
           << high;
  }
}

void for_each_trial(int count, const std::function<void(Trial&)>& test) {
  const std::vector<Context> exact = contexts_on_1_2_and_5_threads({.reproducible = true});
  const Context usual;
  // An emulator would take minutes for each.
  const int large_cases = std::getenv("QFUSE_TEST_ONE_IN") != nullptr ? 0 : 4;
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    if (!is_selected(seed)) continue;
    SCOPED_TRACE(testing::Message() << "case " << seed << " of the seed " << base_seed());
    const auto hash_on = [&](const Context& context) {
      Trial trial{context, Random(seed), seed < large_cases};
      test(trial);
      return trial.hash.state;
    };
    std::vector<std::uint64_t> hashes;
    for_each_highway_target([&] {
      hashes.push_back(hash_on(exact[hashes.size() % exact.size()]));
      if (seed >= large_cases) hash_on(usual);
    });
    if (seed < large_cases) hashes.push_back(hash_on(exact.back()));
    EXPECT_EQ(std::ranges::count(hashes, hashes[0]), std::ssize(hashes)) << "the bits differ";
  }
}

Doubles values_of(const GuardedTensor& tensor) {
  const Quantization q = is_float(tensor.view.type) ? Quantization() : tensor.view.quantization;
  Doubles values(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i)
    values[i] = (tensor.at(i) - q.zero_point) * q.scale;
  return values;
}

Doubles values_of(const std::optional<GuardedTensor>& tensor, std::int64_t count, double absent) {
  return tensor ? values_of(*tensor) : Doubles(count, absent);
}

std::optional<TensorView> view_of(const std::optional<GuardedTensor>& tensor) {
  return tensor ? std::optional(tensor->view) : std::nullopt;
}

}  // namespace qfuse::test
