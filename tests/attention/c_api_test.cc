#include "qfuse/c_api.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/attention/tester.h"
#include "tests/c_api/fixtures.h"

namespace qfuse::test {
namespace {

qfuse_heads heads_for_c(const HeadsView& view, qfuse_data_type type) {
  auto heads = sized<qfuse_heads>();
  heads.data = view.data;
  heads.type = type;
  std::ranges::copy(view.shape, heads.shape);
  if (view.strides) heads.strides = view.strides->data();
  return heads;
}

TEST(AttentionFromC, GivesWhatCxxGives) {
  Random random(1);
  AttentionTester tester(
      {.batch = 2,
       .key_heads = 2,
       .group = 2,
       .queries = 9,
       .keys = 40,
       .layout = HeadsLayout::kWithGaps,
       .options = {.scale = 0.3F, .soft_cap = 4, .window_before = 12, .window_after = 2}},
      random);
  tester.lengths = {40, 25};
  tester.offsets = {20, 17};
  const GuardedHeads& mask = tester.mask.emplace(DataType::kUInt8, HeadsIndex{1, 1, 9, 40});
  mask.for_each([&](const HeadsIndex& i) { mask.set(i, random.one_in(4) ? 0 : 1); });
  const GuardedHeads& bias = tester.bias.emplace(DataType::kFloat16, HeadsIndex{1, 4, 1, 40});
  bias.for_each([&](const HeadsIndex& i) { bias.set(i, random.real(-2, 2)); });

  const OwnedContext context;
  const GuardedHeads cache(DataType::kInt8, tester.keys.view.shape, HeadsLayout::kDense,
                           Granularity::kPerBlock, DataType::kFloat16);
  const qfuse_heads tokens = heads_for_c(tester.keys.view, QFUSE_FLOAT32);
  qfuse_heads keys = heads_for_c(cache.view, QFUSE_INT8);
  keys.scales = cache.view.scales.data;
  keys.scale_type = QFUSE_FLOAT16;
  keys.granularity = QFUSE_PER_BLOCK;
  const std::int64_t position = 0;
  EXPECT_OK(qfuse_append_to_cache, context, &tokens, &keys, &position, 1);
  EXPECT_NEAR(cache.at({1, 1, 39, 63}), tester.keys.at({1, 1, 39, 63}), 0.02);
  tester.keys = cache;
  tester.keys.view.scales.zero_point = keys.zero_point = 3;

  const GuardedHeads result(DataType::kFloat32, tester.queries.view.shape);
  const qfuse_heads queries = heads_for_c(tester.queries.view, QFUSE_FLOAT32);
  const qfuse_heads values = heads_for_c(tester.values.view, QFUSE_FLOAT32);
  const qfuse_heads output = heads_for_c(result.view, QFUSE_FLOAT32);
  const qfuse_heads flags = heads_for_c(mask.view, QFUSE_UINT8);
  const qfuse_heads terms = heads_for_c(bias.view, QFUSE_FLOAT16);
  qfuse_attention_options options{.struct_size = sizeof(options),
                                  .has_scale = 1,
                                  .scale = 0.3F,
                                  .soft_cap = 4,
                                  .causal = 0,
                                  .has_window_before = 1,
                                  .has_window_after = 1,
                                  .window_before = 12,
                                  .window_after = 2,
                                  .key_lengths = tester.lengths.data(),
                                  .key_length_count = 2,
                                  .query_offsets = tester.offsets.data(),
                                  .query_offset_count = 2,
                                  .mask = &flags,
                                  .bias = &terms};
  for (const bool causal : {false, true}) {
    tester.c.options.causal = causal;
    options.causal = causal ? 1 : 0;
    EXPECT_OK(qfuse_attention, context, &queries, &keys, &values, &output, &options);
    EXPECT_EQ(result.values(), tester.run(Context()).values());
  }
}

TEST(AttentionFromC, NamesWhatIsMissing) {
  const OwnedContext context;
  const GuardedHeads input(DataType::kFloat32, {1, 1, 2, 4}),
      result(DataType::kFloat32, {1, 1, 2, 4});
  const qfuse_heads x = heads_for_c(input.view, QFUSE_FLOAT32);
  const qfuse_heads y = heads_for_c(result.view, QFUSE_FLOAT32);
  const qfuse_heads untyped = heads_for_c(input.view, 0);
  auto options = sized<qfuse_attention_options>();
  options.key_length_count = 1;
  qfuse_error error{};
  const auto blamed = [&](qfuse_status status) {
    return std::string(status == QFUSE_INVALID_ARGUMENT ? error.argument : "nothing");
  };
  EXPECT_EQ(blamed(qfuse_attention(nullptr, &x, &x, &x, &y, nullptr, &error)), "context");
  EXPECT_EQ(blamed(qfuse_attention(context, &x, nullptr, &x, &y, nullptr, &error)), "keys");
  EXPECT_EQ(blamed(qfuse_attention(context, &x, &x, &untyped, &y, nullptr, &error)), "values");
  EXPECT_EQ(blamed(qfuse_attention(context, &x, &x, &x, &y, &options, &error)), "key_lengths");
  EXPECT_EQ(blamed(qfuse_append_to_cache(context, &x, &y, nullptr, 1, &error)), "positions");
  EXPECT_TRUE(result.memory.untouched());
  EXPECT_OK(qfuse_attention, context, &x, &x, &x, &y, nullptr);
}

}  // namespace
}  // namespace qfuse::test
