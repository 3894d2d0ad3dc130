// How a context uses a tuning file, or says why it does not.

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <regex>

#include "qfuse/c_api.h"
#include "tests/product/tester.h"

namespace qfuse::test {
namespace {

using enum TuningState;

std::string entry(const char* kernel, int rows, int threads = 1) {
  return std::string(kernel) + " matmul M=" + std::to_string(rows) +
         " K=64 N=80 src=uint8 dst=uint8 route=auto threads=" + std::to_string(threads) + "\n";
}

Case layer(std::int64_t rows, std::int64_t columns = 80) {
  return {.form = Form::kMatMul, .input = {rows, 64}, .weights = {64, columns}};
}

std::string_view kernel_for(const Context& context, const Case& c) {
  const Tester tester(c, 0);
  EXPECT_TRUE(tester.check(context));
  return tester.plan(context).kernel();
}

class TuningFile : public testing::Test {
 protected:
  ~TuningFile() override {
    unsetenv("QFUSE_TUNING");
    unlink(path_.c_str());
  }

  Context context_with(const std::string& text, int threads = 1) {
    std::ofstream(path_, std::ios::binary) << text;
    return Context({.threads = threads, .tuning_file = path_});
  }

  void expect_ignored(const Context& context, TuningState state, const std::string& words) {
    EXPECT_EQ(context.cache_stats().tuning, state) << context.tuning_report();
    EXPECT_NE(context.tuning_report().find(words), std::string::npos) << context.tuning_report();
    EXPECT_EQ(kernel_for(context, layer(4)), default_);
  }

