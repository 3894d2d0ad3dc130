// Runs each case in data/ on each route, as a test named ROUTE/OP.CASE.

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <string>
#include <vector>

#include "tools/cases/check.h"
#include "tools/cases/runner.h"
#include "tools/tf_ops/ops.h"

namespace qfuse::cases {
namespace {

#if defined(__x86_64__)
constexpr bool kHasNoReferenceKernels = true;
#else
constexpr bool kHasNoReferenceKernels = false;
#endif

struct NamedRoute {
  const char* name;
  Route route;
  bool strict;
};

constexpr std::array kRoutes = {
    NamedRoute{"Auto", Route::kAuto, kHasNoReferenceKernels},
    NamedRoute{"OneDnn", Route::kOneDnn, kHasNoReferenceKernels},
    NamedRoute{"OneDnnMatMul", Route::kOneDnnMatMul, false},
    NamedRoute{"Highway", Route::kHighway, false},
};

const std::vector<CaseFile>& case_files() {
  static const std::vector<CaseFile> files = [] {
    std::vector<CaseFile> read;
    for (const tf_ops::Op& op : tf_ops::all_ops()) {
      read.push_back(
          read_case_file(QFUSE_TESTS_DIR "/conformance/data/" + std::string(op.name) + ".json"));
    }
    return read;
  }();
  return files;
}

class CaseTest : public testing::Test {
 public:
  CaseTest(Runner& runner, const CaseFile& file, const Case& test_case)
      : runner_(runner), file_(file), case_(test_case) {}

  void TestBody() override {
    ASSERT_TRUE(has_expectation(case_));
    const Result result = runner_.run(file_, case_);
    EXPECT_EQ(find_mismatch(case_, result).value_or(""), "") << "on " << result.implementation;
  }

 private:
  Runner& runner_;
  const CaseFile& file_;
  const Case& case_;
};

TEST(ConformanceData, IsComplete) {
  std::size_t cases = 0;
  for (const CaseFile& file : case_files()) cases += file.cases.size();
  EXPECT_EQ(case_files().size(), 32U);
  EXPECT_EQ(cases, 498U);
}

int run_all_cases() {
  // A route's cases share one context, so that a cache key which lacks a field shows.
  std::deque<Runner> runners;
  for (const NamedRoute& route : kRoutes) {
    Runner& runner =
        runners.emplace_back(ContextOptions{.route = route.route, .strict = route.strict});
    for (const CaseFile& file : case_files()) {
      const std::string suite = route.name + ("/" + file.op);
      for (const Case& test_case : file.cases) {
        testing::RegisterTest(suite.c_str(), test_case.name.c_str(), nullptr, nullptr, __FILE__,
                              __LINE__, [&] { return new CaseTest(runner, file, test_case); });
      }
    }
  }
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace qfuse::cases

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  return qfuse::cases::run_all_cases();
} catch (const std::exception& error) {
  std::cerr << "cannot load the cases: " << error.what() << '\n';
  return EXIT_FAILURE;
}
