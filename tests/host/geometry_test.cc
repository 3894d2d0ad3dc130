// Valid calls that no real model makes. Each must be right, or be refused, in little memory.

#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

constexpr int64_t kFar = limits::kMaxWindow;
constexpr std::size_t kMemory = std::size_t{256} << 20;

struct Geometry {
  Size2D image{5, 6};
  Size2D window{3, 3};
  Size2D strides{};
  Size2D dilations{};
  Padding padding{};
};

std::vector<Geometry> extreme_geometries() {
  std::vector<Geometry> all = {
      {.image = {1, 1010}, .window = {1, 1000}},
      {.image = {1010, 1}, .window = {1000, 1}},
      {.window = {1, 1000}, .padding = Padding::same()},
      {.image = {2, 2}, .window = {101, 101}, .padding = Padding::same()},
      {.image = {1, 1}, .window = {1, 30'000}, .padding = Padding::same()},
      {.image = {1, 2}, .window = {1, 3}, .padding = {0, 0, 1500, 1500}},
      {.image = {2, 1}, .window = {3, 1}, .padding = {1500, 1500, 0, 0}},
      {.image = {1, 3000}, .window = {1, 3}, .dilations = {1, 1000}, .padding = Padding::same()}};
  for (const int64_t far : {int64_t{100}, int64_t{1900}, int64_t{70'000}, kFar}) {
    all.insert(all.end(), {{.strides = {far, far}},
                           {.window = {1, 1}, .strides = {far, far}},
                           {.window = {1, 1}, .dilations = {far, far}},
                           {.dilations = {far, far}, .padding = Padding::same()},
                           {.dilations = {1, far}, .padding = Padding::same()},
                           {.strides = {far, far}, .padding = {far, far, far, far}},
                           {.strides = {1, far}, .padding = {0, 0, far, far}},
                           {.strides = {far, 1}, .padding = {far, far, 0, 0}}});
  }
  return all;
}

// Only a context that is restricted to oneDNN may refuse, and then must blame that.
void expect_right_or_refused(const Tester& tester, Route route) {
  const Context context({.threads = 1, .route = route});
  const testing::AssertionResult result = tester.check(context);
  const bool declined = route == Route::kOneDnn &&
                        std::strstr(result.message(), "route allows only oneDNN") != nullptr;
  EXPECT_TRUE(declined || result) << result.message();
}

void test_convolutions(int64_t channels, int64_t groups) {
  in_fresh_process([&] {
    cap_memory(kMemory);
    int seed = 0;
    for (const Geometry& g : extreme_geometries()) {
      ++seed;
      const Tester tester({.input = {1, g.image.height, g.image.width, channels},
                           .weights = {g.window.height, g.window.width, channels / groups, 16},
                           .input_type = seed % 3 == 0 ? kInt8 : kUInt8,
                           .seven_bit_weights = seed % 5 != 0,
                           .strides = g.strides,
                           .dilations = g.dilations,
                           .padding = g.padding,
                           .groups = groups},
                          seed);
      SCOPED_TRACE("geometry " + std::to_string(seed));
      for (const Route route : kRoutes) expect_right_or_refused(tester, route);
    }
  });
}

TEST(ExtremeGeometry, Convolution) { test_convolutions(4, 1); }
TEST(ExtremeGeometry, GroupedConvolution) { test_convolutions(4, 2); }
TEST(ExtremeGeometry, Depthwise) { test_convolutions(16, 16); }

TEST(ExtremeGeometry, Channels) {
  in_fresh_process([] {
    cap_memory(kMemory);
    constexpr Form kMatMul = Form::kMatMul;
    for (const Case& c : std::vector<Case>{
             {.input = {1, 3, 3, 15'000}, .weights = {3, 3, 3, 10'000}, .groups = 5000},
             {.input = {1, 3, 3, 70'000}, .weights = {3, 3, 1, 70'000}, .groups = 70'000},
             {.input = {1, 3, 3, 2}, .weights = {3, 3, 1, 70'000}, .groups = 2},
             {.input = {1, 2, 2, 8192},
              .weights = {1, 2, 8192, 4},
              .seven_bit_weights = true,
              .strides = {kFar, kFar}},
             {.input = {70'000, 1, 1, 2}, .weights = {1, 1, 2, 2}},
             {.form = kMatMul, .input = {2, 150'000}, .weights = {150'000, 2}},
             {.form = kMatMul,
              .input = {2, 150'000},
              .weights = {150'000, 2},
              .output_type = kInt32},
             {.form = kMatMul, .input = {2, 1}, .weights = {1, 150'000}},
             {.form = kMatMul, .input = {150'000, 1}, .weights = {1, 1}},
             {.form = Form::kOneCallMatMul, .input = {3000, 1, 2}, .weights = {3000, 2, 1}}}) {
      const Tester tester(c, 1);
      for (const Route route : kRoutes) expect_right_or_refused(tester, route);
    }
  });
}

// Each channel is constant, so that is its maximum and its mean in any window.
void expect_pooling_keeps_channels(const Geometry& g, Route route) {
  constexpr int64_t kChannels = 32;
  const PoolOptions options{g.window, g.strides, g.padding};
  const GuardedTensor input(kUInt8, {1, g.image.height, g.image.width, kChannels});
  for (int64_t i = 0; i < input.size(); ++i) input.set(i, static_cast<double>(i % kChannels * 8));
  const Context context({.threads = 1, .route = route});
  for (const auto pool : {max_pool, average_pool}) {
    const GuardedTensor output(kUInt8, pool_output_shape(input.view.shape, options));
    pool(context, input.view, output.view, options);
    for (int64_t i = 0; i < output.size(); ++i) ASSERT_EQ(output.at(i), i % kChannels * 8);
  }
}

TEST(ExtremeGeometry, Pooling) {
  in_fresh_process([] {
    cap_memory(kMemory);
    for (const int64_t far : {int64_t{1001}, int64_t{70'000}, kFar}) {
      for (const Geometry& g : std::vector<Geometry>{
               {.strides = {far, far}},
               {.strides = {1, far}},
               {.image = {1, 1010}, .window = {1, 1001}},
               {.window = {1, far}, .padding = Padding::same()},
               {.window = {far, 1}, .padding = Padding::same()},
               {.window = {far, far}, .padding = Padding::same()},
               {.window = {1, far}, .strides = {1, far}, .padding = {0, 0, far - 1, far - 1}}}) {
        for (const Route route : kRoutes) expect_pooling_keeps_channels(g, route);
      }
    }
  });
}

TEST(ExtremeGeometry, EmptyTensorsWithHugeSidesTakeNoTime) {
  in_fresh_process([] {
    cap_memory(kMemory);
    const std::int8_t weight = 1;
    for (const Route route : kRoutes) {
      const Context context({.route = route});
      const TensorView rows{nullptr, kUInt8, {limits::kMaxElements / 4, 0}};
      const TensorView image{nullptr, kUInt8, {0, kFar, kFar, 1}};
      const TensorView batch{nullptr, kUInt8, {limits::kMaxElements, 0, 1}};
      clip(context, rows, rows, {.min = 1});
      requantize(context, rows, rows);
      add(context, rows, rows, rows);
      concat(context, std::array<ConstTensorView, 2>{rows, rows}, 1, rows);
      max_pool(context, image, image, {});
      convolution(context, image, view(&weight, {1, 1, 1, 1}), image);
      matmul(context, batch, view(&weight, {1, 1}), batch);
    }
  });
}

TEST(ExtremeGeometry, AWorkspaceThatCannotBeHadIsAnError) {
  in_fresh_process([] {
    // Each thread gathers 64 rows of this depth in 16 bits, which takes 128 MiB.
    constexpr int64_t kDepth = 1 << 20;
    const std::vector<std::int8_t> weights(kDepth);
    const MatMul on_many_threads(Context({.threads = 200, .kernel = "gemm-widened"}),
                                 view(weights.data(), {kDepth, 1}));
    EXPECT_TRUE(refused("input", "the limit is", [&] {
      (void)on_many_threads.plan({kUInt8, {1 << 19, kDepth}}, {kUInt8, {1 << 19, 1}});
    }));
    const Context context({.threading = Threading::kCallingThread, .kernel = "gemm-widened"});
    const MatMul op(context, view(weights.data(), {kDepth, 1}));
    const GuardedTensor input(kUInt8, {64, kDepth});
    const GuardedTensor output(kUInt8, {64, 1});
    const Workload& other = products().front();
    cap_memory(std::size_t{64} << 20);
    EXPECT_TRUE(refused("", "out of memory", [&] { op.run(input.view, output.view); }));
    EXPECT_TRUE(output.untouched());
    EXPECT_TRUE(other.is_right_on(context));
  });
}

}  // namespace
}  // namespace qfuse::test
