#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "tests/attention/tester.h"
#include "tests/support/hash.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;
using std::int64_t;

AttentionCase random_case(Random& random, int64_t most_queries) {
  AttentionCase c{.batch = random.integer(1, 2),
                  .key_heads = random.integer(1, 2),
                  .group = random.pick({1, 1, 2, 3, 7}),
                  .queries = random.integer(1, most_queries),
                  .keys = random.one_in(4) ? random.integer(0, 20) : random.integer(1, 300),
                  .depth = random.pick({1, 7, 24, 32, 33, 40, 64, 64, 80, 128, 256})};
  c.value_depth = random.one_in(3) ? random.integer(1, 130) : c.depth;
  if (c.queries * c.group > 100) c.batch = c.key_heads = 1;
  return with_random_options(c, random);
}

void check_random_cases(int count, int64_t most_queries) {
  const std::vector<Context> contexts = contexts_on_1_2_and_5_threads();
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    if (!is_selected(seed)) continue;
    SCOPED_TRACE(seed);
    Random random(seed + most_queries * 1000);
    AttentionTester tester(random_case(random, most_queries), random);
    for_each_highway_target([&] {
      tester.expect_right(contexts[0]);
      EXPECT_EQ(tester.run(contexts[0]).values(), tester.run(contexts[1 + seed % 2]).values());
    });
  }
}

TEST(Attention, FewQueriesMatchPlainLoops) { check_random_cases(400, 4); }
TEST(Attention, ManyQueriesMatchPlainLoops) { check_random_cases(250, 70); }

TEST(Attention, LongSequencesMatchPlainLoops) {
  Random random(1);
  for (const AttentionCase& c : std::initializer_list<AttentionCase>{
           {.queries = 1700, .keys = 130, .depth = 48},
           {.group = 3, .keys = 5000, .bias = BiasKind::kHoles},
           {.queries = 20, .keys = 4500, .depth = 16, .bias = BiasKind::kPadding}}) {
    AttentionTester tester(c, random);
    for (const Context& context : contexts_on_1_2_and_5_threads()) tester.expect_right(context);
  }
}

TEST(Attention, ScoresOfEverySizeStayAccurate) {
  Random random(7);
  for (const float size : {2.F, 4.F, 6.F, 8.F, 10.F, 15.F, 100.F, 200.F, 1e4F}) {
    for (const int64_t queries : {1, 40}) {
      // Keys that differ by little leave many of them a share of the weight.
      for (const double spread : {1., 1. / size, 0.1 / size}) {
        AttentionTester tester(
            {.key_heads = 2, .queries = queries, .keys = 150, .options = {.scale = size / 8}},
            random);
        tester.keys.for_each([&](const HeadsIndex& i) {
          if (i[2] > 0)
            tester.keys.set(
                i, (1 - spread) * tester.keys.at({0, i[1], 0, i[3]}) + spread * tester.keys.at(i));
        });
        SCOPED_TRACE(testing::Message() << size << " " << spread);
        for_each_highway_target([&] { tester.expect_right(Context()); });
      }
    }
  }
}

TEST(Attention, ALargeValueOfALightKeyStaysAccurate) {
  Random random(3);
  for (const float size : {6.F, 8.F, 10.F}) {
    AttentionTester tester(
        {.key_heads = 8, .queries = 128, .keys = 128, .options = {.scale = size / 8}}, random);
    tester.values.for_each([&](const HeadsIndex& i) {
      if (i[2] % 7 == 0) tester.values.set(i, 1e3 * tester.values.at(i));
    });
    tester.expect_right(Context());
  }
}

TEST(Attention, EqualOperandsOverflowNoSum) {
  Random random(2);
  for (const int64_t depth : {1, 2, 64, 1000}) {
    AttentionTester tester({.queries = 33, .keys = 200, .depth = depth}, random);
    for (const GuardedHeads& heads : {tester.queries, tester.keys, tester.values}) {
      heads.for_each([&](const HeadsIndex& i) { heads.set(i, i[2] < 130 ? -0.75 : 0.5); });
    }
    for_each_highway_target([&] { tester.expect_right(Context()); });
  }
}

TEST(Attention, ASinkLeavesTheOtherKeysTheirWeight) {
  Random random(3);
  for (const double sink : {6., 9., 11.1, 12., 14.}) {
    AttentionTester tester({.queries = 20, .keys = 700, .options = {.scale = 0.F}}, random);
    const GuardedHeads& bias = tester.bias.emplace(kFloat32, HeadsIndex{1, 1, 1, 700});
    bias.for_each([&](const HeadsIndex& i) { bias.set(i, i[3] == 0 ? sink : 0); });
    tester.values.for_each([&](const HeadsIndex& i) { tester.values.set(i, 1); });
    tester.expect_right(Context());
  }
}

