#include "tests/support/targets.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "lib/support/simd.h"
#include "qfuse/info.h"

namespace qfuse::test {

void for_each_highway_target(const std::function<void()>& test) {
  const auto choose = [](std::int64_t target) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  };
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    choose(target);
    EXPECT_EQ(system_info().highway_target, hwy::TargetName(target));
    test();
    // An emulated CPU is there for its best target. The others run natively.
    if (std::getenv("QFUSE_TEST_ISA") != nullptr) break;
  }
  choose(0);
}

void run_on_new_threads(int count, void (*task)(void*, int), void* data) {
  std::vector<std::jthread> threads;
  for (int index = 1; index < count; ++index) threads.emplace_back(task, data, index);
  task(data, 0);
}

std::vector<Context> contexts_on_1_2_and_5_threads(ContextOptions options) {
  std::vector<Context> contexts;
  for (const int threads : {1, 2, 5}) {
    options.threads = threads;
    if (threads == 5) {
      options.threading = Threading::kHostCallback;
      options.parallel_for = run_on_new_threads;
    }
    contexts.emplace_back(options);
  }
  return contexts;
}

}  // namespace qfuse::test
