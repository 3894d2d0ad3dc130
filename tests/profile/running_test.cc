// Where the running time goes: rates, baselines and timelines.

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "tests/profile/samples.h"
#include "tools/profile/analyse/comparison.h"
#include "tools/profile/profile.h"
#include "tools/profile/render/chrome_trace.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

TEST(Rates, FollowFromTheKey) {
  EXPECT_EQ(work_of("matmul M=2 K=3 N=5 src=uint8 gated=yes").multiply_adds, 60);
  EXPECT_EQ(work_of("one_call_matmul B=7 M=2 K=3 N=5").multiply_adds, 210);
  // 4 by 3 output pixels, 6 channels, and 2 * 9 products for each.
  EXPECT_EQ(work_of("convolution N=2 H=9 W=7 C=4 OC=6 groups=2 kernel=3x3 strides=2x1 "
                    "padding=1,1,0,0 dilations=2x2")
                .multiply_adds,
            2 * 12 * 6 * 18);
  EXPECT_EQ(work_of("quantize N=100 type=float32").bytes, 400);
  EXPECT_EQ(work_of("max_pool input=1x4x4x8 type=uint8 window=2x2").bytes, 128);
  EXPECT_EQ(work_of("convolution N=1 H=1 W=1 strides=0x0 padding=0,0,0,0").multiply_adds, 0);
  EXPECT_EQ(work_of("other").bytes, 0);
}

TEST(Summary, LeadsWithWhatCostsMost) {
  const auto lead = [](double run, double miss, double pack) {
    const char* key = "matmul M=10 K=100 N=1000";
    const std::string text =
        render_text(profile_memory(trace_line("miss", key, {.duration_us = miss}) +
                                   trace_line("pack", key, {.duration_us = pack}) +
                                   trace_line("run", key, {.duration_us = run})),
                    "file", {});
    return text.substr(text.find("\n\n") + 2);
  };
  EXPECT_TRUE(lead(100, 1, 2).starts_with("Running"));
  EXPECT_TRUE(contains(lead(100, 1, 2), "10.0 GMAC/s  matmul K=100 N=1000\n"));
  EXPECT_TRUE(lead(1, 100, 2).starts_with("Creating"));
  EXPECT_TRUE(lead(1, 2, 100).starts_with("Packing"));
}

TEST(Summary, AFirstReleasesTraceOfKeptLayersHasNoRepeatedPacking) {
  std::string trace = repeat(
      trace_line("pack", "matmul M=42 K=8 N=8") + trace_line("run", "matmul M=42 K=8 N=8"), 8);
  EXPECT_EQ(profile_memory(trace).repeated_reorders.count, 7);
  for (int i = 0; i < 200; ++i)
    trace += trace_line("run", fmt::format("matmul M={} K=8 N=8", 8 + i % 16));
  EXPECT_EQ(profile_memory(trace).repeated_reorders.count, 0);
}

TEST(Baseline, ComparesTheTimeOfACallWhateverTheCountsAndThreads) {
  const Report before = profile_memory(
      repeat(trace_line("run", "a N=1 threads=1", {.duration_us = 10}), 5) +
      trace_line("run", "b", {.duration_us = 40}) + trace_line("run", "gone", {.duration_us = 1}));
  const Report now =
      profile_memory(repeat(trace_line("run", "a N=1 threads=2", {.duration_us = 30}), 2) +
                     trace_line("run", "b", {.duration_us = 20}));
  const Comparison result = compare(now, before, "before");
  ASSERT_EQ(result.keys.size(), 2U);
  EXPECT_EQ(result.keys[0].key, "a N=1");
  EXPECT_DOUBLE_EQ(result.keys[0].ratio(), 3);
  EXPECT_DOUBLE_EQ(result.now_ms / result.before_ms, 80.0 / 60);
  EXPECT_EQ(result.only_before, 1);
}

nlohmann::json timeline_of(std::string_view file) {
  std::ostringstream text;
  ChromeTrace timeline(text);
  profile(from_memory(file), {},
          [&](Source source, const Event& event) { timeline.add(source, event); });
  timeline.finish();
  return nlohmann::json::parse(text.str()).at("traceEvents");
}

