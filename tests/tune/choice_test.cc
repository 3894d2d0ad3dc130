// What `qfuse tune` makes of keys and of given timings.

#include "tools/tune/choice.h"

#include <gtest/gtest.h>

#include <utility>

#include "tests/product/tester.h"
#include "tools/tune/workload.h"

namespace qfuse::tune {
namespace {

Result result_of(std::vector<Candidate> candidates, double calls = 1, const char* weights = "w") {
  return {{.key = "",
           .default_kernel = candidates.at(0).name,
           .candidates = candidates,
           .disagreeing = {}},
          weights,
          calls};
}

std::vector<std::string_view> chosen(std::vector<Result> results) {
  choose_kernels(results);
  std::vector<std::string_view> names;
  names.reserve(results.size());
  for (const Result& result : results) names.push_back(result.chosen);
  return names;
}

TEST(Choice, LeavesTheDefaultUnlessTheGainIsClear) {
  const auto against = [](double microseconds, int rounds, int wins) {
    return chosen({result_of({{"gemm-packed", 100, rounds, 0},
                              {"gemm-widened", microseconds, rounds, wins}})})
        .at(0);
  };
  EXPECT_EQ(against(99, 20, 20), "gemm-packed");
  EXPECT_EQ(against(97, 20, 12), "gemm-packed");
  EXPECT_EQ(against(97, 20, 18), "gemm-widened");
  EXPECT_EQ(against(90, 20, 11), "gemm-packed");
  EXPECT_EQ(against(90, 20, 14), "gemm-widened");
  EXPECT_EQ(against(80, 2, 2), "gemm-packed");
}

TEST(Choice, DropsAGainThatASecondRaceDoesNotConfirm) {
  // The second race is on a machine half as fast.
  const auto after = [](double microseconds, int wins) {
    Result result = result_of({{"gemm-packed", 100, 20, 0}, {"gemm-widened", 80, 20, 20}});
    EXPECT_TRUE(has_challenger(result.race));
    keep_worse_outcomes(
        result.race,
        result_of({{"gemm-packed", 200, 20, 0}, {"gemm-widened", microseconds, 20, wins}}).race);
    return std::pair(chosen({result}).at(0), result.race.candidates[1].microseconds);
  };
  using Outcome = std::pair<std::string_view, double>;
  EXPECT_EQ(after(220, 1), Outcome("gemm-packed", 110));
  EXPECT_EQ(after(180, 19), Outcome("gemm-widened", 90));
  EXPECT_EQ(after(100, 20), Outcome("gemm-widened", 80));
}

TEST(Choice, GivesTheShapesOfALayerOneLayout) {
  const auto shapes = [](double short_calls, const char* weights) {
    return chosen({result_of({{"gemm-packed", 10, 20, 0}, {"onednn-matmul", 20, 20, 0}},
                             short_calls, weights),
                   result_of({{"gemm-packed", 900, 20, 0},
                              {"gemm-widened", 800, 20, 20},
                              {"onednn-matmul", 500, 20, 20}},
                             1, weights)});
  };
  using Names = std::vector<std::string_view>;
  EXPECT_EQ(shapes(1, "w"), (Names{"onednn-matmul", "onednn-matmul"}));
  EXPECT_EQ(shapes(100, "w"), (Names{"gemm-packed", "gemm-widened"}));
  EXPECT_EQ(shapes(100, ""), (Names{"gemm-packed", "onednn-matmul"}));
}

// Facts of the weights aside, since small random ones have them by chance.
TEST(Keys, LeadBackToTheCallThatHadThem) {
  std::string key;
  const Context context({.route = Route::kHighway, .observer = [&](const Event& event) {
                           if (event.kind != EventKind::kRun) return;
                           key = event.key;
                           for (const std::string_view fact : {" pairs=safe", " cancels=yes"}) {
                             if (const auto at = key.find(fact); at != key.npos)
                               key.erase(at, fact.size());
                           }
                         }});
  for (const auto generate :
       {test::random_convolution, test::random_depthwise, test::random_matmul}) {
    test::for_random_cases(generate, 60, [&](const test::Tester& tester) {
      ASSERT_TRUE(tester.check(context));
      const std::string original = std::exchange(key, "");
      const std::optional<Layer> layer = parse_layer(original);
      ASSERT_TRUE(layer) << original;
      if (layer) Workload(*layer).prepare(context).run();
      EXPECT_EQ(key, original);
    });
  }
}

TEST(Keys, OfGgufsTypesLeadBackToTheirType) {
  const Context context({.threads = 1});
  for (const std::string type : {"4 block_type=q4_k", "6 block_type=q6_k", "4 block_type=mxfp4"}) {
    const std::string key =
        "matmul M=3 K=300 N=20 src=float32 dst=float32 src_scales=per_block weight_bits=" + type +
        " route=auto threads=1";
    const std::optional<Layer> layer = parse_layer(key);
    if (!layer) FAIL() << key;
    Workload(*layer).prepare(context).run();
    EXPECT_EQ(context.cache_entries().at(0).key, key);
  }
}

TEST(Workload, TellsResultsThatDisagree) {
  const std::optional<Layer> layer =
      parse_layer("matmul M=2 K=8 N=2 src=uint8 dst=uint8 route=auto threads=1");
  if (!layer) FAIL();
  const Workload workload(*layer);
  const std::array ones{std::byte{1}, std::byte{1}};
  EXPECT_TRUE(workload.agree(ones, std::array{std::byte{2}, std::byte{0}}));
  EXPECT_FALSE(workload.agree(ones, std::array{std::byte{1}, std::byte{3}}));
}

}  // namespace
}  // namespace qfuse::tune
