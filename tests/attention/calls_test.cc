// Spoils each argument in turn, and reads the trace.

#include <gtest/gtest.h>

#include <cmath>

#include "tests/attention/tester.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

struct SpoiledCall {
  HeadsView queries, keys, values, output, mask, bias;
  std::vector<int64_t> lengths{9, 4}, offsets{0};
  AttentionOptions options{};
};

class AttentionCalls : public testing::Test {
 protected:
  void expect_refused(std::string_view argument, std::string_view words,
                      const std::function<void(SpoiledCall&)>& spoil) const {
    SpoiledCall call{queries_.view, keys_.view, values_.view, output_.view, mask_.view, bias_.view};
    spoil(call);
    call.options.key_lengths = call.lengths;
    call.options.query_offsets = call.offsets;
    call.options.mask = call.mask;
    call.options.bias = call.bias;
    EXPECT_TRUE(refused(argument, words, [&] {
      attention(Context(), call.queries, call.keys, call.values, call.output, call.options);
    })) << words;
    EXPECT_TRUE(output_.memory.untouched());
  }

 private:
  GuardedHeads queries_{kFloat32, {2, 4, 3, 8}};
  GuardedHeads keys_{kInt8, {2, 2, 9, 8}, HeadsLayout::kDense, Granularity::kPerRow};
  GuardedHeads values_{kFloat16, {2, 2, 9, 5}};
  GuardedHeads output_{kFloat32, {2, 4, 3, 5}};
  GuardedHeads mask_{kUInt8, {2, 1, 1, 9}};
  GuardedHeads bias_{kFloat32, {1, 4, 3, 9}};
};

TEST_F(AttentionCalls, RefusesBadTensors) {
  expect_refused("queries", "int32", [](auto& c) { c.queries.type = kInt32; });
  expect_refused("queries", "not null", [](auto& c) { c.queries.data = nullptr; });
  expect_refused("queries", "negative", [](auto& c) { c.queries.shape[2] = -1; });
  expect_refused("queries", "depth above 0", [](auto& c) { c.queries.shape[3] = 0; });
  expect_refused("queries", "limits", [](auto& c) { c.queries.shape[3] = 1 << 17; });
  expect_refused("keys", "limits", [](auto& c) { c.keys.shape[2] = int64_t{1} << 31; });
  expect_refused("keys", "expected [2, 2, 9, 8]", [](auto& c) { c.keys.shape[3] = 7; });
  expect_refused("keys", "divisor", [](auto& c) { c.keys.shape[1] = 3; });
  expect_refused("keys", "divisor", [](auto& c) { c.keys.shape[1] = 0; });
  expect_refused("keys", "stride -8", [](auto& c) { c.keys.strides = {{144, 72, -8}}; });
  expect_refused("keys", "limit", [](auto& c) { c.keys.strides = {{INT64_MAX, 72, 8}}; });
  expect_refused("keys", "scales at", [](auto& c) { c.keys.scales.data = nullptr; });
  expect_refused("keys", "bfloat16", [](auto& c) { c.keys.scales.type = kBFloat16; });
  expect_refused("keys", "zero point 128", [](auto& c) { c.keys.scales.zero_point = 128; });
  expect_refused("keys", "block stride 31", [](auto& c) { c.keys.scales.block_stride = 31; });
  expect_refused("keys", "granularity",
                 [](auto& c) { c.keys.scales.granularity = Granularity::kPerTensor; });
  expect_refused("values", "one for each key", [](auto& c) { c.values.shape[2] = 8; });
  expect_refused("values", "aligned",
                 [](auto& c) { c.values.data = static_cast<char*>(c.values.data) + 1; });
  expect_refused("output", "int8", [](auto& c) { c.output.type = kInt8; });
  expect_refused("output", "expected [2, 4, 3, 5]", [](auto& c) { c.output.shape[3] = 4; });
  expect_refused("output", "apart", [](auto& c) { c.output.strides = {{60, 15, 4}}; });
  expect_refused("output", "overlaps queries", [](auto& c) { c.queries.data = c.output.data; });
  expect_refused("output", "overlaps keys", [](auto& c) { c.keys.scales.data = c.output.data; });
  expect_refused("output", "overlaps values", [](auto& c) { c.values.data = c.output.data; });
}

