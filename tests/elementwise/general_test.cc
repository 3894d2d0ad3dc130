#include <gtest/gtest.h>

#include <array>
#include <limits>

#include "qfuse/qfuse.h"
#include "tests/elementwise/checks.h"
#include "tests/support/refusal.h"

namespace qfuse::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
TEST(Clip, Int32) {
  for_each_layout(700'000, [](const Layout& l, Random& random) { check_clip(l, random, kS32); });
}

TEST(Clip, Bytes) {
  for_each_layout(1'100'000, [](const Layout& layout, Random& random) {
    check_clip(layout, random, random.pick({kU8, kS8}));
  });
}

TEST(ReluX, ClipsToTheCodesOfZeroAndTheCap) { for_each_layout(40'000, check_relu_x); }

TEST(ValueRange, Int32) {
  for_each_layout(600'000, [](const Layout& l, Random& random) { check_range(l, random, kS32); });
}

TEST(ValueRange, BytesAndFloats) {
  for_each_layout(100'000, [](const Layout& layout, Random& random) {
    check_range(layout, random, random.pick({kU8, kS8, kF32}));
  });
  Random random(1);
  check_range({{700'001, 3}, 1}, random, kS8);
  check_range({{600'001}}, random, kF32);
}

TEST(ValueRange, SkipsNanAndReportsInfinity) {
  std::vector<float> values(100, kNan);
  values[40] = -2;
  values[41] = kInfinity;
  everywhere([&](const Context& context) {
    EXPECT_EQ(value_range(context, view(values.data(), {100})), (Range{-2, kInfinity}));
    EXPECT_EQ(value_range(context, view(values.data() + 39, {2})), (Range{-2, -2}));
  });
}

TEST(Quantize, DividesInFloat32) { for_each_layout(270'000, check_quantize); }

TEST(Quantize, TiesAndSpecialValues) {
  const std::array<float, 9> values = {0.25, 0.75,      1.25,       -0.25, -0.75,
                                       kNan, kInfinity, -kInfinity, 3e38F};
  for (const DataType type : {kU8, kS8, kS32}) {
    GuardedTensor output(type, {9});
    output.view.quantization = {.scale = 0.5, .zero_point = 3};
    const std::array expected = {3.,           5.,           5., 3., 1., 3., highest(type),
                                 lowest(type), highest(type)};
    expect_everywhere(
        output, [&](std::int64_t i) { return expected.at(i); },
        [&](const Context& context) { quantize(context, view(values.data(), {9}), output.view); });
  }
}

TEST(Dequantize, IsTheNearestFloat) { for_each_layout(270'000, check_dequantize); }

TEST(Requantize, BetweenAllTypes) { for_each_layout(270'000, check_requantize); }

TEST(Requantize, KeepsZeroWhenTheRatioOverflowsFloat) {
  const std::array<std::int8_t, 3> codes = {-1, 0, 1};
  std::array<std::int8_t, 3> output{};
  requantize(Context(), view(codes.data(), {3}, {.scale = 1e30F}),
             view(output.data(), {3}, {.scale = 1e-40F, .zero_point = 5}));
  EXPECT_EQ(output, (std::array<std::int8_t, 3>{-128, 5, 127}));
}

TEST(QuantizeDynamic, CoversTheDataAndZero) { for_each_layout(40'000, check_quantize_dynamic); }

TEST(Add, BroadcastsAndClips) { for_each_layout(270'000, check_add); }

TEST(Add, RoundsTiesToEvenBeforeTheZeroPoint) {
  const std::array<std::int8_t, 4> a = {0, 2, -2, -4};
  const std::int8_t b = 1;
  std::array<std::uint8_t, 4> sum{};
  add(Context(), view(a.data(), {4}), view(&b, {}),
      view(sum.data(), {4}, {.scale = 2, .zero_point = 11}));
  EXPECT_EQ(sum, (std::array<std::uint8_t, 4>{11, 13, 11, 9}));
}

TEST(Multiply, Broadcasts) { for_each_layout(270'000, check_multiply); }

TEST(Multiply, RoundsTiesToEvenAndKeepsZeroAtAnyRatio) {
  const std::array<std::int8_t, 4> a = {0, 1, 3, -5};
  const std::int8_t b = 1;
  std::array<std::uint8_t, 4> product{};
  multiply(Context(), view(a.data(), {4}), view(&b, {}),
           view(product.data(), {4}, {.scale = 2, .zero_point = 11}));
  EXPECT_EQ(product, (std::array<std::uint8_t, 4>{11, 11, 13, 9}));
  multiply(Context(), view(a.data(), {4}, {.scale = 1e38F}), view(&b, {}, {.scale = 1e38F}),
           view(product.data(), {4}, {.scale = 1e-38F, .zero_point = 11}));
  EXPECT_EQ(product, (std::array<std::uint8_t, 4>{11, 255, 255, 0}));
}

TEST(Lookup, TakesTheEntryOfEachCode) { for_each_layout(270'000, check_lookup); }

TEST(Lookup, RefusesATableThatDoesNotFit) {
  const GuardedTensor input(kS8, {5});
  const GuardedTensor output(kU8, {5});
  const auto with = [&](const GuardedTensor& table) {
    lookup(Context(), input.view, table.view, output.view);
  };
  EXPECT_TRUE(refused("table", "[255], expected [256]", [&] { with({kU8, {255}}); }));
  EXPECT_TRUE(refused("output", "uint8, expected int8", [&] { with({kS8, {256}}); }));
  EXPECT_TRUE(is_unsupported("table", [&] { with({kF32, {256}}); }));
  EXPECT_TRUE(output.untouched());
}

TEST(Concat, CopiesOrConvertsEachInput) { for_each_layout(300'000, check_concat); }

}  // namespace
}  // namespace qfuse::test
