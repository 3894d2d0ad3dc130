#include <cstdlib>
#include <random>

#include <filesystem>
#include <map>

#include "tests/profile/samples.h"
#include "tools/profile/profile.h"
#include "tools/profile/render/render.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

using namespace std::string_literals;

/// The whole report, but for the account of skipped lines.
std::string figures(Report report) {
  report.skipped_lines = 0;
  report.notes.clear();
  return render_json(report, {});
}

std::string refusal(std::string_view bytes, const Limits& limits = {}) {
  try {
    profile_memory(bytes, limits);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

std::string around_lines(const std::string& text, std::string_view before, std::string_view after) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    result += fmt::format("{}{}{}", before, line, after);
  }
  return result;
}

std::string utf16(std::string_view ascii, bool big_endian) {
  std::string result;
  for (const char c : ascii) result += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return result;
}

std::string sample_log() {
  std::string log;
  for (int i = 0; i < 40; ++i) {
    const std::string problem = fmt::format("{}x64:64x96", i * i % 13);
    log += log_line(i < 7 ? "create:cache_miss" : "create:cache_hit", problem);
    log += log_line("exec", problem);
  }
  return log;
}

std::string sample_trace() {
  std::string trace = trace_header();
  for (int i = 0; i < 40; ++i) {
    const std::string key = fmt::format("matmul M={} K=64 N=96", i * i % 13);
    trace += trace_line(i < 7 ? "miss" : "hit", key, {.duration_us = 1.0 * i, .bytes = i});
    trace += trace_line("run", key, {.duration_us = 12.5});
  }
  return trace;
}

TEST(Input, EveryFormOfAFileGivesTheSameFigures) {
  for (const std::string& clean : {sample_log(), sample_trace()}) {
    const std::string expected = figures(profile_memory(clean));
    const std::string crlf = around_lines(clean, "", "\r\n");
    const std::vector<std::string> forms{
        crlf,
        around_lines(clean, "", "\r"),
        around_lines(clean, "  ", " \t\n \n\n"),
        around_lines(clean, "2026-01-05T10:00:00.123Z stdout F ", "\n"),
        around_lines(clean, "web_1 {pid 7, my_verbose,} | ", "\n"),
        clean.substr(0, clean.size() - 1),
        "\xef\xbb\xbf" + clean,
        "\xff\xfe" + utf16(crlf, false),
        "\xfe\xff" + utf16(crlf, true),
        "\xff\xfe" + utf16(crlf, false) + "x",     // Cut within a character.
        "\xff\xfe\x00\xd8"s + utf16(crlf, false),  // Half of a surrogate pair.
    };
    for (std::size_t i = 0; i < forms.size(); ++i) {
      const Report report = profile_memory(forms[i]);
      EXPECT_EQ(figures(report), expected) << "form " << i;
      EXPECT_EQ(report.skipped_lines, 0) << "form " << i;

      const ByteSource whole = from_memory(forms[i]);
      const auto trickle = [&](std::span<char> buffer) { return whole(buffer.first(1)); };
      EXPECT_EQ(figures(profile(trickle)), expected) << "form " << i << ", a byte at a time";
    }
  }
}

TEST(Input, OtherLinesAreSkippedAndCounted) {
  const std::string noise = "caf\xe9 \0 ok\n{\"event\":\"run\",\"key\":\"mine\"}\n"s;
  for (const std::string& clean : {sample_log(), sample_trace()}) {
    const Report report = profile_memory(fmt::format("{0}{1}{0}", noise, clean));
    EXPECT_EQ(figures(report), figures(profile_memory(clean)));
    EXPECT_EQ(report.skipped_lines, 4);
  }
}

TEST(Input, ALineCutAnywhereIsSkipped) {
  for (const std::string& line : {log_line("exec"), trace_line("run", "x")}) {
    // A log line cut within its last number still looks whole.
    const std::size_t longest = line.front() == '{' ? line.size() - 2 : line.rfind(',') + 1;
    for (std::size_t length = 1; length <= longest; ++length) {
      const std::string cut = line.substr(0, length);
      const Report at_end = profile_memory(line + cut);
      ASSERT_EQ(at_end.runs.count, 1) << cut;
      ASSERT_EQ(at_end.skipped_lines, 1) << cut;
      ASSERT_EQ(figures(profile_memory(cut + line)), figures(profile_memory(line))) << cut;
    }
  }
}

