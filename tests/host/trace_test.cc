#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/product/tester.h"
#include "tools/profile/profile.h"

namespace qfuse::test {
namespace {

using enum EventKind;

class Trace : public testing::Test {
 protected:
  ~Trace() override {
    unsetenv("QFUSE_TRACE");
    unlink(path_.c_str());
  }

  [[nodiscard]] std::string text() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path_).rdbuf();
    return bytes.str();
  }
  [[nodiscard]] profile::Report report() const { return profile::profile_memory(text()); }

  const std::string path_ = testing::TempDir() + "qfuse-trace-" + std::to_string(getpid());
  const Workload& workload_ = products().front();
};

TEST_F(Trace, FileAndObserverGetEachKindOfEvent) {
  const Tester tester({.input = {1, 5, 5, 256}, .weights = {5, 5, 256, 19}}, 1);
  std::vector<EventKind> kinds;
  std::vector<std::string> keys;
  const auto observer = [&](const Event& event) {
    kinds.push_back(event.kind);
    keys.emplace_back(event.key);
    EXPECT_EQ(event.thread, static_cast<std::uint64_t>(gettid()));
    EXPECT_GT(event.time_us, 0);
    const bool instant = event.kind == kHit || event.kind == kEvict || event.kind >= kClear;
    EXPECT_EQ(event.duration_us == 0, instant);
    EXPECT_EQ(event.bytes == 0, event.kind >= kClear);
    EXPECT_EQ(event.implementation.empty(), event.kind >= kClear);
  };
  const Context context({.cache_capacity = 1,
                         .route = system_info().dot_products ? Route::kAuto : Route::kOneDnn,
                         .trace_file = path_,
                         .observer = observer});
  const Convolution op(context, tester.weights.view, tester.convolution_options());
  for (int call = 0; call < 2; ++call) {
    EXPECT_TRUE(tester.check([&](auto& output, auto&) { op.run(tester.input.view, output); }));
  }
  // Without VNNI, int32 sums this deep take the weights in another form. With it, a batch too large
  // for oneDNN takes them to another kernel.
  const std::int64_t batch = system_info().dot_products ? 1 << 17 : 1;
  (void)op.plan({DataType::kInt8, {batch, 5, 5, 256}}, {DataType::kInt32, {batch, 1, 1, 19}});
  context.clear_cache();
  context.resize_cache(5, 6);

  ASSERT_EQ(kinds,
            (std::vector{kMiss, kPack, kRun, kHit, kRun, kMiss, kEvict, kRepack, kClear, kResize}));
  EXPECT_TRUE(keys[0].starts_with("convolution N=1 H=5 W=5 C=256 OC=19")) << keys[0];
  EXPECT_EQ(keys[6], keys[0]);
  EXPECT_EQ(keys[9], "capacity=5 bytes=6");

  std::istringstream lines(text());
  std::string line;
  std::getline(lines, line);
  EXPECT_TRUE(line.starts_with(R"({"format":"qfuse-trace","version":1,)")) << line;
  auto key = keys.begin();
  for (const std::string name :
       {"miss", "pack", "run", "hit", "run", "miss", "evict", "repack", "clear", "resize"}) {
    std::getline(lines, line);
    EXPECT_TRUE(line.starts_with(R"({"event":")" + name + '"')) << line;
    EXPECT_NE(line.find(R"("key":")" + *key++ + '"'), std::string::npos) << line;
  }
  EXPECT_EQ(report().skipped_lines, 0);
  EXPECT_EQ(context.cache_stats().lost_events, 0U);
}

TEST_F(Trace, TheEnvironmentNamesTheFileUnlessTheOptionDoes) {
  setenv("QFUSE_TRACE", path_.c_str(), 1);
  EXPECT_TRUE(workload_.is_right_on(Context({.trace_file = "/dev/null"})));
  EXPECT_FALSE(std::filesystem::exists(path_));
  EXPECT_TRUE(workload_.is_right_on(Context()));
  EXPECT_EQ(report().runs.count, 1);
}

TEST_F(Trace, ThreadsAndContextsShareAFileWithoutMixingLines) {
  const std::array contexts{Context({.cache_capacity = 2, .trace_file = path_}),
                            Context({.trace_file = path_})};
  on_threads(4, [&](int thread) { expect_all_right(contexts.at(thread % 2)); });
  const profile::Report found = report();
  EXPECT_EQ(found.contexts, 2);
  EXPECT_EQ(found.skipped_lines, 0);
  EXPECT_GE(found.runs.count, 4 * std::ssize(workloads()));
  const CacheStats first = contexts[0].cache_stats();
  const CacheStats second = contexts[1].cache_stats();
  EXPECT_EQ(found.hits.count, static_cast<std::int64_t>(first.hits + second.hits));
  EXPECT_EQ(found.misses.count, static_cast<std::int64_t>(first.misses + second.misses));
}

TEST_F(Trace, AThousandContextsShareOneDescriptor) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  std::vector<Context> contexts;
  for (int i = 0; i < 1100; ++i) {
    const std::string spelling = i % 2 == 0 ? path_ : "/." + path_;
    contexts.emplace_back(ContextOptions{.threads = 1, .trace_file = spelling});
  }
  EXPECT_EQ(descriptors(), before + 1);
  contexts.erase(contexts.begin(), contexts.end() - 1);
  EXPECT_TRUE(workload_.is_right_on(contexts[0]));
  EXPECT_EQ(report().runs.count, 1);
  contexts.clear();
  EXPECT_EQ(descriptors(), before);
}

TEST_F(Trace, ALineThatACrashCutOffSpoilsNoOther) {
  EXPECT_TRUE(workload_.is_right_on(Context({.trace_file = path_})));
  std::filesystem::resize_file(path_, text().size() - 20);
  EXPECT_TRUE(workload_.is_right_on(Context({.trace_file = path_})));
  EXPECT_EQ(report().skipped_lines, 1);
  EXPECT_EQ(report().contexts, 2);
  EXPECT_EQ(report().misses.count, 2);
}

TEST_F(Trace, AFullDiskOrABadPathLosesEventsAndNothingElse) {
  for (const char* path : {"/dev/full", "/dev/null/trace", "/"}) {
    const Context context({.trace_file = path});
    EXPECT_TRUE(workload_.is_right_on(context));
    EXPECT_EQ(context.cache_stats().lost_events, 4U) << "the header, a miss, a pack and a run";
  }
}

TEST_F(Trace, APipeThatNobodyReadsDoesNotBlock) {
  const Watchdog watchdog;
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  const Context context({.trace_file = path_});
  for (int i = 0; i < 20'000; ++i) context.clear_cache();
  EXPECT_GT(context.cache_stats().lost_events, 0U);
  EXPECT_TRUE(workload_.is_right_on(context));
}

// The kernel's answer to a write past this limit is a signal that ends the process.
TEST_F(Trace, StopsAtTheProcessesLimitOnFileSize) {
  in_fresh_process([&] {
    const rlimit limit{2000, 2000};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    for (int round = 0; round < 2; ++round) {
      const Context context({.trace_file = path_});
      expect_all_right(context, products());
      EXPECT_GT(context.cache_stats().lost_events, 0U);
    }
    EXPECT_GT(report().runs.count, 0);
    unlink(path_.c_str());
  });
}

TEST_F(Trace, AnObserverThatThrowsFailsNothing) {
  std::uint64_t events = 0;
  const Context context({.trace_file = path_, .observer = [&](const Event&) {
                           if (++events % 2 == 0) throw std::runtime_error("no");
                           throw 1;
                         }});
  expect_all_right(context);
  EXPECT_EQ(context.cache_stats().lost_events, events);
  EXPECT_GE(report().runs.count, std::ssize(workloads()));
}

TEST_F(Trace, AnObserverMayUseItsContext) {
  const Watchdog watchdog;
  const Context* observed = nullptr;
  Workload::Call call;
  int nested_calls = 0;
  const auto observer = [&](const Event&) {
    const Context* context = std::exchange(observed, nullptr);
    if (context == nullptr) return;
    EXPECT_LE(context->cache_entries().size(), 1U);
    if (nested_calls++ % 2 == 0) context->clear_cache();
    EXPECT_TRUE(workload_.check(call));
    observed = context;
  };
  const Context context({.observer = observer});
  call = workload_.prepare(context);
  observed = &context;
  EXPECT_TRUE(workload_.check(call));
  EXPECT_GE(nested_calls, 2);
  EXPECT_EQ(context.cache_stats().lost_events, 0U);
}

}  // namespace
}  // namespace qfuse::test