TEST(Attention, AHugeScoreOutweighsAFiniteMask) {
  Random random(4);
  for (const int64_t queries : {1, 40}) {
    AttentionTester tester({.queries = queries, .keys = 90}, random);
    const GuardedHeads& bias = tester.bias.emplace(kFloat32, HeadsIndex{1, 1, 1, 90});
    bias.for_each([&](const HeadsIndex& i) { bias.set(i, i[3] < 50 ? 0 : -10000); });
    for (int64_t d = 0; d < 64; ++d)
      tester.keys.set({0, 0, 70, d}, 1e4 * tester.queries.at({0, 0, 0, d}));
    tester.expect_right(Context());
    EXPECT_EQ(tester.run(Context()).at({}), tester.values.at({0, 0, 70, 0}));
  }
}

TEST(Attention, NanReachesOnlyTheQueriesThatSeeIt) {
  Random random(5);
  for (const int64_t queries : {4, 50}) {
    for (const bool in_keys : {false, true}) {
      AttentionTester tester({.queries = queries, .keys = 50, .options = {.causal = true}}, random);
      const GuardedHeads clean = tester.run(Context());
      (in_keys ? tester.keys : tester.values).set({0, 0, 48, 5}, std::nan(""));
      for_each_highway_target([&] {
        const GuardedHeads output = tester.run(Context());
        for (int64_t query = 0; query < queries; ++query) {
          const HeadsIndex i{0, 0, query, 5};
          EXPECT_TRUE(query >= queries - 2 ? std::isnan(output.at(i))
                                           : std::abs(output.at(i) - clean.at(i)) < 1e-3)
              << query;
        }
      });
    }
  }
}

/// Puts a sequence into the second item of a longer batch, with noise or NaN around it.
void expect_same_when_padded(const AttentionCase& c, Random& random) {
  const AttentionTester alone(c, random);
  const int way = static_cast<int>(random.integer(0, 4));
  const int64_t left = way == 0 ? 0 : random.integer(0, 70);
  const bool is_self = c.queries == c.keys;
  AttentionCase wide = c;
  wide.batch = 2;
  wide.keys = left + c.keys + random.integer(1, 70);
  if (is_self) wide.queries = wide.keys;
  AttentionTester padded(wide, random);
  const int64_t first_query = is_self ? left : 0;
  const auto is_padding = [&](int64_t key) { return key < left || key >= left + c.keys; };
  for (const auto& [from, to, first] : {std::tuple(alone.queries, padded.queries, first_query),
                                        {alone.keys, padded.keys, left},
                                        {alone.values, padded.values, left}}) {
    const GuardedHeads& source = from;
    const GuardedHeads& target = to;
    const int64_t shift = first;
    target.for_each([&](const HeadsIndex& i) {
      const int64_t token = i[2] - shift;
      if (i[0] == 0) return;
      target.set(i, token >= 0 && token < source.view.shape[2] ? source.at({0, i[1], token, i[3]})
                    : random.one_in(500)                       ? std::nan("")
                                                               : random.real(-30, 30));
    });
  }
  padded.offsets = {is_self ? 0 : left + c.keys - c.queries};
  if (way == 0) {
    padded.lengths = {wide.keys, c.keys};
  } else {
    const HeadsIndex shape{2, 1, random.one_in(2) ? 1 : wide.queries, wide.keys};
    const GuardedHeads& mask =
        way == 1 ? padded.mask.emplace(kUInt8, shape) : padded.bias.emplace(kFloat32, shape);
    const double masked = std::array{0., 0., -10000., -3.4e38, -HUGE_VAL}[way];
    mask.for_each([&](const HeadsIndex& i) {
      mask.set(i, i[0] == 1 && is_padding(i[3]) ? masked : way == 1 ? 1 : 0);
    });
  }
  const Context context;
  for_each_highway_target([&] {
    const GuardedHeads wanted = alone.run(context);
    const GuardedHeads got = padded.run(context);
    int differences = 0;
    wanted.for_each([&](const HeadsIndex& i) {
      differences += wanted.at(i) != got.at({1, i[1], first_query + i[2], i[3]}) ? 1 : 0;
    });
    EXPECT_EQ(differences, 0) << "way " << way << ", " << left << " keys on the left";
  });
}

TEST(Attention, BatchAndPaddingChangeNoBit) {
  for (int seed = 0; seed < 100; ++seed) {
    if (!is_selected(seed)) continue;
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t keys = random.one_in(3) ? random.integer(1, 20) : random.integer(3, 150);
    expect_same_when_padded(
        {.group = random.pick({1, 3}),
         .queries = random.one_in(3) ? std::min(keys, random.integer(1, 3)) : keys,
         .keys = keys,
         .depth = random.pick({32, 40}),
         .value_depth = 24,
         .data = random.pick({HeadsData::kNormal, HeadsData::kOutlierChannels}),
         .options = {.scale = random.pick({0.15F, 1.5F}), .causal = random.one_in(2)}},
        random);
  }
}

TEST(Attention, ReproducibleGivesTheSameBitsEverywhere) {
  std::vector<AttentionTester> testers;
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed, Seeding::kFixed);
    testers.emplace_back(random_case(random, 20), random);
  }
  for_each_highway_target([&] {
    const Context context({.reproducible = true});
    Hash hash;
    for (const AttentionTester& tester : testers) {
      for (const double value : tester.run(context).values()) hash.add(value);
    }
    EXPECT_EQ(hash.state, 1355067273240669991U);
  });
}

