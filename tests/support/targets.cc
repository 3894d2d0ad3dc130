#include "tests/support/targets.h"

#include <gtest/gtest.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstdlib>
#include <string>
#include <thread>

#include "lib/cpu/simd.h"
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

bool own_kernels_have_vnni() {
#if defined(__x86_64__)
  const std::string target = system_info().highway_target;
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (target == "AVX3")
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
  return target == "AVX2" && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
#else
  return false;
#endif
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
