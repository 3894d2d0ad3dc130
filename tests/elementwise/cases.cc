#include "tests/elementwise/cases.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

std::size_t bytes_of(const GuardedTensor& tensor) {
  return tensor.size() * size_of(tensor.view.type);
}

}  // namespace

double lowest(DataType type) { return type == kU8 ? 0 : type == kS8 ? -128 : -2147483648.; }
double highest(DataType type) { return type == kU8 ? 255 : type == kS8 ? 127 : 2147483647.; }
double saturated(double code, DataType type) {
  return std::clamp(code, lowest(type), highest(type));
}

std::int64_t Layout::channel_of(std::int64_t index) const {
  if (axis < 0) return 0;
  for (int i = shape.rank() - 1; i > axis; --i) index /= shape[i];
  return index % shape[axis];
}

void for_each_layout(std::int64_t large, const std::function<void(const Layout&, Random&)>& test) {
  std::vector<Layout> layouts = {{{}},
                                 {{0, 3}, 1},
                                 {{large + 7}},
                                 {{large / 3, 3}, 1},
                                 {{3, large / 3}, 0},
                                 {{1, large / 8 + 5}, 1},
                                 {{large / 24, 3}, 0},
                                 {{large / 4999, 4999}, 1},
                                 {{70, large / 70 / 25, 25}, 1},
                                 {{2, large / 2 / 67, 67}, 1}};
  Random shapes(1);
  for (int i = 0; i < 60; ++i) {
    std::vector<std::int64_t> dims(shapes.pick({1, 2, 3, 3, 4, 10}));
    std::int64_t room = 20000;
    for (std::int64_t& dim : dims) {
      dim = shapes.integer(1, std::min(room, shapes.pick<std::int64_t>({3, 20, 70, 700})));
      room /= dim;
    }
    layouts.push_back({Shape(dims), static_cast<int>(shapes.integer(-1, std::ssize(dims) - 1))});
  }
  // Each test draws other types for the large layouts.
  const std::string_view name = testing::UnitTest::GetInstance()->current_test_info()->name();
  Random random(name.size());
  for (const Layout& layout : layouts) {
    SCOPED_TRACE("shape " + to_string(layout.shape) + ", axis " + std::to_string(layout.axis) +
                 ", QFUSE_TEST_SEED=" + std::to_string(base_seed()));
    test(layout, random);
    if (testing::Test::HasFailure()) return;
  }
}

GuardedTensor random_tensor(Random& random, DataType type, const Shape& shape, double reach) {
  const GuardedTensor tensor(
      type, shape, 0, random.one_in(4) ? GuardedTensor::Edge::kStart : GuardedTensor::Edge::kEnd);
  type == kF32 ? tensor.fill(random, -reach, reach) : tensor.fill(random);
  return tensor;
}

RandomQuantization::RandomQuantization(Random& random, GuardedTensor& tensor, int axis,
                                       double typical_scale) {
  const DataType type = tensor.view.type;
  const std::int64_t channels = axis < 0 ? 1 : tensor.view.shape[axis];
  const int vectors = axis < 0 ? 0 : random.pick({1, 2, 3, 3});
  scales.resize((vectors & 1) != 0 ? channels : 1);
  zero_points.resize((vectors & 2) != 0 ? channels : 1);
  for (float& scale : scales) scale = static_cast<float>(typical_scale * random.real(0.5, 2));
  for (std::int32_t& point : zero_points) {
    point = static_cast<std::int32_t>(random.real(lowest(type), highest(type)));
  }
  Quantization& quantization = tensor.view.quantization;
  if ((vectors & 1) != 0) quantization.scales = scales;
  if ((vectors & 1) == 0) quantization.scale = scales[0];
  if ((vectors & 2) != 0) quantization.zero_points = zero_points;
  if ((vectors & 2) == 0) quantization.zero_point = zero_points[0];
  if (axis >= 0) quantization.axis = random.one_in(2) ? axis : axis - tensor.view.shape.rank();
}

double RandomQuantization::scale(std::int64_t channel) const {
  return scales[scales.size() == 1 ? 0 : channel];
}

double RandomQuantization::zero_point(std::int64_t channel) const {
  return zero_points[zero_points.size() == 1 ? 0 : channel];
}

Allowed Allowed::code(double steps, double error, double zero_point, DataType type) {
  return {saturated(std::nearbyint(steps - error) + zero_point, type),
          saturated(std::nearbyint(steps + error) + zero_point, type)};
}

void expect_elements(const GuardedTensor& output, const Reference& reference) {
  for (std::int64_t i = 0, size = output.size(); i < size; ++i) {
    const Allowed allowed = reference(i);
    const double actual = output.at(i);
    if (!(actual >= allowed.low && actual <= allowed.high)) {
      FAIL() << to_string(output.view.type) << " element " << i << " is " << actual << ", expected "
             << allowed.low << " to " << allowed.high;
    }
  }
}

void everywhere(const std::function<void(const Context&)>& test) {
  static const std::vector<Context> contexts =
      contexts_on_1_2_and_5_threads({.route = Route::kHighway});
  for_each_highway_target([&] {
    for (const Context& context : contexts) {
      SCOPED_TRACE(std::to_string(context.threads()) + " threads");
      test(context);
    }
  });
}

void expect_everywhere(const GuardedTensor& output, const Reference& reference,
                       const std::function<void(const Context&)>& call) {
  const std::string_view written(static_cast<const char*>(output.view.data), bytes_of(output));
  std::string first;
  everywhere([&](const Context& context) {
    std::memset(output.view.data, GuardedTensor::kFill, written.size());
    call(context);
    if (first.empty()) {
      expect_elements(output, reference);
      first = written;
    }
    EXPECT_TRUE(written == first) << "the result differs from the first";
  });
}

void expect_everywhere(const GuardedTensor& input, const GuardedTensor& output,
                       const Reference& reference,
                       const std::function<void(const Context&, const ConstTensorView&)>& call) {
  int calls = 0;
  expect_everywhere(output, reference, [&](const Context& context) {
    TensorView source = input.view;
    if (++calls % 2 == 0 && bytes_of(input) == bytes_of(output)) {
      source.data = std::memcpy(output.view.data, input.view.data, bytes_of(input));
    }
    call(context, source);
  });
}

}  // namespace qfuse::test