TEST(Attention, ReadsAndWritesBlocksOfGguf) {
  Random random(6);
  const Context context;
  AttentionTester tester({.key_heads = 2, .group = 2, .queries = 30, .keys = 50}, random);
  const HeadsIndex shape = tester.keys.view.shape;
  const GuardedHeads plain(kInt8, shape, HeadsLayout::kDense, Granularity::kPerBlock, kFloat16);
  const GuardedTensor memory(kUInt8, {2, 50, 2, 34});
  const HeadsView blocks{.data = static_cast<char*>(memory.view.data) + 2,
                         .type = kInt8,
                         .shape = shape,
                         .scales = {.data = memory.view.data,
                                    .type = kFloat16,
                                    .granularity = Granularity::kPerBlock,
                                    .strides = {{0, int64_t{50} * 34, 34, 17}},
                                    .block_stride = 34}};
  for (const HeadsView& cache : {plain.view, blocks}) {
    append_to_cache(context, tester.keys.view, cache, std::array<int64_t, 1>{0});
  }
  for (const int64_t queries : {1, 30}) {
    tester.queries.view.shape[2] = queries;
    const auto attend = [&](const HeadsView& cache) {
      const GuardedHeads output(kFloat32, tester.queries.view.shape);
      attention(context, tester.queries.view, cache, cache, output.view);
      return output.values();
    };
    EXPECT_EQ(attend(blocks), attend(plain.view));
  }
}

void expect_appended(const GuardedHeads& tokens, const GuardedHeads& cache,
                     const std::vector<int64_t>& positions) {
  const DataType type = cache.view.type;
  const double fill = GuardedTensor(type, {1}).at(0);
  const int64_t depth = cache.view.shape[3];
  const int64_t block = cache.view.scales.granularity == Granularity::kPerBlock ? 32 : depth;
  cache.for_each([&](const HeadsIndex& i) {
    HeadsIndex from{i[0], i[1], i[2] - positions[i[0] % positions.size()], i[3]};
    if (from[2] < 0 || from[2] >= tokens.view.shape[2]) {
      ASSERT_EQ(cache.element(i), fill);
    } else if (type != kInt8) {
      ASSERT_EQ(cache.at(i), nearest(type, tokens.at(from)));
    } else {
      ASSERT_NEAR(cache.at(i), tokens.at(from), 0.5001 * cache.scale(i));
      if (i[3] % block != 0) return;
      double largest = 0;
      for (; from[3] < std::min(depth, i[3] + block); ++from[3]) {
        largest = std::max(largest, std::abs(tokens.at(from)));
      }
      ASSERT_NEAR(cache.scale(i), largest / 127, largest / 127 * 0x1p-11 + 0x1p-24);
    }
  });
}

TEST(AppendToCache, RoundsTheNewTokensAndLeavesTheRest) {
  const std::vector<Context> contexts = contexts_on_1_2_and_5_threads();
  for (int seed = 0; seed < 120; ++seed) {
    if (!is_selected(seed)) continue;
    SCOPED_TRACE(seed);
    Random random(seed);
    HeadsIndex shape{random.integer(1, 2), random.integer(1, 3),
                     seed % 40 == 0 ? 900 : random.integer(0, 9), random.integer(1, 100)};
    const auto layout = [&] { return static_cast<HeadsLayout>(random.integer(0, 2)); };
    const GuardedHeads tokens(random.pick({kFloat32, kFloat16, kBFloat16}), shape, layout());
    const double size = random.pick({0., 1e-5, 1., 1., 6e4});
    tokens.for_each([&](const HeadsIndex& i) { tokens.set(i, random.real(-size, size)); });
    std::vector<int64_t> positions(random.one_in(2) ? 1 : shape[0]);
    for (int64_t& position : positions) position = random.integer(0, 3);
    shape[2] += 3;
    for_each_highway_target([&] {
      const GuardedHeads cache(random.pick({kFloat32, kFloat16, kBFloat16, kInt8, kInt8}), shape,
                               layout(),
                               random.pick({Granularity::kPerRow, Granularity::kPerBlock}),
                               random.pick({kFloat32, kFloat16}));
      append_to_cache(contexts[seed % 3], tokens.view, cache.view, positions);
      expect_appended(tokens, cache, positions);
    });
  }
}

TEST(AppendToCache, MarksATokenThatIsNotFinite) {
  for (const double bad : {HUGE_VAL, std::nan("")}) {
    const GuardedHeads tokens(kFloat32, {1, 1, 2, 40});
    tokens.for_each(
        [&](const HeadsIndex& i) { tokens.set(i, i[2] == 0 && i[3] == 35 ? bad : 127); });
    const GuardedHeads cache(kInt8, {1, 1, 2, 40}, HeadsLayout::kDense, Granularity::kPerRow);
    append_to_cache(Context(), tokens.view, cache.view, std::array<int64_t, 1>{0});
    EXPECT_TRUE(std::isnan(cache.at({})));
    EXPECT_EQ(cache.at({0, 0, 1, 0}), 127);
  }
}

}  // namespace
}  // namespace qfuse::test
