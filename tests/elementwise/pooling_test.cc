#include "qfuse/pooling.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "qfuse/tf/pooling.h"
#include "tests/elementwise/pool_tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

PoolCase random_case(Random& random) {
  const auto side = [&](std::int64_t window) { return random.integer(0, window - 1); };
  PoolCase pool{.average = random.one_in(2), .type = random.pick({kU8, kS8})};
  const Size2D window{random.integer(1, 5), random.integer(1, 5)};
  pool.options = {.window = window, .strides = {random.integer(1, 4), random.integer(1, 4)}};
  Padding& pad = pool.options.padding;
  if (random.one_in(2)) {
    pad = {side(window.height), side(window.height), side(window.width), side(window.width)};
  }
  pool.options.count_padding = random.one_in(3);
  pool.options.ceil_mode = random.one_in(3);
  pool.requantize = pool.average && random.one_in(3);
  pool.shape = {random.pick({0, 1, 1, 1, 1, 1, 2, 3}),
                random.integer(std::max<std::int64_t>(1, window.height - pad.top - pad.bottom), 9),
                random.integer(std::max<std::int64_t>(1, window.width - pad.left - pad.right), 9),
                random.integer(1, random.pick({4, 40, 140}))};
  return pool;
}

TEST(Pooling, EachRouteMatchesPlainLoops) {
  Random random(1);
  std::vector<PoolCase> cases = {
      {.shape = {1, 112, 112, 96},
       .options = {.window = {3, 3}, .strides = {2, 2}, .padding = {1, 1, 1, 1}}},
      {.average = true, .type = kS8, .shape = {2, 100, 101, 3}},
      {.average = true, .shape = {1, 63, 65, 600}, .options = {.window = {63, 65}}},
      {.average = true, .type = kS8, .shape = {1, 64, 64, 700}, .options = {.window = {64, 64}}},
      {.shape = {1, 2, 2, 40}, .options = {.window = {3, 3}, .strides = {2, 2}, .ceil_mode = true}},
      {.average = true,
       .shape = {2, 6, 8, 3},
       .options = {{3, 3}, {2, 2}, {1, 1, 1, 1}, true, true}}};
  for (int i = 0; i < 250; ++i) cases.push_back(random_case(random));
  int references = 0;
  const std::vector<Context> onednn = contexts_on_1_2_and_5_threads(
      {.route = Route::kOneDnn, .strict = true, .observer = [&](const Event& event) {
         references += event.reference ? 1 : 0;
       }});
  const Context automatic;
  for (std::size_t i = 0; i < cases.size() && !HasFailure(); ++i) {
    SCOPED_TRACE("case " + std::to_string(i) + ", " + to_string(cases[i].shape) +
                 ", QFUSE_TEST_SEED=" + std::to_string(base_seed()));
    const PoolTester tester(cases[i], random);
    ASSERT_EQ(pool_output_shape(cases[i].shape, cases[i].options), tester.output.view.shape);
    expect_everywhere(tester.output, tester.expected(),
                      [&](const Context& context) { tester.run(context); });
    for (const Context& context : onednn) tester.expect_right(context);
    tester.expect_right(automatic);
  }
  EXPECT_EQ(references, 0);
}

TEST(Pooling, NoChannelCountReachesPastTheBuffers) {
  Random random(5);
  const Context context({.threads = 1, .route = Route::kOneDnn});
  for (std::int64_t channels = 1; channels <= 100; ++channels) {
    for (int round = 0; round < 12; ++round) {
      PoolTester({.average = round % 2 == 0, .shape = {1, 3, 3 + round % 3, channels}}, random)
          .expect_right(context);
    }
  }
}

TEST(Pooling, SameAndGlobalFormsMatchExplicitWindows) {
  Random random(2);
  const PoolTester same({.average = true,
                         .shape = {2, 8, 7, 19},
                         .options = {.window = {3, 4}, .strides = {2, 1}, .padding = {0, 1, 1, 2}}},
                        random);
  const tf::PoolAttributes attributes{{1, 3, 4, 1}, {1, 2, 1, 1}, tf::Padding::kSame};
  EXPECT_EQ(tf::pool_output_shape({2, 8, 7, 19}, attributes), same.output.view.shape);
  expect_everywhere(same.output, same.expected(), [&](const Context& context) {
    EXPECT_EQ(
        tf::quantized_avg_pool(context, same.input.view, -1.F, 2.F, attributes, same.output.view),
        (Range{-1, 2}));
  });

  const PoolTester global(
      {.average = true, .shape = {2, 6, 7, 70}, .options = {.window = {6, 7}}, .requantize = true},
      random);
  TensorView flat = global.output.view;
  flat.shape = {2, 70};
  for (const TensorView& output : {global.output.view, flat}) {
    expect_everywhere(global.output, global.expected(), [&](const Context& context) {
      global_average_pool(context, global.input.view, output);
    });
  }
}

