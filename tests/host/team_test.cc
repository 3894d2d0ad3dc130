// Threads that stay for a run of ops, and hosts whose threads enter an op together. No context here
// is on oneTBB, whose synchronization ThreadSanitizer cannot see.

#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <chrono>
#include <ctime>
#include <map>
#include <stdexcept>
#include <thread>
#include <vector>

#include "qfuse/c_api.h"
#include "tests/product/tester.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using HostTask = void (*)(void*, int);

// Each is long enough for many threads of a team.
std::vector<Case> team_cases() {
  return {{.input = {1, 14, 14, 32}, .weights = {3, 3, 32, 64}, .padding = Padding::same()},
          {.input = {1, 28, 28, 96}, .weights = {3, 3, 1, 96}, .groups = 96},
          {.form = Form::kMatMul, .input = {40, 128}, .weights = {128, 256}}};
}

Context on_host(int threads, ParallelFor parallel_for, Route route = Route::kAuto) {
  return Context({.threads = threads,
                  .threading = Threading::kHostCallback,
                  .parallel_for = std::move(parallel_for),
                  .route = route});
}

void check_team_cases(const Context& context) {
  for (const Case& c : team_cases()) EXPECT_TRUE(Tester(c, 1).check(context));
}

TEST(HeldThreads, GiveRightResultsOnAnyPool) {
  const std::map<std::string, ParallelFor> pools{
      {"new threads", run_on_new_threads},
      {"in turn, on the caller",
       [](int count, HostTask task, void* data) {
         while (count-- > 0) task(data, count);
       }},
      {"in turn, the caller last",
       [](int count, HostTask task, void* data) {
         for (int index = 1; index < count; ++index) std::jthread(task, data, index).join();
         task(data, 0);
       }},
      {"never on the caller", [](int count, HostTask task, void* data) {
         std::vector<std::jthread> threads;
         threads.reserve(count);
         while (count-- > 0) threads.emplace_back(task, data, count);
       }}};
  std::vector<Context> contexts{Context({.threading = Threading::kCallingThread})};
  for (const auto& [name, pool] : pools) contexts.push_back(on_host(7, pool));
  contexts.push_back(on_host(7, run_on_new_threads, Route::kOneDnn));
  for (const Context& context : contexts) {
    int calls = 0;
    context.hold_threads([&, caller = std::this_thread::get_id()] {
      ++calls;
      EXPECT_EQ(std::this_thread::get_id(), caller);
      context.hold_threads([&] { check_team_cases(context); });
    });
    EXPECT_EQ(calls, 1);
  }
}

TEST(HeldThreads, AreStartedOnceForAllOps) {
  for (const Route route : {Route::kHighway, Route::kOneDnn}) {
    int launches = 0;
    const auto counting = [&](int count, HostTask task, void* data) {
      ++launches;
      task(data, 0);
      run_on_new_threads(count - 1, task, data);
    };
    const Context context = on_host(2, counting, route);
    const Tester tester({.form = Form::kMatMul, .input = {64, 256}, .weights = {256, 512}}, 1);
    context.hold_threads([&] {
      for (int i = 0; i < 3; ++i) EXPECT_TRUE(tester.check(context));
    });
    EXPECT_LE(launches, 1);
    launches = 0;
    EXPECT_TRUE(tester.check(context));
    EXPECT_GE(launches, 1);
  }
}

TEST(HeldThreads, PassOnWhatTheHostThrows) {
  const Context context = on_host(2, run_on_new_threads);
  EXPECT_THROW(context.hold_threads([] { throw std::domain_error("own"); }), std::domain_error);
  const auto failing_loop = [&] {
    context.parallel_for(100, [](int index) {
      if (index == 70) throw std::domain_error("own");
    });
  };
  EXPECT_THROW(failing_loop(), std::domain_error);
  EXPECT_THROW(context.hold_threads(failing_loop), std::domain_error);
  EXPECT_TRUE(refused("work", "is empty", [&] { context.hold_threads({}); }));
  EXPECT_TRUE(refused("count", "is -1", [&] { context.parallel_for(-1, [](int) {}); }));
  context.hold_threads([&] { check_team_cases(context); });
}

// Each thread must take a task for the loop to end, so this also shows that sleepers are woken.
std::vector<std::thread::id> threads_of_a_stage(const Context& context, int threads) {
  std::vector<std::thread::id> ids(threads);
  std::barrier all_have_come(threads);
  context.parallel_for(threads, [&](int index) {
    ids[index] = std::this_thread::get_id();
    all_have_come.arrive_and_wait();
  });
  return ids;
}

