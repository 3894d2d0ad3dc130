// Many threads on one context. None of them is TBB's, whose synchronization ThreadSanitizer cannot
// see; threading_test.cc has those.

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <optional>
#include <thread>

#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

ContextOptions on_host_threads(Route route) {
  return {.threads = 3,
          .threading = Threading::kHostCallback,
          .parallel_for = run_on_new_threads,
          .route = route};
}

class Concurrency : public testing::TestWithParam<Route> {
  Watchdog watchdog_;
};

TEST_P(Concurrency, SixtyFourThreadsShareOneBuildAndOnePackedCopy) {
  const Tester tester({.input = {1, 3, 3, 128}, .weights = {3, 3, 128, 128}}, 1);
  for (int round = 0; round < 3; ++round) {
    const Context context(on_host_threads(GetParam()));
    const Convolution op(context, tester.weights.view, tester.convolution_options());
    on_threads(64, [&](int) {
      EXPECT_TRUE(tester.check([&](auto& output, auto&) { op.run(tester.input.view, output); }));
    });
    const CacheStats stats = context.cache_stats();
    EXPECT_EQ(stats.misses, 1U);
    EXPECT_EQ(stats.hits, 63U);
    EXPECT_EQ(stats.packs, 1U);
    EXPECT_EQ(stats.repacks, 0U);
  }
}

TEST_P(Concurrency, ResultsAreRightWhileTheCacheIsClearedAndResized) {
  constexpr int kThreads = 8;
  constexpr int kCalls = 40;
  std::deque<Tester> testers;
  for (int seed = 0; seed < 18; ++seed) {
    Random random(seed);
    const auto generate = random.pick({random_convolution, random_depthwise, random_matmul});
    testers.emplace_back(generate(random), seed);
  }
  std::atomic<std::uint64_t> look_ups = 0;
  ContextOptions options = on_host_threads(GetParam());
  options.cache_capacity = 2;
  options.observer = [&](const Event& event) {
    if (event.kind == EventKind::kHit || event.kind == EventKind::kMiss) {
      look_ups.fetch_add(1, std::memory_order_relaxed);  // Relaxed, so that it hides no race.
    }
  };
  const Context context(options);
  {
    const std::jthread disturber([&](const std::stop_token& stop) {
      for (Random random(99); !stop.stop_requested();) {
        if (random.one_in(3)) context.clear_cache();
        context.resize_cache(random.pick({0, 1, 2, 2}), random.pick({2000, 1 << 30, 1 << 30}));
        EXPECT_LE(context.cache_entries().size(), 2U);
        const CacheStats stats = context.cache_stats();
        EXPECT_LE(stats.bytes, stats.byte_capacity);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    });
    on_threads(kThreads, [&](int thread) {
      Random random(thread);
      for (int call = 0; call < kCalls; ++call) {
        EXPECT_TRUE(testers[random.integer(0, std::ssize(testers) - 1)].check(context));
      }
    });
  }
  context.clear_cache();
  const CacheStats stats = context.cache_stats();
  EXPECT_EQ(stats.hits + stats.misses, std::uint64_t{kThreads} * kCalls);
  EXPECT_EQ(look_ups, stats.hits + stats.misses);
  EXPECT_GT(stats.evictions, 0U);
  EXPECT_EQ(stats.bytes, 0U);
}

TEST_P(Concurrency, WhatAThreadMadeRunsOnOthersAfterItHasExited) {
  for (const Workload& workload : workloads()) {
    Workload::Call call;
    on_threads(1, [&](int) {
      call = workload.prepare(Context(on_host_threads(GetParam())));
      call(workload.make_output().view);
    });
    on_threads(3, [&](int) { EXPECT_TRUE(workload.check(call)); });
  }
}

// Signed input and deep int32 sums each want another layout of the same weights.
TEST_P(Concurrency, ThreadsRepackWhileOthersRun) {
  const Tester tester(
      {.input = {1, 3, 3, 700}, .weights = {3, 3, 700, 19}, .seven_bit_weights = true}, 1);
  const Context context(on_host_threads(GetParam()));
  const Convolution op(context, tester.weights.view, tester.convolution_options());
  on_threads(8, [&](int thread) {
    const DataType input = thread % 2 == 0 ? DataType::kInt8 : DataType::kUInt8;
    const DataType output = thread % 4 < 2 ? DataType::kInt32 : DataType::kUInt8;
    const Plan plan = op.plan({input, tester.spec.input}, {output, tester.output_shape});
    EXPECT_GE(op.weight_bytes(), static_cast<std::size_t>(tester.weights.size()));
    EXPECT_TRUE(tester.check([&](auto& to, auto&) { op.run(tester.input.view, to); }))
        << "beside " << plan.implementation();
  });
  EXPECT_EQ(context.cache_stats().packs, 1U);
}

INSTANTIATE_TEST_SUITE_P(EachRoute, Concurrency, testing::ValuesIn(kRoutes));

TEST(FailedBuild, ReachesEveryThreadThatWaitedAndIsNotCached) {
  const Watchdog watchdog;
  const Context context(on_host_threads(Route::kOneDnn));
  const Tester tester({.form = Form::kMatMul, .input = {4, 8}, .weights = {8, 8}}, 1);
  const MatMul op(context, tester.weights.view);
  const TensorSpec too_large_for_onednn{DataType::kUInt8, {1 << 30, 8}};
  std::atomic<int> refusals = 0;
  on_threads(16, [&](int) {
    for (int call = 0; call < 50; ++call) {
      try {
        (void)op.plan(too_large_for_onednn, too_large_for_onednn);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kUnsupported) ++refusals;
      }
    }
  });
  EXPECT_EQ(refusals, 16 * 50);
  EXPECT_EQ(context.cache_stats().entries, 0U);
  EXPECT_TRUE(tester.check(context));
}

}  // namespace
}  // namespace qfuse::test
