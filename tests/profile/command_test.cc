#include "tools/profile/command.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "tests/profile/samples.h"
#include "tools/profile/read/progress.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

using Json = nlohmann::json;

class ProfileCommand : public testing::Test {
 protected:
  void TearDown() override {
    static_cast<void>(std::remove(input_.c_str()));
    static_cast<void>(std::remove(page_.c_str()));
  }

  void give(std::string_view contents) {
    std::ofstream(input_, std::ios::binary) << contents;
    options_.file = input_;
  }

  int run() {
    std::ostringstream out;
    std::ostringstream err;
    const int status = run_command(options_, out, err);
    out_ = out.str();
    err_ = err.str();
    return status;
  }

  std::string input_ = fmt::format("{}qfuse-profile-{}.log", testing::TempDir(), getpid());
  std::string page_ = input_ + ".html";
  Options options_;
  std::string out_;
  std::string err_;
};

TEST_F(ProfileCommand, RealLogsGiveTheCountedFigures) {
  const Json logs = Json::parse(read_file(data_path("expected.json")));
  ASSERT_EQ(logs.size(), 3U);
  options_.json = true;
  options_.capacities = {8, 16, 32, 64};
  for (auto log = logs.begin(); log != logs.end(); ++log) {
    SCOPED_TRACE(log.key());
    options_.file = data_path(log.key());
    ASSERT_EQ(run(), 0) << err_;
    const Json report = Json::parse(out_);
    for (const char* field : {"executions", "hits", "misses", "reference_executions"}) {
      EXPECT_EQ(report.at(field), log->at(field)) << field;
    }
    const Json reruns = log->value("misses_when_rerun_at_capacity", Json::object());
    EXPECT_EQ(report.at("estimated"), reruns.empty());
    for (auto rerun = reruns.begin(); rerun != reruns.end(); ++rerun) {
      EXPECT_EQ(report.at("misses_at_capacity").at(rerun.key()), *rerun) << rerun.key();
    }
  }
}

TEST_F(ProfileCommand, TheSummaryFitsAScreen) {
  for (const char* name : {"pytorch-onednn-3.12.log", "tensorflow-int8-timestamps.log"}) {
    options_.file = data_path(name);
    ASSERT_EQ(run(), 0);
    const std::vector<std::string_view> lines = split(out_, '\n');
    EXPECT_LE(lines.size(), 36U);
    for (std::size_t i = 1; i < lines.size(); ++i) EXPECT_LE(lines[i].size(), 100U) << lines[i];
  }
  EXPECT_TRUE(contains(out_, "\n\nReference kernels: 60 runs"));
  EXPECT_TRUE(contains(out_, "(an estimate)"));
}

TEST_F(ProfileCommand, ReadsStandardInput) {
  ASSERT_NE(std::freopen(data_path("pytorch-onednn-3.12.log").c_str(), "rb", stdin), nullptr);
  options_.file = "-";
  ASSERT_EQ(run(), 0);
  EXPECT_TRUE(contains(out_, "standard input: oneDNN log, 90 keys, 3 lines skipped"));
}

TEST_F(ProfileCommand, ChecksSetTheExitStatus) {
  options_.file = data_path("pytorch-onednn-3.12.log");
  options_.fail_on_reference = true;
  options_.min_hit_rate = 0.875;
  EXPECT_EQ(run(), 0);
  options_.min_hit_rate = 0.876;
  EXPECT_EQ(run(), 1);
  EXPECT_TRUE(contains(err_, "hit rate is 0.875, below --min-hit-rate 0.876"));
  EXPECT_TRUE(contains(out_, "630 hits"));

  options_.min_hit_rate.reset();
  options_.file = data_path("tensorflow-int8-timestamps.log");
  EXPECT_EQ(run(), 1);
  EXPECT_TRUE(contains(err_, "60 executions used a reference kernel"));
  give(log_line("create:cache_miss", "1x8:8x8", "ref:any"));
  EXPECT_EQ(run(), 2);
  EXPECT_TRUE(contains(err_, "needs executions"));
}

TEST_F(ProfileCommand, RefusesBadOptionsAndFiles) {
  const auto refusal = [&] { return run() == 2 ? err_ : "accepted"; };
  options_.file = input_;
  EXPECT_TRUE(contains(refusal(), "No such file"));
  options_.file = testing::TempDir();
  EXPECT_TRUE(contains(refusal(), "Is a directory"));

  give("");
  options_.html = page_;
  EXPECT_TRUE(contains(refusal(), "ONEDNN_VERBOSE=2"));
  EXPECT_FALSE(std::ifstream(page_).is_open());

  give(log_line("exec"));
  options_.html = input_;
  EXPECT_TRUE(contains(refusal(), "would overwrite"));
  EXPECT_EQ(read_file(input_), log_line("exec"));
  options_.html = input_ + "/page.html";
  EXPECT_TRUE(contains(refusal(), "cannot write"));

  for (const double rate : {95.0, -0.1, std::nan("")}) {
    options_.min_hit_rate = rate;
    EXPECT_TRUE(contains(refusal(), "expected a fraction from 0 to 1"));
  }
  options_.capacities = {8, -1};
  EXPECT_TRUE(contains(refusal(), "--capacity is -1"));
}

TEST_F(ProfileCommand, TextFromALogStaysText) {
  give(log_line("exec", "<img src=x>\x1b[2J\xff", "ref:</script>\a"));
  options_.html = page_;
  ASSERT_EQ(run(), 0);
  EXPECT_TRUE(contains(out_, R"(<img src=x>\x1b[2J\xff)"));
  EXPECT_EQ(out_.find_first_of("\x1b\a\xff"), std::string::npos);

  const std::string page = read_file(page_);
  EXPECT_TRUE(contains(page, "&#60;img src=x&#62;"));
  EXPECT_EQ(page.find("<img"), std::string::npos);
  EXPECT_EQ(page.find("</script>"), page.rfind("</script>"));
  EXPECT_EQ(printable_path("caf\xc3\xa9\x1b\xc2\x9b"), "caf\xc3\xa9\\x1b\\xc2\\x9b");
}

TEST_F(ProfileCommand, ThePageIsSelfContained) {
  options_.file = data_path("matmul-onednn-2.3.log");
  options_.html = page_;
  ASSERT_EQ(run(), 0);
  const std::string page = read_file(page_);
  EXPECT_TRUE(contains(page, "capacity 8: 172 misses"));
  EXPECT_TRUE(contains(page, "matmul M=* K=64 N=96"));
  for (const char* reference : {"://", "href=", "url(", "nan"}) {
    EXPECT_EQ(page.find(reference), std::string::npos) << reference;
  }
}

TEST(Progress, AppearsOnlyOnLongRunsAndErasesItself) {
  std::ostringstream terminal;
  Progress(terminal, 4000, std::chrono::hours(1)).advance(1000);
  EXPECT_EQ(terminal.str(), "");
  Progress(terminal, 4000, std::chrono::hours(0)).advance(1000);
  EXPECT_EQ(terminal.str(), "\r\x1b[KRead 1.00 kB of 4.00 kB (25.0%)\r\x1b[K");
}

}  // namespace
}  // namespace qfuse::profile
