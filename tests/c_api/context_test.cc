#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

#include "qfuse/info.h"
#include "tests/c_api/fixtures.h"
#include "tests/support/targets.h"

extern "C" const char* first_failure_in_c(void);

namespace qfuse::test {
namespace {

/// Multiplies a matrix of 255s by one of -128s, and checks the sums.
qfuse_status multiply(const qfuse_context* context, int rows, qfuse_error* error = nullptr) {
  constexpr int kSide = 256;
  const U8 input({rows, kSide}, std::vector<std::uint8_t>(rows * kSide, 255));
  const I8 weights({kSide, kSide}, std::vector<std::int8_t>(kSide * kSide, -128));
  const I32 output({rows, kSide});
  OwnedMatMul op;
  qfuse_status status = qfuse_matmul_create(context, weights, nullptr, &op.handle, error);
  if (status == QFUSE_OK) status = qfuse_matmul_run(op, input, output, nullptr, error);
  if (status == QFUSE_OK) {
    EXPECT_EQ(std::ranges::count(output.values, 255 * -128 * kSide), rows * kSide);
  }
  return status;
}

int threads_of(const qfuse_context* context) {
  std::int32_t threads = 0;
  EXPECT_OK(qfuse_context_threads, context, &threads);
  return threads;
}

TEST(CApi, WorksFromC) { EXPECT_STREQ(first_failure_in_c(), nullptr); }

TEST(CApi, DescribesTheLibrary) {
  EXPECT_STREQ(qfuse_version(), version());
  auto info = sized<qfuse_system_info>();
  EXPECT_OK(qfuse_get_system_info, &info);
  const SystemInfo expected = system_info();
  EXPECT_EQ(info.onednn_version, expected.onednn_version);
  EXPECT_EQ(info.onednn_runtime, expected.onednn_runtime);
  EXPECT_EQ(info.onednn_isa, expected.onednn_isa);
  EXPECT_EQ(info.highway_target, expected.highway_target);
  EXPECT_EQ(info.tbb_version, expected.tbb_version);
  EXPECT_EQ(info.dot_products != 0, expected.dot_products);
  EXPECT_STREQ(qfuse_status_name(QFUSE_OUT_OF_MEMORY), "out of memory");
  EXPECT_STREQ(qfuse_status_name(-1), "unknown status");
}

TEST(CContext, RunsInEachThreadingMode) {
  for (const qfuse_threading mode :
       {QFUSE_THREADING_OWN_ARENA, QFUSE_THREADING_CALLER_ARENA, QFUSE_THREADING_CALLING_THREAD}) {
    auto options = sized<qfuse_context_options>();
    options.threading = mode;
    const OwnedContext context(&options);
    EXPECT_EQ(multiply(context, 64), QFUSE_OK);
    if (mode == QFUSE_THREADING_CALLING_THREAD) {
      EXPECT_EQ(threads_of(context), 1);
    }
  }
}

TEST(CContext, UsesTheHostsParallelForAndSurvivesItsFailure) {
  struct Host {
    int result = 0;
    int calls = 0;
  } host;
  auto options = sized<qfuse_context_options>();
  options.threads = 3;
  options.threading = QFUSE_THREADING_HOST_CALLBACK;
  options.route = QFUSE_ROUTE_HIGHWAY;  // Whatever oneDNN's runtime is, these kernels use the host.
  options.parallel_for_user = &host;
  options.parallel_for = [](void* user, int count, void (*task)(void*, int), void* data) {
    Host& state = *static_cast<Host*>(user);
    ++state.calls;
    if (state.result == 0) run_on_new_threads(count, task, data);
    return state.result;
  };
  const OwnedContext context(&options);
  EXPECT_EQ(threads_of(context), 3);

  host.result = 42;
  qfuse_error error{};
  EXPECT_EQ(multiply(context, 512, &error), QFUSE_BACKEND);
  EXPECT_STREQ(error.argument, "parallel_for");
  EXPECT_NE(std::strstr(error.message, "returned 42"), nullptr) << error.message;
  host = {};
  EXPECT_EQ(multiply(context, 512), QFUSE_OK);
  EXPECT_GT(host.calls, 0);
}

TEST(CContext, CountsListsResizesAndClearsItsCache) {
  auto options = sized<qfuse_context_options>();
  options.cache_capacity = 7;
  options.cache_bytes = 1 << 24;
  const OwnedContext context(&options);
  for (const int rows : {1, 1, 1, 500}) EXPECT_EQ(multiply(context, rows), QFUSE_OK);
  const qfuse_cache_stats stats = context.stats();
  EXPECT_EQ((std::array{stats.hits, stats.misses, stats.packs, stats.evictions}),
            (std::array<std::uint64_t, 4>{2, 2, 4, 0}));
  EXPECT_EQ((std::array{stats.entries, stats.capacity, stats.byte_capacity}),
            (std::array<std::size_t, 3>{2, 7, 1 << 24}));

  struct Listing {
    std::vector<std::uint64_t> hits;
    std::size_t bytes = 0;
  } listing;
  const auto visit = [](void* user, const qfuse_cache_entry* entry) {
    EXPECT_NE(std::strstr(entry->key, "matmul"), nullptr) << entry->key;
    EXPECT_STRNE(entry->implementation, "");
    static_cast<Listing*>(user)->hits.push_back(entry->hits);
    static_cast<Listing*>(user)->bytes += entry->bytes;
  };
  EXPECT_OK(qfuse_context_cache_entries, context, visit, &listing);
  EXPECT_EQ(listing.hits, (std::vector<std::uint64_t>{0, 2}));
  EXPECT_EQ(listing.bytes, stats.bytes);

  EXPECT_OK(qfuse_context_resize_cache, context, 1, 1 << 23);
  EXPECT_EQ(context.stats().entries, 1U);
  EXPECT_EQ(context.stats().byte_capacity, 1U << 23);
  EXPECT_OK(qfuse_context_clear_cache, context);
  EXPECT_EQ(context.stats().entries, 0U);
}

TEST(CContext, ZeroMeansTheDefaultCacheAndAFlagTurnsItOff) {
  auto options = sized<qfuse_context_options>();
  EXPECT_EQ(OwnedContext(&options).stats().capacity, ContextOptions{}.cache_capacity);
  EXPECT_EQ(OwnedContext(&options).stats().byte_capacity, ContextOptions{}.cache_bytes);
  options.disable_cache = 1;
  EXPECT_EQ(OwnedContext(&options).stats().capacity, 0U);
}

TEST(CContext, ReportsEventsToTheObserverAndTheTrace) {
  std::vector<std::pair<qfuse_event_kind, std::string>> events;
  const std::string path = testing::TempDir() + "c_api_trace_" + std::to_string(getpid());
  auto options = sized<qfuse_context_options>();
  options.trace_file = path.c_str();
  options.observer_user = &events;
  options.observer = [](void* user, const qfuse_event* event) {
    static_cast<decltype(events)*>(user)->emplace_back(event->kind,
                                                       std::string(event->key, event->key_length));
  };
  EXPECT_EQ(multiply(OwnedContext(&options), 2), QFUSE_OK);
  ASSERT_FALSE(events.empty());
  EXPECT_EQ(events.back().first, QFUSE_EVENT_RUN);
  EXPECT_EQ(std::ranges::count(events, std::pair(+QFUSE_EVENT_MISS, events.back().second)), 1);

  std::size_t lines = 0;
  std::ifstream trace(path);
  for (std::string line; std::getline(trace, line);) ++lines;
  EXPECT_EQ(lines, 1 + events.size());
  std::remove(path.c_str());
}

TEST(CStructs, AnOlderOneGetsDefaultsForWhatItLacks) {
  qfuse_context_options options;
  std::memset(&options, 0xFF, sizeof(options));
  options.struct_size = offsetof(qfuse_context_options, parallel_for);
  options.threads = 3;
  options.threading = QFUSE_THREADING_OWN_ARENA;
  const OwnedContext context(&options);
  EXPECT_EQ(threads_of(context), 3);
  EXPECT_EQ(context.stats().capacity, ContextOptions{}.cache_capacity);

  qfuse_cache_stats stats{};
  stats.struct_size = offsetof(qfuse_cache_stats, misses);
  stats.hits = stats.misses = 99;
  EXPECT_OK(qfuse_context_cache_stats, context, &stats);
  EXPECT_EQ(stats.hits, 0U);
  EXPECT_EQ(stats.misses, 99U);
  EXPECT_EQ(stats.struct_size, offsetof(qfuse_cache_stats, misses));
}

template <typename Struct>
struct Newer {
  Newer() { known.struct_size = sizeof(Newer); }
  Struct known{};
  std::uint64_t added = 0;
};

TEST(CStructs, ANewerOneWorksUnlessItAsksForWhatIsUnknown) {
  Newer<qfuse_context_options> options;
  options.known.cache_capacity = 5;
  const OwnedContext context(&options.known);

  Newer<qfuse_cache_stats> stats;
  stats.added = 99;
  EXPECT_OK(qfuse_context_cache_stats, context, &stats.known);
  EXPECT_EQ(stats.known.capacity, 5U);
  EXPECT_EQ(stats.added, 0U);

  options.added = 1;
  qfuse_context* refused = context;
  qfuse_error error{};
  EXPECT_EQ(qfuse_context_create(&options.known, &refused, &error), QFUSE_UNSUPPORTED);
  EXPECT_STREQ(error.argument, "options");
  EXPECT_EQ(refused, nullptr);
}

TEST(CMemory, WarmCallsAllocateNothing) {
  auto options = sized<qfuse_context_options>();
  options.threading = QFUSE_THREADING_CALLING_THREAD;
  options.route = QFUSE_ROUTE_HIGHWAY;  // oneDNN allocates when it executes.
  const OwnedContext context(&options);
  const U8 image({1, 4, 4, 2}), other({1, 4, 4, 2}), matrix({3, 2}), joined({300, 2});
  const I8 filter({1, 1, 2, 2}), depthwise({1, 1, 2, 1}), weights({2, 2});
  const F32 bias({2}), one({}, {1}), product({3, 2});
  const std::vector<qfuse_tensor> parts(100, matrix.c);
  const qfuse_tf_depthwise_constants constants{sizeof(constants), depthwise, bias, one, one, {}, {},
                                               nullptr,           0,         0,    0};
  const qfuse_tf_depthwise_inputs inputs{sizeof(inputs), image, 0, 1, 0, 1};
  OwnedConvolution convolution;
  OwnedMatMul matmul;
  OwnedTfDepthwise tf_op;
  EXPECT_OK(qfuse_convolution_create, context, filter, nullptr, &convolution.handle);
  EXPECT_OK(qfuse_matmul_create, context, weights, nullptr, &matmul.handle);
  EXPECT_OK(qfuse_tf_depthwise_create, context, &constants, &tf_op.handle);
  ShapeOut shape;
  const auto count_allocations = [&] {
    const std::size_t before = allocations();
    EXPECT_OK(qfuse_convolution_output_shape, convolution, image, &shape.c);
    EXPECT_OK(qfuse_convolution_run, convolution, image, other, nullptr);
    EXPECT_OK(qfuse_matmul_run, matmul, matrix, product, nullptr);
    EXPECT_OK(qfuse_tf_depthwise_run, tf_op, &inputs, other, nullptr);
    EXPECT_OK(qfuse_tf_quantized_relu_x, context, image, 6, 0, 9, other, nullptr);
    EXPECT_OK(qfuse_add, context, image, image, other, nullptr);
    EXPECT_OK(qfuse_max_pool, context, image, other, nullptr);
    EXPECT_OK(qfuse_concat, context, parts.data(), parts.size(), 0, joined);
    return allocations() - before;
  };
  EXPECT_GT(count_allocations(), 0U);
  EXPECT_EQ(count_allocations(), 0U);
}

TEST(CMemory, AFailedAllocationIsAStatus) {
  auto options = sized<qfuse_context_options>();
  options.threading = QFUSE_THREADING_CALLING_THREAD;
  options.route = QFUSE_ROUTE_HIGHWAY;
  const U8 input({1, 2}, {3, 4});
  const I8 weights({2, 1}, {5, 6});
  const I32 output({1, 1});
  qfuse_status status = QFUSE_OUT_OF_MEMORY;
  std::size_t successes = 0;
  for (; status == QFUSE_OUT_OF_MEMORY; ++successes) {
    Owner<qfuse_context, qfuse_context_destroy> context;
    OwnedMatMul op;
    qfuse_error error{};
    const FailingAllocations failing(successes);
    status = qfuse_context_create(&options, &context.handle, &error);
    if (status == QFUSE_OK) status = qfuse_matmul_create(context, weights, {}, &op.handle, &error);
    if (status == QFUSE_OK) status = qfuse_matmul_run(op, input, output, nullptr, &error);
  }
  EXPECT_EQ(status, QFUSE_OK);
  EXPECT_GT(successes, 3U);
  EXPECT_EQ(output.values[0], 39);
}

TEST(HostPool, IsAskedForItsSizeUpToTheBound) {
  int size = 3;
  auto options = sized<qfuse_context_options>();
  options.threads = 5;
  options.pool_size = [](void* user) { return *static_cast<int*>(user); };
  qfuse_context* refused = nullptr;
  EXPECT_EQ(qfuse_context_create(&options, &refused, nullptr), QFUSE_INVALID_ARGUMENT);
  options.threading = QFUSE_THREADING_HOST_CALLBACK;
  options.parallel_for = [](void*, int, void (*)(void*, int), void*) { return 1; };
  options.parallel_for_user = &size;
  const OwnedContext context(&options);
  for (const auto& [answer, expected] : {std::pair{3, 3}, {9, 5}, {-1, 1}}) {
    size = answer;
    std::int32_t threads = 0;
    EXPECT_OK(qfuse_context_threads, context, &threads);
    EXPECT_EQ(threads, expected);
  }
}

}  // namespace
}  // namespace qfuse::test
