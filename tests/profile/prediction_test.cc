#include <unistd.h>

#include <cstdio>
#include <random>
#include <vector>

#include "qfuse/matmul.h"
#include "tests/profile/samples.h"
#include "tools/profile/profile.h"

namespace qfuse::profile {
namespace {

constexpr std::int64_t kDepth = 32;
constexpr std::int64_t kMaxRows = 24;

class RecordedWorkload : public testing::Test {
 protected:
  void TearDown() override { static_cast<void>(std::remove(trace_.c_str())); }

  /// Two layers on requests of varying length, with the cache cleared once on the way.
  CacheStats serve(ContextOptions options) {
    options.route = Route::kHighway;  // It has an entry for each length.
    const Context context(options);
    const MatMul wide(context, view(weights_.data(), {kDepth, 32}));
    const MatMul narrow(context, view(weights_.data(), {kDepth, 16}));
    std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): repeatable runs
    for (int request = 0; request < 150; ++request) {
      const auto rows =
          static_cast<std::int64_t>(1 + std::min(random() % kMaxRows, random() % kMaxRows));
      wide.run(view(input_.data(), {rows, kDepth}), view(output_.data(), {rows, 32}));
      if (rows % 3 != 0) {
        narrow.run(view(input_.data(), {rows, kDepth}), view(output_.data(), {rows, 16}));
      }
      if (request == 100) context.clear_cache();
    }
    return context.cache_stats();
  }

  std::string trace_ = fmt::format("{}qfuse-workload-{}.jsonl", testing::TempDir(), getpid());
  std::vector<std::int8_t> weights_ = std::vector<std::int8_t>(kDepth * 32, 3);
  std::vector<std::uint8_t> input_ = std::vector<std::uint8_t>(kMaxRows * kDepth, 5);
  std::vector<float> output_ = std::vector<float>(kMaxRows * 32);
};

TEST_F(RecordedWorkload, PredictsTheMissesOfRerunsAtOtherCapacities) {
  const CacheStats recorded = serve({.threads = 1, .cache_capacity = 6, .trace_file = trace_});
  const Report report = profile_memory(read_file(trace_));
  EXPECT_EQ(report.skipped_lines, 0);
  EXPECT_EQ(report.hits.count, recorded.hits);
  EXPECT_EQ(report.misses.count, recorded.misses);
  EXPECT_EQ(report.recorded_capacity, 6);
  EXPECT_EQ(report.churn.at(0).dimension, "M");
  EXPECT_EQ(report.repeated_reorders.count, recorded.repacks);
  EXPECT_GT(report.curve.at(4).misses, 2 * report.curve.at(64).misses);

  for (const std::size_t capacity : {0, 1, 4, 6, 12, 24, 64}) {
    EXPECT_EQ(report.curve.at(static_cast<std::int64_t>(capacity)).misses,
              serve({.threads = 1, .cache_capacity = capacity}).misses)
        << "capacity " << capacity;
  }
}

TEST_F(RecordedWorkload, ShowsThatAnOpMadeForEachCallPacksEachTime) {
  const Context context({.threads = 1, .trace_file = trace_});
  for (int call = 0; call < 5; ++call) {
    const MatMul layer(context, view(weights_.data(), {kDepth, 32}));
    layer.run(view(input_.data(), {kMaxRows, kDepth}), view(output_.data(), {kMaxRows, 32}));
  }
  const Report report = profile_memory(read_file(trace_));
  EXPECT_EQ(report.runs.count, 5);
  EXPECT_EQ(report.repeated_reorders.count, 4);
  EXPECT_EQ(report.memory.value_or(Memory{}).peak_cache, context.cache_stats().bytes);
}

}  // namespace
}  // namespace qfuse::profile
