#include <algorithm>
#include <random>
#include <vector>

#include "tests/profile/samples.h"
#include "tools/profile/analyse/onednn_key.h"
#include "tools/profile/profile.h"

namespace qfuse::profile {
namespace {

constexpr int kClear = -1;

std::int64_t simulate_lru(const std::vector<int>& uses, std::size_t capacity) {
  std::vector<int> cache;
  std::int64_t misses = 0;
  for (const int use : uses) {
    if (use == kClear) {
      cache.clear();
      continue;
    }
    if (std::erase(cache, use) == 0) ++misses;
    cache.push_back(use);
    if (cache.size() > capacity) cache.erase(cache.begin());
  }
  return misses;
}

TEST(MissCurve, EqualsASimulatedCachePerContextAtEveryCapacity) {
  for (const unsigned seed : {1, 2, 3}) {
    std::mt19937 random(seed);
    std::vector<std::vector<int>> uses(2);
    std::string trace = trace_header("a") + trace_header("b");
    for (int i = 0; i < 3000; ++i) {
      const std::size_t context = random() % 2;
      const auto skewed = static_cast<int>(std::min(random() % 50, random() % 50));
      const int use = random() % 400 == 0 ? kClear : skewed;
      uses[context].push_back(use);
      trace += trace_line(use == kClear ? "clear" : "hit", fmt::format("op M={}", use),
                          {.context = context == 0 ? "a" : "b"});
    }
    const Report report = profile_memory(trace);
    EXPECT_EQ(report.contexts, 2);
    for (int capacity = 0; capacity <= 52; ++capacity) {
      ASSERT_EQ(report.curve.at(capacity).misses,
                simulate_lru(uses[0], capacity) + simulate_lru(uses[1], capacity))
          << "seed " << seed << ", capacity " << capacity;
    }
  }
}

TEST(MissCurve, RecommendsByTimeAndNotByCount) {
  const auto recommend = [](double rare_cost_us) {
    return profile_memory(trace_line("miss", "rare", {.duration_us = rare_cost_us}) +
                          trace_line("miss", "hot", {.duration_us = 10}) +
                          repeat(trace_line("hit", "hot"), 200) + trace_line("hit", "rare"))
        .curve.recommended_capacity();
  };
  EXPECT_EQ(recommend(20), 1);  // 20 of 2020 is under 1%.
  EXPECT_EQ(recommend(21), 2);
  EXPECT_EQ(profile_memory(trace_line("miss", "once")).curve.recommended_capacity(), 0);
}

TEST(Trace, TellsWhyEachMissHappenedAndWhatWasHeld) {
  const Report report = profile_memory(
      trace_header("a", 1) + trace_line("miss", "x", {.duration_us = 400, .bytes = 100}) +
      trace_line("miss", "y", {.duration_us = 100, .bytes = 30}) + trace_line("evict", "x") +
      trace_line("miss", "x", {.duration_us = 400, .bytes = 100}) + trace_line("evict", "y") +
      trace_line("clear", "") + trace_line("miss", "x", {.duration_us = 400, .bytes = 100}) +
      trace_line("hit", "x") +
      trace_line("run", "x", {.duration_us = 700, .bytes = 64, .reference = true}));
  EXPECT_EQ(report.first_use_misses, 2);
  EXPECT_EQ(report.evicted_misses, 1);
  EXPECT_EQ(report.cleared_misses, 1);
  EXPECT_EQ(report.hit_rate, 0.2);
  EXPECT_EQ(report.recorded_capacity, 1);
  EXPECT_DOUBLE_EQ(report.creation_ms(), 1.3);
  EXPECT_DOUBLE_EQ(report.share(report.reference_runs.ms), 0.35);
  EXPECT_EQ(report.keys.front().key, "x");
  const Memory memory = report.memory.value_or(Memory{});
  EXPECT_EQ(memory.peak_cache, 100);
  EXPECT_EQ(memory.all_keys, 130);
  EXPECT_EQ(memory.peak_workspace, 64);
  EXPECT_TRUE(report.notes.empty());
}

TEST(Trace, AWaitersHitMayComeBeforeTheFirstMiss) {
  EXPECT_EQ(profile_memory(trace_line("hit", "x") + trace_line("miss", "x")).first_use_misses, 1);
}

TEST(Trace, SaysWhenTheLimitsWereNotOneEntryCount) {
  const Report report = profile_memory(
      trace_header("a", 8) + trace_line("miss", "x", {.bytes = 100}) +
      trace_line("resize", "capacity=4 bytes=150") + trace_line("miss", "y", {.bytes = 100}));
  EXPECT_EQ(report.recorded_capacity, std::nullopt);
  EXPECT_TRUE(contains(report.notes.at(0), "byte limit"));
}

TEST(Trace, TellsPackingOnEveryCallFromLayersOfOneShape) {
  const std::string each_call =
      trace_line("pack", "x", {.duration_us = 1000}) + trace_line("run", "x");
  const std::string layers =
      repeat(trace_line("pack", "y"), 4) + repeat(trace_line("run", "y"), 40);
  const Report report = profile_memory(repeat(each_call, 5) + layers +
                                       trace_line("repack", "y", {.duration_us = 500}));
  EXPECT_EQ(report.packs.count, 10);
  EXPECT_EQ(report.repeated_reorders.count, 5);
  EXPECT_DOUBLE_EQ(report.repeated_reorders.ms, 4.5);
}

TEST(Timeline, KeepsEveryMissInPlaceAsItGrows) {
  const Report report =
      profile_memory(log_line("create:cache_miss") + repeat(log_line("create:cache_hit"), 998) +
                     log_line("create:cache_miss"));
  const auto& intervals = report.timeline.intervals();
  EXPECT_FALSE(report.timeline_in_ms);
  EXPECT_EQ(report.timeline.width(), 8);
  ASSERT_EQ(intervals.size(), 125U);
  EXPECT_EQ(intervals.front().first_use, 1);
  EXPECT_EQ(intervals.back().repeated, 1);
}

TEST(Churn, GroupsOneDimensionAndSuggestsRounding) {
  std::string trace;
  for (int m = 1; m <= 212; ++m) {
    trace +=
        trace_line("miss", fmt::format("matmul M={} K=768 N=768 src=u8", m), {.duration_us = 250});
  }
  trace += trace_line("miss", "matmul M=5 K=768 N=3072 src=u8");
  trace += trace_line("miss", "matmul M=300 K=768 N=768 src=s8");
  const Report report = profile_memory(trace);
  ASSERT_EQ(report.churn.size(), 1U);
  const Churn& churn = report.churn[0];
  EXPECT_EQ(churn.pattern, "matmul M=* K=768 N=768 src=u8");
  EXPECT_EQ(churn.subject, "matmul K=768 N=768");
  EXPECT_EQ(churn.values, 212);
  EXPECT_EQ(churn.misses.ms, 53);
  EXPECT_EQ(churn.multiple, 16);
  EXPECT_EQ(churn.values_after_rounding, 14);
}

TEST(Churn, TakesAnImagesSizeAsOneDimension) {
  std::string trace;
  for (const int size : {100, 200, 400, 800}) {
    trace += trace_line("miss", fmt::format("convolution N=1 H={0} W={0} C=3", size));
  }
  const Report report = profile_memory(trace);
  EXPECT_EQ(report.churn.at(0).dimension, "HxW");
  EXPECT_EQ(report.churn.at(0).values, 4);
}

TEST(OneDnnLog, ReplaysExecutionsWhenItHasNoLookups) {
  const std::string a = log_line("exec", "1x8:8x8");
  const std::string b = log_line("exec", "2x8:8x8");
  const Report report = profile_memory(a + b + a + a);
  EXPECT_TRUE(report.estimated);
  EXPECT_EQ(report.misses.count, 0);
  EXPECT_EQ(report.curve.at(1).misses, 3);
  EXPECT_EQ(report.curve.recommended_capacity(), 2);
  EXPECT_EQ(report.hit_rate, 0.5);
  EXPECT_TRUE(contains(report.notes.at(0), "ONEDNN_VERBOSE=2"));
}

TEST(OneDnnLog, TellsAProgramsOwnCacheFromNoCacheAtAll) {
  const Report own = profile_memory(log_line("create:cache_miss") + repeat(log_line("exec"), 4));
  EXPECT_TRUE(own.estimated);
  EXPECT_EQ(own.hit_rate, 0.75);
  const Report none = profile_memory(repeat(log_line("create:cache_miss") + log_line("exec"), 4));
  EXPECT_FALSE(none.estimated);
  EXPECT_EQ(none.hit_rate, 0);
  EXPECT_EQ(none.evicted_misses, 3);
}

TEST(OneDnnLog, StartsAColdCacheForEachProcess) {
  const Report report = profile_memory(repeat(read_file(data_path("matmul-onednn-2.3.log")), 2));
  EXPECT_EQ(report.contexts, 2);
  EXPECT_EQ(report.first_use_misses, 2 * 66);
  EXPECT_EQ(report.curve.at(1000).misses, 2 * 66);
}

TEST(OneDnnLog, KnowsReferenceKernelsByAWholeWord) {
  for (const char* name : {"ref:any", "ref_int8:any", "ocl:ref:any", "gemm:ref", "lnorm_ref:any"}) {
    EXPECT_EQ(profile_memory(log_line("exec", "1x8:8x8", name)).reference_runs.count, 1) << name;
  }
  for (const char* name : {"jit:prefetch", "simple:any", "x64:gemm_s8u8s32:jit", ""}) {
    EXPECT_EQ(profile_memory(log_line("exec", "1x8:8x8", name)).reference_runs.count, 0) << name;
  }
}

TEST(OneDnnLog, FindsWeightsReorderedForEachCall) {
  const auto reorder = [](std::string_view shape) {
    return fmt::format(
        "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,src:s8::blocked:ab::f0 "
        "dst:s8::blocked:BA16a::f0,,,{},2\n",
        shape);
  };
  const auto repeated = [](const std::string& log) {
    return profile_memory(log).repeated_reorders.count;
  };
  EXPECT_EQ(repeated(repeat(reorder("64x96") + log_line("exec"), 5)), 4);
  EXPECT_EQ(repeated(repeat(reorder("6x64") + log_line("exec"), 5)), 0);
  EXPECT_EQ(repeated(repeat(reorder("64x96"), 5) + repeat(log_line("exec"), 50)), 0);
  // Three layers, each reordered on all 120 calls.
  EXPECT_EQ(repeated(read_file(data_path("pytorch-onednn-3.12.log"))), 3 * 119);
}

TEST(OneDnnLog, KeysBecomeReadable) {
  EXPECT_EQ(
      readable_onednn_key("cpu,convolution,ref:any,forward_training,src_u8::blocked:acdb::f0 "
                          "wei_s8:a:blocked:abcde::f0 bia_undef::undef::f0,attr-scratchpad:user "
                          "attr-post-ops:eltwise_relu,alg:convolution_direct,"
                          "g16mb1_ic16oc32_ih20oh10kh3sh2dh1ph-1_iw24ow24kw5sw1dw0pw1"),
      "convolution N=1 H=20 W=24 C=16 OC=32 groups=16 kernel=3x5 strides=2x1 dilations=2x1 "
      "src=u8 wei=s8 post-ops=eltwise_relu");
  EXPECT_EQ(readable_onednn_key("cpu,matmul,x,undef,src_f8_e5m2::blocked:abc:f0,,,2x6x64:1x64x96"),
            "matmul B0=2 M=6 K=64 N=96 src=f8_e5m2");
  EXPECT_EQ(readable_onednn_key(
                "gpu:0,inner_product,x,backward_data,diff_src:f32::blocked:ab::f0,,,mb6ic64oc32"),
            "inner_product M=6 K=64 N=32 diff_src=f32 pass=backward_data engine=gpu:0");
  EXPECT_EQ(readable_onednn_key("cpu,binary,x,undef,,,alg:binary_add,7x16:7x1"),
            "binary D0=7 D1=16 with=_x1 alg=binary_add");
}

}  // namespace
}  // namespace qfuse::profile
