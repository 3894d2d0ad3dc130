#include <atomic>
#include <vector>

#include "tests/host/workloads.h"
#include "tests/product/tester.h"
#include "tests/warm/files.h"
#include "tools/profile/render/render.h"

namespace qfuse::test {
namespace {

class Warmup : public WithFiles {
 protected:
  std::string record(ContextOptions options, const std::function<void(const Context&)>& work) {
    options.trace_file = write("trace", "");
    work(Context(options));
    return write("warmup", profile::render_warmup(report_of(trace_)));
  }

  void expect_no_miss(ContextOptions options, const std::function<void(const Context&)>& work) {
    options.warmup_file = record(options, work);
    const Context context(options);
    work(context);
    EXPECT_EQ(context.cache_stats().misses, 0U) << context.warmup_report();
    EXPECT_GT(context.cache_stats().warmed, 0U);
    EXPECT_EQ(context.cache_stats().warmed, context.cache_stats().entries);
  }

  static void run_lengths(const Context& context) {
    const std::vector<std::int8_t> weights(std::size_t{256} * 256, 3);
    const MatMul layer(context, view(weights.data(), {256, 256}));
    const std::vector<std::uint8_t> input(std::size_t{300} * 256, 2);
    std::vector<std::int32_t> output(input.size());
    for (const std::int64_t rows : {42, 5, 7, 9, 11, 13, 300, 77, 5, 5, 5}) {
      layer.run(view(input.data(), {rows, 256}), view(output.data(), {rows, 256}));
      ASSERT_EQ(output[rows * 256 - 1], 256 * 6);
    }
  }
};

TEST_F(Warmup, ARerunOfAnyProductsHasNoMiss) {
  for (const Route route : {Route::kAuto, Route::kOneDnn}) {
    expect_no_miss({.threads = 2, .route = route}, [](const Context& context) {
      for (const auto generate : {random_convolution, random_depthwise, random_matmul, random_3x3})
        check_random_cases(generate, 40, {context});
    });
  }
}

TEST_F(Warmup, NorOfPiecesOrOfPooling) {
  for (const Route route : kRoutes) expect_no_miss({.threads = 2, .route = route}, run_lengths);
  expect_no_miss({.route = Route::kOneDnn}, [](const Context& context) {
    const std::vector<std::uint8_t> image(std::size_t{9} * 9 * 32, 7);
    std::vector<std::uint8_t> pooled(image.size());
    max_pool(context, view(image.data(), {1, 9, 9, 32}), view(pooled.data(), {1, 5, 5, 32}),
             {.window = {2, 2}, .strides = {2, 2}, .ceil_mode = true});
  });
}

TEST_F(Warmup, KeepsToTheBoundsAndBuildsTheBusiestKeyFirst) {
  ContextOptions options{.threads = 1, .route = Route::kHighway};
  options.warmup_file = record(options, run_lengths);
  options.cache_capacity = 1;
  const Context one(options);
  EXPECT_TRUE(contains(one.warmup_report(), "1 of its 8 keys were built; 7 did not fit"));
  EXPECT_TRUE(contains(one.cache_entries().at(0).key, "M=5 "));

  options.cache_capacity = 100;
  options.cache_bytes = one.cache_stats().bytes * 7 / 2;
  const CacheStats stats = Context(options).cache_stats();
  EXPECT_EQ(stats.entries, 3U);
  EXPECT_EQ(stats.evictions, 0U);
}

TEST_F(Warmup, BuildsTheKeysOfVersionOneThatNameAChain) {
  ContextOptions options{.threads = 1, .route = Route::kHighway};
  std::string text = read_file(record(options, run_lengths));
  const std::size_t route = text.find(" route=");
  ASSERT_NE(route, std::string::npos);
  options.warmup_file = write("old", text.insert(route, " chain=4"));
  const Context context(options);
  run_lengths(context);
  EXPECT_EQ(context.cache_stats().misses, 0U) << context.warmup_report();
}

TEST_F(Warmup, BuildsOnTheHostsThreads) {
  int tasks = 0;
  ContextOptions options{
      .threads = 3, .threading = Threading::kHostCallback, .route = Route::kHighway};
  options.parallel_for = [&](int count, void (*task)(void*, int), void* data) {
    tasks = count;
    for (int i = 0; i < count; ++i) task(data, i);
  };
  options.warmup_file = record(options, run_lengths);
  options.trace_file = write("trace", "");
  tasks = 0;
  const Context context(options);
  EXPECT_EQ(tasks, 3);
  EXPECT_EQ(report_of(trace_).warms.count, 8);
}

TEST_F(Warmup, AFileThatCannotBeUsedSaysWhy) {
  ContextOptions options{.threads = 1, .route = Route::kHighway};
  const std::string good = read_file(record(options, run_lengths));
  const auto report = [&](std::string_view text) {
    options.warmup_file = write("other", text);
    const Context context(options);
    run_lengths(context);
    return context.warmup_report();
  };
  std::string from_windows = "\xEF\xBB\xBF";
  for (const char c : good) from_windows += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_TRUE(contains(report(from_windows), "8 of its 8 keys"));
  EXPECT_TRUE(contains(report(good.substr(0, good.size() - 9)), "cut off"));
  EXPECT_TRUE(contains(report(read_file(trace_)), "starts with qfuse-warmup"));
  EXPECT_TRUE(contains(report("qfuse-warmup 2\nend\n"), "version \"2\""));
  for (const char* sizes : {"M=1 K=0 N=1", "M=-1 K=1 N=1", "M=1 K=99999999999 N=1", "M=1 K=1"}) {
    EXPECT_TRUE(contains(
        report(fmt::format(
            "qfuse-warmup 1\nmatmul {} src=uint8 dst=int32 route=highway threads=1\nend", sizes)),
        "1 are garbled"));
  }
  options.threads = 2;
  EXPECT_TRUE(contains(report(good), "8 are for another thread count"));
  EXPECT_TRUE(contains(Context({.warmup_file = folder_ / "none"}).warmup_report(), "No such file"));
}

}  // namespace
}  // namespace qfuse::test