TEST(ChromeTrace, PutsContextsOnOneClockAndThreadsOnTheirOwnTracks) {
  const auto events = timeline_of(
      R"({"format":"qfuse-trace","version":1,"context":"a","process":9,"start_us":100})"
      "\n"
      R"({"format":"qfuse-trace","version":1,"context":"b","process":9,"start_us":200})"
      "\n" +
      trace_line("hit", "op") + trace_line("miss", "op", {.duration_us = 4}) +
      R"({"event":"run","context":"b","time_us":1,"duration_us":2,"thread":8,"bytes":0,"key":"op","layer":"\"<b>\u001b"})");
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[0]["name"], "create: op");
  EXPECT_EQ(events[0]["ts"], 101.5);
  EXPECT_EQ(events[0]["tid"], 7);
  EXPECT_EQ(events[1]["name"], "\"<b>\x1b");
  EXPECT_EQ(events[1]["ts"], 201);
  EXPECT_EQ(events[1]["dur"], 2);
  EXPECT_EQ(events[1]["tid"], 8);
  EXPECT_EQ(events[1]["pid"], 9);
  EXPECT_EQ(timeline_of(log_line("exec") + log_line("exec"))[1]["ts"], 500);
}

/// Returns how many tracks there are.
std::size_t expect_nesting(const nlohmann::json& events) {
  const auto track = [](const nlohmann::json& e) {
    return std::pair<int, int>(e["pid"], e["tid"]);
  };
  const auto ns = [](double microseconds) { return std::llround(microseconds * 1000); };
  std::set<std::pair<int, int>> tracks;
  for (const nlohmann::json& a : events) {
    tracks.insert(track(a));
    EXPECT_GE(a["ts"], 0);
    const auto end = ns(a["ts"]) + ns(a["dur"]);
    for (const nlohmann::json& b : events) {
      const bool starts_within = ns(a["ts"]) < ns(b["ts"]) && ns(b["ts"]) < end;
      EXPECT_FALSE(starts_within && track(a) == track(b) && ns(b["ts"]) + ns(b["dur"]) > end)
          << a << b;
    }
  }
  return tracks.size();
}

std::string timed_log_line(double start_ms, double duration_ms) {
  return fmt::format(
      "onednn_verbose,v1,{:.6f},primitive,exec,cpu,matmul,gemm:jit,undef,src:u8::blocked:ab::f0,,,"
      "4x4:4x4,{}\n",
      1.7e12 + start_ms, duration_ms);
}

std::string timed_run(double start_us, double duration_us, std::int64_t thread = 7) {
  return fmt::format(R"({{"event":"run","context":"a","time_us":{},"duration_us":{},"thread":{},)"
                     R"("bytes":0,"key":"op"}})"
                     "\n",
                     start_us, duration_us, thread);
}

TEST(ChromeTrace, GivesALogAsManyTracksAsItHadThreads) {
  std::string log;
  for (int i = 0; i < 100; ++i) log += timed_log_line(i, 1.75);
  EXPECT_EQ(expect_nesting(timeline_of(log)), 2U);
  EXPECT_EQ(expect_nesting(timeline_of(timed_log_line(5, 1) + timed_log_line(0, 9))), 2U);
  EXPECT_EQ(expect_nesting(timeline_of(repeat(log_line("exec"), 100))), 1U);
}

TEST(ChromeTrace, KeepsWhatACallContainsOnItsTrack) {
  std::string trace = timed_run(0, 1);
  for (int i = 0; i < 20; ++i) trace += timed_run(2 + i, 0.5);
  EXPECT_EQ(expect_nesting(timeline_of(trace + timed_run(2, 30) + timed_run(32, 1))), 1U);
}

TEST(ChromeTrace, SlicesNestWhateverTheirOrderAndThreads) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): repeatable runs
  for (const unsigned span : {50, 2000, 100000}) {
    std::string trace;
    std::string log;
    for (int i = 0; i < 200; ++i) {
      const double start = static_cast<double>(random() % span) / 7000;
      const double duration = static_cast<double>(random() % 40) / 7000;
      trace += timed_run(start, duration, i % 9 == 0 ? 1 << 22 : 7);
      log += timed_log_line(start, duration);
    }
    for (const std::string& file : {trace, log}) {
      const nlohmann::json events = timeline_of(file);
      EXPECT_EQ(events.size(), 200U);
      expect_nesting(events);
    }
  }
}

TEST(Names, StayTextOnThePageAndTheTerminal) {
  const Report report = profile_memory(
      R"({"event":"run","context":"a","time_us":1,"duration_us":2,"bytes":0,"key":"op","layer":"<img src=x>\u001b\u009b\u202e"})");
  EXPECT_TRUE(contains(render_text(report, "file", {}), R"(<img src=x>\x1b\xc2\x9b\xe2\x80\xae)"));
  EXPECT_EQ(render_html(report, "file", {}).find("<img"), std::string::npos);
  EXPECT_EQ(shorten("ab\xc3\xa9\xc3\xa9\xc3\xa9", 6), "ab...");
}

}  // namespace
}  // namespace qfuse::profile