TEST(Input, AFileWithBothSourcesIsReadAsTheFirst) {
  const Report report = profile_memory(sample_trace() + sample_log());
  EXPECT_EQ(figures(report), figures(profile_memory(sample_trace())));
  EXPECT_EQ(report.skipped_lines, 80);
  EXPECT_TRUE(contains(report.notes.at(0), "mixes"));
}

TEST(OneDnnInput, ReadsWhatEachReleaseWrote) {
  int releases = 0;
  for (const auto& file : std::filesystem::directory_iterator(data_path("releases"))) {
    SCOPED_TRACE(file.path());
    const std::string log = read_file(file.path());
    const Report report = profile_memory(log);
    EXPECT_EQ(report.skipped_lines, 0);
    EXPECT_EQ(report.hits.count, 1);
    EXPECT_EQ(report.misses.count, 2);
    std::map<std::string, double> work;
    for (const HotSpot& op : report.hottest_ops) work[op.name] = op.work.multiply_adds;
    EXPECT_EQ(work["matmul"], 2 * 6 * 64 * 96);
    EXPECT_EQ(work["convolution"], 8 * 8 * 32 * 16 * 9);
    // Older releases do not log direct calls.
    EXPECT_EQ(work["gemm_api"], contains(log, "gemm_api") ? 7 * 96 * 40 : 0);
    ++releases;
  }
  EXPECT_EQ(releases, 9);
}

TEST(OneDnnInput, CountsTheRunsThatAreNoPrimitives) {
  for (const auto& [line, key] : std::map<std::string, std::string>{
           {"onednn_verbose,exec,cpu,gemm_api,,undef,src_u8::blocked:ab:f0 wei_s8::blocked:ab:f0 "
            "dst_s32::blocked:ab:f0,,7x96:96x40,",
            "gemm_api M=7 K=96 N=40 src=u8 wei=s8 dst=s32"},
           {"onednn_verbose,v1,ukernel,exec,cpu,brgemm,,undef,src:u8::blocked:ab::f0 "
            "wei:s8::blocked:ab::f0 dst:s32::blocked:ab::f0,,bs:2 beta:0,32x64:64x16,",
            "brgemm M=32 K=64 N=16 src=u8 wei=s8 dst=s32 bs=2 beta=0"}}) {
    for (const auto& [time, ms] : std::map<std::string, double>{{"9", 9}, {"9,5", 9.5}}) {
      const Report report = profile_memory(line + time + "\n");
      ASSERT_EQ(report.keys.size(), 1U);
      EXPECT_EQ(report.keys[0].key, key);
      EXPECT_EQ(report.runs.ms, ms);
      EXPECT_FALSE(report.hit_rate);
    }
  }
}

TEST(OneDnnInput, AFusedPairIsAReferenceKernelOnlyIfOneOfThemIs) {
  const auto references = [](const std::string& pair) {
    return profile_memory(log_line("exec", "1x8:8x8", "ref_fused_convolution:any:" + pair))
        .reference_runs.count;
  };
  EXPECT_EQ(references("jit_uni_int8_1x1:avx2:jit_uni_int8:avx2"), 0);
  EXPECT_EQ(references("jit_uni_int8_1x1:avx2:ref_int8:any"), 1);
}

TEST(OneDnnInput, NamesTheOldestReleaseThatItReads) {
  try {
    profile_memory(
        "mkldnn_verbose,exec,cpu,eltwise,jit:avx2,forward_training,data_f32::blocked:a:f0,alg:"
        "eltwise_relu,16,0.1\n");
    ADD_FAILURE() << "the log was read";
  } catch (const InputError& error) {
    EXPECT_TRUE(contains(error.what(), "from before oneDNN 1.1"));
  }
}

