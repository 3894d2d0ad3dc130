#include "tests/host/process.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <latch>
#include <thread>
#include <vector>

namespace qfuse::test {
namespace {

constexpr unsigned kWatchdogSeconds = 240;

// GoogleTest is silent in a child.
int report_failures() {
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  return result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace

Watchdog::Watchdog() { alarm(kWatchdogSeconds); }
Watchdog::~Watchdog() { alarm(0); }

void in_fresh_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto child = [&] {
    const Watchdog watchdog;
    std::fflush(stdout);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    EXPECT_NO_THROW(body());
    std::exit(report_failures());
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(EXIT_SUCCESS), testing::Eq(std::string()));
}

void in_forked_child(const std::function<void()>& body) {
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    const Watchdog watchdog;
    EXPECT_NO_THROW(body());
    _exit(report_failures());
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      work(index);
    });
  }
}

int threads_in_process() {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

void cap_memory(std::size_t bytes) {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = pages * sysconf(_SC_PAGESIZE) + bytes;
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

}  // namespace qfuse::test
