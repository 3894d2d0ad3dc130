// The four kinds of Threading, and calls from inside a host's own loops.

#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "qfuse/qfuse.h"
#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using Task = void (*)(void*, int);

void run_backwards(int count, Task task, void* data) {
  while (count > 0) task(data, --count);
}

void run_on_tbb(int count, Task task, void* data) {
  tbb::parallel_for(0, count, [&](int index) { task(data, index); });
}

ContextOptions options_for(Threading threading, Route route) {
  ContextOptions options{.threading = threading, .route = route};
  if (threading == Threading::kOwnArena || threading == Threading::kHostCallback) {
    options.threads = 3;
  }
  if (threading == Threading::kHostCallback) options.parallel_for = run_on_tbb;
  return options;
}

// Real workers, however few cores there are.
class ManyWorkers : public testing::Test {
  Watchdog watchdog_;
  tbb::global_control control_{tbb::global_control::max_allowed_parallelism, 8};
};

TEST_F(ManyWorkers, OpsRunFromAnOuterLoopWithAColdCache) {
  for (const Threading threading : {Threading::kOwnArena, Threading::kCallerArena,
                                    Threading::kCallingThread, Threading::kHostCallback}) {
    for (const Route route : {Route::kOneDnn, Route::kHighway}) {
      for (const int size : {1, 2, 8}) {
        const Context context(options_for(threading, route));
        const std::vector<Workload>& all = size == 8 ? workloads() : products();
        std::vector<Workload::Call> calls;
        calls.reserve(all.size());
        for (const Workload& workload : all) calls.push_back(workload.prepare(context));
        tbb::task_arena(size).execute([&] {
          tbb::parallel_for(std::size_t{0}, 3 * all.size(), [&](std::size_t i) {
            EXPECT_TRUE(all[i % all.size()].check(calls[i % all.size()]));
          });
        });
      }
    }
  }
}

TEST_F(ManyWorkers, OpsRunOnHeldThreadsFromAnOuterLoop) {
  for (const Threading threading : {Threading::kOwnArena, Threading::kCallerArena}) {
    for (const Route route : {Route::kOneDnn, Route::kHighway}) {
      const Context context(options_for(threading, route));
      tbb::task_arena(4).execute([&] {
        tbb::parallel_for(0, 3, [&](int) {
          context.hold_threads([&, caller = std::this_thread::get_id()] {
            EXPECT_EQ(std::this_thread::get_id(), caller);
            expect_all_right(context);
          });
        });
      });
    }
  }
}

TEST_F(ManyWorkers, AHolderMayWaitForTheOpsOfOtherThreads) {
  const Context context({.threads = 2});
  context.hold_threads([&] {
    // Long enough for the team to have taken every thread.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::thread([&] {
      expect_all_right(context);
      context.hold_threads([&] { expect_all_right(context); });
    }).join();
  });
}

TEST_F(ManyWorkers, CancellingTheOuterLoopDoesNotCutAnOpShort) {
  for (const Threading threading : {Threading::kOwnArena, Threading::kCallerArena}) {
    for (const Route route : {Route::kOneDnn, Route::kHighway}) {
      const Context context(options_for(threading, route));
      tbb::task_arena(4).execute([&] {
        tbb::task_group group;
        const auto status = group.run_and_wait([&] {
          group.cancel();
          expect_all_right(context);
        });
        EXPECT_EQ(status, tbb::canceled);
      });
    }
  }
}

TEST_F(ManyWorkers, MoreCallersThanTheOwnArenaHasRoomFor) {
  for (const Route route : {Route::kOneDnn, Route::kHighway}) {
    const Context context({.threads = 2, .route = route});
    on_threads(8, [&](int) { expect_all_right(context, products()); });
  }
}

TEST_F(ManyWorkers, TheCallersArenaIsPartOfTheKey) {
  for (const Route route : kRoutes) {
    const Context context({.threads = 6, .threading = Threading::kCallerArena, .route = route});
    const Workload& workload = products().front();
    const Workload::Call call = workload.prepare(context);
    for (const int size : {1, 2, 8, 2, 7}) {
      tbb::task_arena(size).execute([&] {
        EXPECT_EQ(context.threads(), std::min(size, 6));
        EXPECT_TRUE(workload.check(call));
      });
      const std::string key = context.cache_entries().front().key;
      EXPECT_TRUE(key.ends_with(" threads=" + std::to_string(std::min(size, 6)))) << key;
    }
    EXPECT_EQ(context.cache_stats().misses, 3U);
  }
}