TEST(Pooling, TheLargestSumDoesNotOverflow) {
  for (const int code : {0, 255}) {
    const std::vector<std::uint8_t> image(std::size_t{1} << 24, static_cast<std::uint8_t>(code));
    std::uint8_t mean = 7;
    average_pool(Context(), view(image.data(), {1, 4096, 4096, 1}), view(&mean, {1, 1, 1, 1}),
                 {.window = {4096, 4096}});
    EXPECT_EQ(mean, code);
  }
}

TEST(Pooling, AGlobalAverageTakesPlanesAndImagesOfAnySize) {
  Random random(4);
  for (const std::int64_t width : {1, 9, 64, 333}) {
    const PoolTester planes({.average = true,
                             .shape = {150, 7, width, 1},
                             .options = {.window = {7, width}},
                             .requantize = true},
                            random);
    expect_everywhere(planes.output, planes.expected(), [&](const Context& context) {
      global_average_pool(context, planes.input.view, planes.output.view);
    });
  }
  // Their sums pass 2^32.
  std::vector<std::uint8_t> image(std::size_t{36} << 20, 255);
  for (std::size_t i = 1; i < image.size(); i += 2) image[i] = 249;
  std::vector<std::uint8_t> means(2);
  global_average_pool(Context(), view(image.data(), {1, 1, 18 << 20, 2}),
                      view(means.data(), {1, 2}));
  EXPECT_EQ(means, (std::vector<std::uint8_t>{255, 249}));
  global_average_pool(Context(), view(image.data(), {2, 18 << 20, 1, 1}),
                      view(means.data(), {2, 1}));
  EXPECT_EQ(means, (std::vector<std::uint8_t>{252, 252}));
}

std::string implementation_of(const PoolCase& pool, Route route) {
  std::string name;
  Random random(3);
  PoolTester(pool, random)
      .expect_right(Context(
          {.route = route, .observer = [&](const Event& event) { name = event.implementation; }}));
  return name;
}

TEST(Pooling, OneDnnRunsWhereItIsExact) {
  const auto on_highway = [](const PoolCase& pool, Route route) {
    return implementation_of(pool, route).starts_with("pool via highway:");
  };
  EXPECT_TRUE(on_highway({}, Route::kHighway));
  EXPECT_TRUE(on_highway({.shape = {1, 8, 8, 3}}, Route::kOneDnn));
  EXPECT_TRUE(on_highway({.average = true, .options = {.window = {2, 3}}}, Route::kOneDnn));
  EXPECT_TRUE(on_highway({.average = true, .requantize = true}, Route::kOneDnn));
#if defined(__x86_64__)
  EXPECT_TRUE(on_highway({}, Route::kAuto));
  EXPECT_TRUE(on_highway({.average = true}, Route::kAuto));
  EXPECT_FALSE(on_highway(
      {.average = true, .shape = {1, 17, 17, 64}, .options = {.window = {17, 17}}}, Route::kAuto));
  EXPECT_FALSE(on_highway({}, Route::kOneDnn));
  EXPECT_FALSE(on_highway({.average = true}, Route::kOneDnn));
#endif
}

TEST(PoolingCache, EachFieldOfTheKeyMisses) {
  std::vector<PoolCase> cases(16);
  cases[1].type = kS8;
  for (int axis = 0; axis < 4; ++axis) ++cases[2 + axis].shape[axis];
  cases[6].options.window.height = 2;
  cases[7].options.window.width = 2;
  cases[8].options.strides.height = 2;
  cases[9].options.strides.width = 2;
  cases[10].options.padding.top = 1;
  cases[11].options.padding.bottom = 1;
  cases[12].options.padding.left = 1;
  cases[13].options.padding.right = 1;
  cases[14].shape = {1, 16, 4, 64};
#if defined(__x86_64__)
  cases[15].average = true;
#else
  cases.pop_back();
#endif
  const Context context({.route = Route::kOneDnn});
  Random random(4);
  for (std::size_t i = 0; i < 2 * cases.size(); ++i) {
    // The second round has other data, scales and zero points.
    PoolTester(cases[i % cases.size()], random).expect_right(context);
    EXPECT_EQ(context.cache_stats().misses, std::min(i + 1, cases.size()));
  }
  EXPECT_EQ(context.cache_stats().hits, cases.size());
}

}  // namespace
}  // namespace qfuse::test