TEST(OneDnnInput, TakesAnyPrefixAndAnySpellingOfTheTime) {
  for (const char* prefix :
       {"mkldnn_verbose,", "dnnl_verbose,", "dnnl_verbose,1607393146348.667969,", "onednn_verbose,",
        "onednn_verbose,primitive,", "onednn_verbose,1693533460193.346924,primitive,",
        "onednn_verbose,v0,primitive,", "onednn_verbose,v1,1693533460193,346924,primitive,"}) {
    for (const char* time :
         {"0.00025", "2.5e-04", "0,00025", "0.00025\x1b[0m", R"(0.00025\n","stream":"stdout"})"}) {
      const Report report = profile_memory(
          fmt::format("{0}create,{1},{2}\n{0}create:cache_hit,{1},0\n{0}exec,{1},{2}\n", prefix,
                      "cpu,eltwise,jit:avx2,forward,data_f32::blocked:a:f0,,,16", time));
      SCOPED_TRACE(fmt::format("{} {}", prefix, time));
      EXPECT_EQ(report.hits.count, 1);
      EXPECT_EQ(report.misses.ms, 0.00025);
      EXPECT_EQ(report.runs.ms, 0.00025);
      ASSERT_EQ(report.keys.size(), 1U);
      EXPECT_EQ(report.keys[0].key, "eltwise D0=16 data=f32");
    }
  }
}

TEST(OneDnnInput, CountsOnlyPrimitives) {
  const Report report = profile_memory(
      log_line("create_nested:cache_miss") + log_line("create:dispatch") + log_line("exec:check") +
      "onednn_verbose,v1,graph,exec,cpu,100002,conv_post_ops,a;b,f,t,fpm:strict,k,dnnl,0.2\n"
      "onednn_verbose,v1,primitive,error,cpu,oops\n"
      "onednn_verbose,v1,primitive,exec,cpu,gemm_api,,undef,src_f32::blocked:ab:f0,,,1x8:8x8,1\n" +
      log_line("create:cache_miss") + log_line("exec"));
  EXPECT_EQ(report.misses.count, 1);
  EXPECT_EQ(report.runs.count, 2);
  EXPECT_FALSE(report.estimated);
  EXPECT_EQ(report.skipped_lines, 0);
}

TEST(TraceInput, TakesAnySpellingAndIgnoresWhatItDoesNotKnow) {
  const Report report = profile_memory(
      R"({ "key": "op \u004d=1", "new": {"key": [1]}, "bytes": 5.0, "duration_us": 2e3, )"
      R"("time_us": 1, "context": "a", "event": "miss" })"
      "\n" +
      trace_line("prefetch", "other") + trace_line("hit", "op M=1"));
  ASSERT_EQ(report.keys.size(), 1U);
  EXPECT_EQ(report.misses.ms, 2);
  EXPECT_EQ(report.curve.at(1).misses, 1);
  EXPECT_TRUE(contains(report.notes.at(0), "Ignored 1 event"));
  EXPECT_EQ(report.skipped_lines, 0);
}

TEST(TraceInput, TakesLinesThatAreNotQuiteJson) {
  const std::string start =
      R"({"event":"run","context":"a","time_us":"1","duration_us":007,"bytes":0,)";
  const Report report = profile_memory(start + "\"new\":NaN,\"key\":\"op \xff\x1b\"}\n" + start +
                                       "\t\"reference\":true ,\"key\":\"op \xff\x1b\"} \n" + start +
                                       R"("key":"x"} and more})");
  ASSERT_EQ(report.keys.size(), 1U);
  EXPECT_EQ(report.keys[0].key, R"(op \xff\x1b)");
  EXPECT_EQ(report.runs.count, 2);
  EXPECT_EQ(report.reference_runs.count, 1);
  EXPECT_EQ(report.skipped_lines, 1);
}

TEST(TraceInput, OneValueInTwoSpellingsIsOne) {
  const std::string start = R"({"event": "miss", "context": "a", "time_us": 1, "duration_us": 1, )";
  const Report report = profile_memory(start + "\"bytes\": 1.92e3, \"key\": \"caf\xc3\xa9\"}\n" +
                                       start + R"("bytes": 1920.00, "key": "caf\u00e9"})");
  EXPECT_EQ(report.misses.count, 2);
  EXPECT_EQ(report.keys.size(), 1U);
}

TEST(TraceInput, SkipsImpossibleNumbers) {
  const Report report = profile_memory(
      trace_line("run", "x") + trace_line("run", "x", {.duration_us = -1}) +
      trace_line("run", "x", {.duration_us = 1e308}) + trace_line("run", "x", {.bytes = -1}));
  EXPECT_EQ(report.runs.count, 1);
  EXPECT_TRUE(contains(report.notes.at(0), "3 lines, cut off or garbled; the first is line 2"));
}