TEST_F(ManyWorkers, APlanRunsInArenasOfOtherSizes) {
  for (const Route route : kRoutes) {
    const Context context({.threading = Threading::kCallerArena, .route = route});
    const Workload& planned = products().at(1);
    for (const int made_in : {1, 8}) {
      const auto call = tbb::task_arena(made_in).execute([&] { return planned.prepare(context); });
      for (const int size : {1, 3, 8}) {
        tbb::task_arena(size).execute([&] { EXPECT_TRUE(planned.check(call)); });
      }
    }
  }
}

TEST(Threads, NoneIsStartedUnlessTheHostAllowsIt) {
  in_fresh_process([] {
    for (const Route route : kRoutes) {
      expect_all_right(Context({.threading = Threading::kCallingThread, .route = route}));
      expect_all_right(Context({.threads = 1, .route = route}));
      expect_all_right(Context({.threads = 4,
                                .threading = Threading::kHostCallback,
                                .parallel_for = run_backwards,
                                .route = route}));
    }
    EXPECT_EQ(threads_in_process(), 1);
    const Context parallel;
    expect_all_right(parallel);
    EXPECT_EQ(threads_in_process() > 1, parallel.threads() > 1);
  });
}

TEST(Threads, MoreThanTheMachineHasPrintNothing) {
  in_fresh_process([] {
    for (const Route route : kRoutes) {
      expect_all_right(Context({.threads = limits::kMaxThreads, .route = route}));
    }
    const tbb::global_control one(tbb::global_control::max_allowed_parallelism, 1);
    expect_all_right(Context({.threads = 8, .route = Route::kHighway}));
  });
}

TEST(Threads, TheHostMayLowerTbbsLimitAfterMakingAContext) {
  in_fresh_process([] {
    const Context context({.route = Route::kHighway});
    const tbb::global_control one(tbb::global_control::max_allowed_parallelism, 1);
    expect_all_right(context);
  });
}

TEST(HostCallback, IsInvokedOnTheCallerAndNeverNested) {
  const std::thread::id caller = std::this_thread::get_id();
  for (const Route route : kRoutes) {
    int loops = 0;
    std::atomic<int> depth = 0;
    const auto parallel_for = [&](int count, Task task, void* data) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      EXPECT_EQ(++depth, 1);
      EXPECT_LE(count, 3);
      ++loops;
      run_on_new_threads(count, task, data);
      --depth;
    };
    expect_all_right(Context({.threads = 3,
                              .threading = Threading::kHostCallback,
                              .parallel_for = parallel_for,
                              .route = route}));
    EXPECT_GE(loops, 10);
  }
}

TEST(HostCallback, ThatThrowsFailsTheCallAndNothingElse) {
  for (const Route route : kRoutes) {
    int mode = 0;
    bool threw = false;
    const auto parallel_for = [&](int count, Task task, void* data) {
      if (mode == 0) return run_backwards(count, task, data);
      threw = true;
      task(data, 0);
      if (mode == 1) throw std::runtime_error("the pool is closed");
      throw mode;
    };
    const Context context({.threads = 3,
                           .threading = Threading::kHostCallback,
                           .parallel_for = parallel_for,
                           .route = route});
    int failures = 0;
    for (const Workload& workload : workloads()) {
      const Workload::Call call = workload.prepare(context);
      for (mode = 2; mode > 0; --mode) {
        try {
          call(workload.make_output().view);
          EXPECT_FALSE(threw) << workload.name;
        } catch (const Error& error) {
          ++failures;
          EXPECT_EQ(error.code(), ErrorCode::kBackend);
          EXPECT_STREQ(error.argument(), "parallel_for");
          EXPECT_TRUE(std::strstr(error.what(), mode == 1 ? "the pool is closed" : "unknown"));
        }
        threw = false;
      }
      EXPECT_TRUE(workload.check(call));
    }
    EXPECT_GE(failures, 20);
  }
}

TEST(ContextOptions, AreChecked) {
  const auto make = [](const ContextOptions& options) { return [=] { Context{options}; }; };
  EXPECT_TRUE(refused("threads", "is -1", make({.threads = -1})));
  EXPECT_TRUE(refused("threads", "is 4097", make({.threads = limits::kMaxThreads + 1})));
  EXPECT_TRUE(
      refused("threads", "0 or 1", make({.threads = 2, .threading = Threading::kCallingThread})));
  EXPECT_TRUE(refused("parallel_for", "is empty", make({.threading = Threading::kHostCallback})));
  EXPECT_TRUE(refused("parallel_for", "is set", make({.parallel_for = run_backwards})));
  EXPECT_TRUE(refused("threading", "is 9", make({.threading = Threading{9}})));
  EXPECT_TRUE(refused("route", "is 9", make({.route = Route{9}})));
}

}  // namespace
}  // namespace qfuse::test