template <typename Work>
void on_each_thread(int threads, const Work& work) {
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (int index = 0; index < threads; ++index) running.emplace_back(work, index);
}

TEST(ThreadGroups, SleepWhileTheyHaveNoWork) {
  const Context context({.threading = Threading::kCallingThread});
  const ThreadGroup group(context, 4);
  on_each_thread(4, [&](int index) {
    group.run(index, [&] {
      threads_of_a_stage(context, 4);
      // Three threads that went on spinning would take at least as long as the pause.
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(std::chrono::milliseconds(400));
      EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
      threads_of_a_stage(context, 4);
    });
  });
}

TEST(ThreadGroups, RunEachCallOnceAndReturnWhenItHasEnded) {
  const Context context({.threading = Threading::kCallingThread});
  for (const int threads : {1, 2, 7, 33, 130}) {
    constexpr int kRounds = 60;
    const ThreadGroup group(context, threads);
    std::vector<std::vector<int>> counts(kRounds, std::vector<int>(200));
    on_each_thread(threads, [&](int index) {
      for (std::vector<int>& of_round : counts) {
        group.run(index, [&] {
          EXPECT_EQ(context.threads(), threads);
          context.parallel_for(200, [&](int item) { ++of_round[item]; });
          context.parallel_for(3, [&](int item) { of_round[item] *= 5; });
        });
        EXPECT_EQ(of_round[2] + of_round[199], 6);
      }
    });
  }
}

TEST(ThreadGroups, RunOpsOnThreadsThatComeInAnyOrder) {
  for (const Route route : {Route::kHighway, Route::kOneDnn}) {
    const Context context({.threading = Threading::kCallingThread, .route = route});
    const ThreadGroup group(context, 7);
    int calls = 0;
    const auto work = [&] {
      ++calls;
      check_team_cases(context);
    };
    on_each_thread(7, [&](int index) { group.run(index, work); });
    for (int index = 6; index >= 0; --index) group.run(index, work);
    EXPECT_EQ(calls, 2);
    EXPECT_THROW(group.run(0, [] { throw std::domain_error("own"); }), std::domain_error);
    group.run(1, work);
    EXPECT_EQ(calls, 2);
    EXPECT_TRUE(refused("index", "is 7", [&] { group.run(7, work); }));
    EXPECT_TRUE(refused("threads", "is 0", [&] { ThreadGroup(context, 0); }));
  }
}

TEST(CApi, HoldsThreadsAndRunsGroups) {
  struct State {
    qfuse_context* context = nullptr;
    std::atomic<int> total = 0;
  } state;
  qfuse_context_options options{};
  options.struct_size = sizeof options;
  options.threading = QFUSE_THREADING_CALLING_THREAD;
  ASSERT_EQ(qfuse_context_create(&options, &state.context, nullptr), QFUSE_OK);
  const auto work = [](void* user) {
    const auto add = [](void* same, int index) { static_cast<State*>(same)->total += index; };
    EXPECT_EQ(
        qfuse_context_parallel_for(static_cast<State*>(user)->context, 10, add, user, nullptr),
        QFUSE_OK);
  };
  EXPECT_EQ(qfuse_context_hold_threads(state.context, work, &state, nullptr), QFUSE_OK);
  EXPECT_EQ(qfuse_context_hold_threads(state.context, nullptr, &state, nullptr),
            QFUSE_INVALID_ARGUMENT);
  qfuse_thread_group* group = nullptr;
  EXPECT_EQ(qfuse_thread_group_create(state.context, -1, &group, nullptr), QFUSE_INVALID_ARGUMENT);
  ASSERT_EQ(qfuse_thread_group_create(state.context, 3, &group, nullptr), QFUSE_OK);
  on_each_thread(3, [&](int index) {
    EXPECT_EQ(qfuse_thread_group_run(group, index, work, &state, nullptr), QFUSE_OK);
  });
  EXPECT_EQ(qfuse_thread_group_run(group, 3, work, &state, nullptr), QFUSE_INVALID_ARGUMENT);
  EXPECT_EQ(state.total, 90);
  qfuse_thread_group_destroy(group);
  qfuse_context_destroy(state.context);
}

}  // namespace
}  // namespace qfuse::test
