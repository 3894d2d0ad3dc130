// What a host may do around qfuse: destroy things in any order, exit, and set its own
// floating-point environment.

#include <gtest/gtest.h>

#include <cfenv>
#include <cstring>
#include <memory>
#include <optional>

#include "tests/host/process.h"
#include "tests/host/workloads.h"
#include "tests/support/targets.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace qfuse::test {
namespace {

// Made before main(), and so destroyed after the statics of oneDNN and TBB.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Context static_context({.threads = 2, .route = Route::kOneDnn});
std::vector<Workload::Call> static_calls;

TEST(Exit, DestroysStaticContextsOpsAndPlans) {
  in_fresh_process([] {
    static const Context local({.route = Route::kOneDnn});
    thread_local const Context of_thread;
    for (const Context& context : {static_context, local, of_thread}) {
      for (const Workload& workload : workloads()) {
        EXPECT_TRUE(workload.check(static_calls.emplace_back(workload.prepare(context))));
      }
    }
  });
}

TEST(Lifetime, OpsAndPlansOutliveTheirContext) {
  for (const Route route : kRoutes) {
    for (const Workload& workload : products()) {
      auto host_state = std::make_shared<int>();
      const std::weak_ptr<int> watched = host_state;
      Workload::Call call = workload.prepare(
          Context({.route = route, .observer = [held = std::move(host_state)](const Event&) {}}));
      EXPECT_TRUE(workload.check(call));
      EXPECT_FALSE(watched.expired());
      call = nullptr;
      EXPECT_TRUE(watched.expired()) << "the last handle frees the context";
    }
  }
}

TEST(Lifetime, OneContextIsDestroyedWhileAnotherRunsTheSameKernels) {
  const Watchdog watchdog;
  const Context survivor({.route = Route::kOneDnn});
  std::optional<Context> first(Context({.route = Route::kOneDnn}));
  expect_all_right(*first);
  EXPECT_EQ(survivor.cache_stats().misses, 0U);
  on_threads(2, [&](int thread) {
    if (thread == 0) return expect_all_right(survivor);
    first.reset();
    expect_all_right(Context({.route = Route::kOneDnn}));
  });
  expect_all_right(survivor);
}

unsigned float_controls() {
#if defined(__x86_64__)
  return _mm_getcsr() & ~0x3FU;
#else
  return std::fegetround();
#endif
}

void expect_same_bits_after(void (*disturb)()) {
  for (const Route route : kRoutes) {
    // The host's threads inherit the caller's settings in the one, and have their own in the other.
    const auto on_disturbed_threads = [disturb](int count, void (*task)(void*, int), void* data) {
      on_threads(count, [&](int index) {
        disturb();
        task(data, index);
      });
    };
    for (const ContextOptions& options : {ContextOptions{.threads = 2, .route = route},
                                          ContextOptions{.threads = 2,
                                                         .threading = Threading::kHostCallback,
                                                         .parallel_for = on_disturbed_threads,
                                                         .route = route}}) {
      for (const Workload& workload : workloads()) {
        const GuardedTensor usual = workload.make_output();
        const GuardedTensor disturbed = workload.make_output();
        workload.prepare(Context({.threads = 2, .route = route}))(usual.view);
        disturb();
        const unsigned before = float_controls();
        workload.prepare(Context(options))(disturbed.view);
        const unsigned after = float_controls();
        std::fesetenv(FE_DFL_ENV);
        EXPECT_EQ(after, before) << workload.name;
        const std::size_t bytes = usual.size() * size_of(usual.view.type);
        EXPECT_EQ(std::memcmp(usual.view.data, disturbed.view.data, bytes), 0) << workload.name;
      }
    }
  }
}

TEST(FloatEnvironment, AnotherRoundingModeChangesNothing) {
  expect_same_bits_after([] { std::fesetround(FE_UPWARD); });
  expect_same_bits_after([] { std::fesetround(FE_TOWARDZERO); });
}

#if defined(__x86_64__)
TEST(FloatEnvironment, FlushToZeroChangesNothing) {
  expect_same_bits_after([] { _mm_setcsr(_mm_getcsr() | 0x8040); });
}

TEST(FloatEnvironment, TrapsDoNotFire) {
  expect_same_bits_after([] {
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
  });
}
#endif

}  // namespace
}  // namespace qfuse::test