TEST_F(AttentionCalls, RefusesBadOptions) {
  expect_refused("scale", "finite", [](auto& c) { c.options.scale = NAN; });
  expect_refused("soft_cap", "-1", [](auto& c) { c.options.soft_cap = -1; });
  expect_refused("window_before", "-1", [](auto& c) { c.options.window_before = -1; });
  expect_refused("window_after", "-2", [](auto& c) { c.options.window_after = -2; });
  expect_refused("key_lengths", "10 at index 1", [](auto& c) { c.lengths[1] = 10; });
  expect_refused("key_lengths", "-1 at index 0", [](auto& c) { c.lengths[0] = -1; });
  expect_refused("key_lengths", "has 1 values", [](auto& c) { c.lengths.pop_back(); });
  expect_refused("query_offsets", "has 3 values", [](auto& c) { c.offsets.resize(3); });
  expect_refused("query_offsets", "limit", [](auto& c) { c.offsets[0] = INT64_MIN; });
  expect_refused("mask", "float32", [](auto& c) { c.mask.type = kFloat32; });
  expect_refused("mask", "expected [2, 4, 3, 9]", [](auto& c) { c.mask.shape[3] = 1; });
  expect_refused("bias", "expected [2, 4, 3, 9]", [](auto& c) { c.bias.shape[1] = 2; });
  expect_refused("bias", "not null", [](auto& c) { c.bias.data = nullptr; });
  expect_refused("output", "overlaps bias", [](auto& c) { c.bias.data = c.output.data; });
}

TEST(AppendToCache, RefusesWhatDoesNotFit) {
  const GuardedHeads tokens(kFloat32, {2, 2, 3, 8});
  const GuardedHeads cache(kInt8, {2, 2, 9, 8}, HeadsLayout::kDense, Granularity::kPerRow);
  const auto expect_refused = [&](std::string_view argument, std::string_view words,
                                  const std::vector<int64_t>& positions,
                                  const std::function<void(HeadsView&)>& spoil = {}) {
    HeadsView view = cache.view;
    if (spoil) spoil(view);
    EXPECT_TRUE(refused(argument, words,
                        [&] { append_to_cache(Context(), tokens.view, view, positions); }));
    EXPECT_TRUE(cache.memory.untouched());
  };
  expect_refused("positions", "7 at index 1, expected 0 to 6", {0, 7});
  expect_refused("positions", "-1", {-1});
  expect_refused("positions", "has 0 values", {});
  expect_refused("cache", "room for 2", {0}, [](HeadsView& v) { v.shape[2] = 2; });
  expect_refused("cache", "expected [2, 2, 9, 8]", {0}, [](HeadsView& v) { v.shape[1] = 1; });
  expect_refused("cache", "uint8", {0}, [](HeadsView& v) { v.type = kUInt8; });
  expect_refused("cache", "zero point", {0}, [](HeadsView& v) { v.scales.zero_point = 1; });
  expect_refused("cache", "apart", {0}, [](HeadsView& v) { v.scales.strides = {{0, 0, 1, 1}}; });
  expect_refused("cache", "its scales", {0}, [](HeadsView& v) { v.scales.data = v.data; });
  expect_refused("cache", "overlaps tokens", {0}, [&](HeadsView& v) { v.data = tokens.view.data; });
}

TEST(Attention, AGrowingCacheBuildsNothingAndHasOneTotal) {
  const Context context({.keep_totals = true});
  Random random(1);
  AttentionTester tester({.group = 3, .keys = 400}, random);
  for (int64_t length = 100; length < 400; ++length) {
    tester.lengths = {length};
    std::ignore = tester.run(context);
  }
  EXPECT_EQ(context.cache_stats().misses, 0U);
  const std::vector<EventTotal> totals = context.totals();
  ASSERT_EQ(totals.size(), 1U);
  EXPECT_EQ(totals[0].key, "attention heads=3/1 depth=64/64 type=float32/float32 kernel=streams");
  EXPECT_EQ(totals[0].count, 300U);
}

TEST(Attention, NeedsLessMemoryThanItsScores) {
  const Context context({.threads = 1});
  Random random(2);
  std::ignore = AttentionTester({.queries = 2000, .keys = 2000, .depth = 16}, random).run(context);
  EXPECT_GT(context.cache_stats().scratch_bytes, 0U);
  EXPECT_LT(context.cache_stats().scratch_bytes, 2U << 20);
}

TEST(Attention, GivesEachOfManyThreadsWork) {
  int most_tasks = 0;
  const Context context({.threads = 64,
                         .threading = Threading::kHostCallback,
                         .parallel_for = [&](int count, void (*task)(void*, int), void* data) {
                           most_tasks = std::max(most_tasks, count);
                           while (count > 0) task(data, --count);
                         }});
  Random random(3);
  for (const AttentionCase& c : {AttentionCase{.key_heads = 2, .group = 4, .keys = 8192},
                                 AttentionCase{.key_heads = 6, .queries = 384, .keys = 384}}) {
    most_tasks = 0;
    const AttentionTester tester(c, random);
    EXPECT_EQ(tester.run(context).values(), tester.run(Context({.threads = 1})).values());
    EXPECT_GE(most_tasks, 32);
  }
}

}  // namespace
}  // namespace qfuse::test
