// A forked child uses what it inherited, and makes more, whatever its parent was doing.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

TEST(Fork, BeforeTheFirstRunLeavesEverythingUsable) {
  in_fresh_process([] {
    std::vector<Workload::Call> calls;
    for (const Route route : kRoutes) {
      const Context context({.threads = 2, .route = route});
      for (const Workload& workload : products()) calls.push_back(workload.prepare(context));
    }
    EXPECT_EQ(threads_in_process(), 1);
    in_forked_child([&] {
      for (std::size_t i = 0; i < calls.size(); ++i) {
        EXPECT_TRUE(products()[i % products().size()].check(calls[i]));
      }
      EXPECT_EQ(Context({.threads = 2}).threads(), 2);
    });
  });
}

TEST(Fork, LaterTheChildStaysOffTheParentsWorkers) {
  in_fresh_process([] {
    for (const Route route : kRoutes) {
      std::vector<Context> contexts{
          Context({.threads = 2, .route = route}),
          Context({.threading = Threading::kCallerArena, .route = route}),
          Context({.threading = Threading::kCallingThread, .route = route})};
      for (const Context& context : contexts) expect_all_right(context, products());
      in_forked_child([&] {
        contexts.push_back(Context({.threads = 2, .route = route}));
        EXPECT_EQ(contexts.back().threads(), 1);
        for (const Context& context : contexts) expect_all_right(context, products());
        EXPECT_EQ(threads_in_process(), 1);
        contexts.clear();
      });
    }
  });
}

TEST(Fork, WhileOtherThreadsBuildPackAndCount) {
  in_fresh_process([] {
    constexpr int kDepth = 64;
    const std::vector<std::int8_t> weights(std::size_t{kDepth} * kDepth, 3);
    const std::vector<std::uint8_t> input(std::size_t{kDepth} * kDepth, 5);
    const auto is_right = [&](const MatMul& op, int rows) {
      std::vector<std::int32_t> sums(static_cast<std::size_t>(rows) * kDepth);
      op.run(view(input.data(), {rows, kDepth}), view(sums.data(), {rows, kDepth}));
      return sums == std::vector<std::int32_t>(sums.size(), 3 * 5 * kDepth);
    };
    // With no room in either cache, the other threads spend most of their time in builds.
    set_onednn_cache_capacity(0);
    const Context context(
        {.threads = 2, .cache_capacity = 0, .route = Route::kOneDnn, .keep_totals = true});
    const auto make = [&] { return MatMul(context, view(weights.data(), {kDepth, kDepth})); };
    const MatMul inherited = make();
    std::atomic<bool> done = false;
    on_threads(3, [&](int thread) {
      while (thread > 0 && !done) EXPECT_TRUE(is_right(make(), thread));
      for (int round = 0; thread == 0 && round < 40; ++round) {
        in_forked_child([&] {
          EXPECT_TRUE(is_right(inherited, 1));
          EXPECT_TRUE(is_right(make(), 2));
          EXPECT_FALSE(context.totals().empty());
          context.clear_cache();
        });
      }
      done = true;
    });
  });
}

TEST(Fork, DoesNotWaitForAThreadThatIsInTheHostsCallback) {
  in_fresh_process([] {
    for (const Route route : kRoutes) {
      // Each callback of the parent waits for a fork on another thread.
      std::atomic<int> forks = 0;
      bool is_child = false;
      const auto fork_beside = [&] {
        if (is_child) return;
        std::thread([&] { in_forked_child([] {}); }).join();
        ++forks;
      };
      const Context context({.threads = 2,
                             .threading = Threading::kHostCallback,
                             .parallel_for =
                                 [&](int count, void (*task)(void*, int), void* data) {
                                   fork_beside();
                                   run_on_new_threads(count, task, data);
                                 },
                             .route = route,
                             .observer = [&](const Event&) { fork_beside(); }});
      expect_all_right(context, products());
      EXPECT_GT(forks, 0);
      in_forked_child([&] {
        is_child = true;
        expect_all_right(context, products());
      });
    }
  });
}

}  // namespace
}  // namespace qfuse::test