  const std::string path_ = testing::TempDir() + "qfuse-tuning-" + std::to_string(getpid());
  const std::string good_ = tuning_header() + entry("gemm-widened", 4) + "end\n";
  const std::string_view default_ = kernel_for(Context(), layer(4));
};

TEST_F(TuningFile, AShapeFollowsTheNearestMeasuredOneOfItsLayer) {
  const std::string text = tuning_header() + entry("gemm-widened", 4) + entry("gemm-packed", 100) +
                           entry("gemm-inner-sums", 4, 4) + "end\n";
  const Context context = context_with(text);
  EXPECT_EQ(context.cache_stats().tuning, kInUse);
  for (const int rows : {1, 4, 19}) EXPECT_EQ(kernel_for(context, layer(rows)), "gemm-widened");
  for (const int rows : {21, 100, 300}) EXPECT_EQ(kernel_for(context, layer(rows)), "gemm-packed");
  EXPECT_EQ(kernel_for(context, layer(4, 96)), kernel_for(Context(), layer(4, 96)));
  EXPECT_EQ(kernel_for(context_with(text, 3), layer(100)), "gemm-inner-sums");
}

TEST_F(TuningFile, AnImageFollowsOneOfAnotherSizeAndPadding) {
  const Context context =
      context_with(tuning_header() +
                   "gemm-packed convolution N=1 H=8 W=8 C=8 OC=8 groups=8 kernel=3x3 strides=2x2 "
                   "padding=0,1,0,1 "
                   "src=uint8 dst=uint8 route=auto threads=1\nend\n");
  EXPECT_EQ(kernel_for(context, {.input = {2, 9, 9, 8},
                                 .weights = {3, 3, 1, 8},
                                 .strides = {2, 2},
                                 .padding = Padding::same(),
                                 .groups = 8}),
            "gemm-packed");
}

TEST_F(TuningFile, NeverSelectsAKernelThatIsUnable) {
  for (const char* kernel : {"winograd", "depthwise"}) {
    EXPECT_EQ(kernel_for(context_with(tuning_header() + entry(kernel, 4) + "end\n"), layer(4)),
              default_);
  }
}

TEST_F(TuningFile, LeavesTheRouteInCharge) {
  context_with(tuning_header() + entry("onednn-convolution", 4) + "end\n");
  EXPECT_EQ(kernel_for(Context({.tuning_file = path_}), layer(4)), "onednn-convolution");
  EXPECT_EQ(kernel_for(Context({.route = Route::kOneDnnMatMul, .tuning_file = path_}), layer(4)),
            "onednn-matmul");
  EXPECT_EQ(kernel_for(Context({.route = Route::kHighway, .tuning_file = path_}), layer(4)),
            kernel_for(Context({.route = Route::kHighway}), layer(4)));
}

TEST_F(TuningFile, ReadsAsAnEditorOnWindowsSavesIt) {
  const std::string text =
      "\xEF\xBB\xBF" + std::regex_replace(good_, std::regex("\n"), " \r\n\r\n  ");
  EXPECT_EQ(kernel_for(context_with(text), layer(4)), "gemm-widened");
}

TEST_F(TuningFile, OneThatCannotBeUsedSaysWhyAndChangesNothing) {
  const auto changed = [&](const char* from, const char* to) {
    return context_with(std::regex_replace(good_, std::regex(from), to));
  };
  expect_ignored(Context(), kNone, "no tuning file");
  expect_ignored(Context({.tuning_file = path_}), kUnreadable, "No such file");
  expect_ignored(Context({.tuning_file = "/"}), kUnreadable, "directory");
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  expect_ignored(Context({.tuning_file = path_}), kUnreadable, "not used");
  unlink(path_.c_str());
  expect_ignored(changed("qfuse-tuning 1", "qfuse-tuning 2"), kStale, "qfuse-tuning \"2\"");
  expect_ignored(changed("onednn 3", "onednn 2"), kStale, "onednn \"2");
  expect_ignored(changed("\nqfuse ", "\nqfuse 9"), kStale, "qfuse \"9");
  expect_ignored(changed("cpu ", "cpu \x1b"), kForeign, "cpu \"?");
  expect_ignored(changed("isa ", "isa other "), kForeign, "isa \"other");
  expect_ignored(changed("M=4", "M=x"), kDamaged, "line 6");
  expect_ignored(changed("gemm-widened", "gemm-wide"), kDamaged, "line 6");
  expect_ignored(context_with(good_ + good_), kDamaged, "line 8");
  expect_ignored(context_with("{}"), kDamaged, "starts with qfuse-tuning");
  for (std::size_t size = 0; size + 1 < good_.size(); ++size) {
    EXPECT_EQ(context_with(good_.substr(0, size)).cache_stats().tuning, kDamaged) << size;
  }
  std::filesystem::resize_file(path_, 17 << 20);
  expect_ignored(Context({.tuning_file = path_}), kDamaged, "the limit is");
}

TEST_F(TuningFile, TheEnvironmentNamesItUnlessTheOptionDoes) {
  context_with(good_);
  setenv("QFUSE_TUNING", path_.c_str(), 1);
  EXPECT_EQ(kernel_for(Context(), layer(4)), "gemm-widened");
  expect_ignored(Context({.tuning_file = "/none"}), kUnreadable, "/none");
}

TEST_F(TuningFile, IsAnOptionInCToo) {
  context_with(good_);
  qfuse_context_options options{};
  options.struct_size = sizeof(options);
  options.tuning_file = path_.c_str();
  qfuse_context* context = nullptr;
  ASSERT_EQ(qfuse_context_create(&options, &context, nullptr), QFUSE_OK);
  qfuse_cache_stats stats{};
  stats.struct_size = sizeof(stats);
  ASSERT_EQ(qfuse_context_cache_stats(context, &stats, nullptr), QFUSE_OK);
  EXPECT_EQ(stats.tuning, QFUSE_TUNING_IN_USE);
  EXPECT_TRUE(std::string(stats.tuning_report).starts_with(path_ + " is in use"));
  qfuse_context_destroy(context);

  qfuse_error error;
  options.kernel = "none";
  EXPECT_EQ(qfuse_context_create(&options, &context, &error), QFUSE_INVALID_ARGUMENT);
  EXPECT_STREQ(error.argument, "kernel");
  options.kernel = nullptr;
  options.reproducible = options.allow_saturation = 1;
  EXPECT_EQ(qfuse_context_create(&options, &context, &error), QFUSE_INVALID_ARGUMENT);
  EXPECT_STREQ(error.argument, "reproducible");
}

}  // namespace
}  // namespace qfuse::test