TEST(Input, NumbersEqualTheCLibrarys) {
  for (const char* text : {"0", "7.", ".5", "0.849121", "412.001", "1e-05", "999999999999999",
                           "0.0000000000000000000000123", "1798198883325.770020"}) {
    EXPECT_DOUBLE_EQ(parse_number(text).value_or(-1), std::strtod(text, nullptr)) << text;
  }
  for (const char* text : {"", ".", "1.2.3", "-1", "nan", "inf", "1x", "18446744073709551617"}) {
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
  }
}

TEST(Refusal, NamesTheCause) {
  EXPECT_TRUE(contains(refusal(""), "empty"));
  EXPECT_TRUE(contains(refusal("\xff\xfe"), "empty"));
  EXPECT_TRUE(contains(refusal("\x1f\x8b\x08"), "compressed (gzip)"));
  EXPECT_TRUE(contains(refusal("\x28\xb5\x2f\xfd"), "zstd -dc"));
  EXPECT_TRUE(contains(refusal("hello\nworld\n"), "found 2 lines"));
  EXPECT_TRUE(contains(refusal(utf16(sample_log(), false)), "UTF-16 without"));
  EXPECT_TRUE(contains(refusal(trace_header()), "ran no op"));
  EXPECT_TRUE(contains(refusal("onednn_verbose,info,cpu,isa:AVX2\n"), "no creation or execution"));
  EXPECT_TRUE(contains(refusal("mkldnn_verbose,exec,reorder,jit,undef,in:f32,num:1,2x3,0.1\n"),
                       "before oneDNN 1.1"));
  EXPECT_TRUE(contains(refusal(R"({"format":"qfuse-trace","version":2})"), "format version 2"));
}

TEST(Limits, ALongLineIsSkippedAndAnEndlessOneRefused) {
  const std::string line = log_line("exec");
  const std::size_t length = line.size() - 1;
  const std::string huge(400'000, 'x');
  const Report report =
      profile_memory(line + " " + line + huge + line + line + huge, {.line_bytes = length});
  EXPECT_EQ(report.runs.count, 2);
  EXPECT_EQ(report.skipped_lines, 3);
  EXPECT_TRUE(contains(refusal(line + huge, {.line_bytes = length, .unbroken_bytes = 200'000}),
                       "line 2 runs on"));
}

TEST(Limits, DeepJsonIsSkipped) {
  const auto runs_with_depth = [](int depth) {
    const std::string line = trace_line("run", "x");
    return profile_memory(line + "{\"new\":" + repeat("[", depth - 1) + repeat("]", depth - 1) +
                          "," + line.substr(1))
        .runs.count;
  };
  EXPECT_EQ(runs_with_depth(kMaxNesting), 2);
  EXPECT_EQ(runs_with_depth(kMaxNesting + 1), 1);
  EXPECT_EQ(runs_with_depth(100'000), 1);
}

TEST(Limits, KeysAndContextsAreBounded) {
  EXPECT_EQ(refusal(sample_trace(), {.keys = 7}), "accepted");
  EXPECT_TRUE(contains(refusal(sample_trace(), {.keys = 6}), "more than 6 distinct keys"));
  EXPECT_TRUE(contains(refusal(sample_trace(), {.key_bytes = 100}), "more than 100 bytes"));
  const std::string two = trace_line("run", "x") + trace_line("run", "x", {.context = "b"});
  EXPECT_TRUE(contains(refusal(two, {.keys = 1}), "distinct keys"));
  EXPECT_TRUE(contains(refusal(two, {.contexts = 1}), "more than 1 contexts"));
}

TEST(Input, GarbledFilesKeepTheTotalsConsistent) {
  constexpr std::string_view kLetters = ",:\"{}[\\ \n-x0_e\xff";
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): repeatable runs
  for (const std::string& clean : {sample_log(), sample_trace()}) {
    for (int round = 0; round < 40; ++round) {
      std::string bytes = clean;
      for (int i = 0; i < 100; ++i) {
        const std::size_t at = random() % bytes.size();
        bytes[at] = kLetters[random() % kLetters.size()];
      }
      const Report report = profile_memory(bytes);
      if (!report.estimated) {
        ASSERT_EQ(report.curve.at(0).misses, report.hits.count + report.misses.count);
      }
      ASSERT_EQ(render_html(report, "", {}).find('\xff'), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace qfuse::profile
