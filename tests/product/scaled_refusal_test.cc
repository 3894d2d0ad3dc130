// Malformed blocks, scales and options, and quantize_dynamic per row.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "tests/product/scaled_tester.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;
using Format = BlockWeights::Format;

TEST(MalformedBlocks, AreRefusedByName) {
  const Context context;
  const ScaledTester tester(
      {.depth = 70,
       .columns = 5,
       .weights = {.format = Format::kMatMulNBits, .zero_point_type = kUInt8}},
      0);
  const auto with = [&](const std::function<void(BlockWeights&)>& change) {
    return [&, change] {
      BlockWeights weights = tester.weights.blocks;
      change(weights);
      const MatMul op(context, weights);
    };
  };
  EXPECT_TRUE(refused("weights.data", "has 239 bytes, expected 240: 5 columns of 3 blocks of 16",
                      with([](auto& w) { w.data = w.data.first(239); })));
  EXPECT_TRUE(
      refused("weights.data", "has 240 bytes, expected 320", with([](auto& w) { w.depth = 97; })));
  EXPECT_TRUE(
      refused("weights.depth", "is 0, expected 1 or more", with([](auto& w) { w.depth = 0; })));
  EXPECT_TRUE(refused("weights.columns", "is -5", with([](auto& w) { w.columns = -5; })));
  EXPECT_TRUE(
      is_unsupported("weights.depth", with([](auto& w) { w.depth = std::int64_t{1} << 62; })));
  EXPECT_TRUE(is_unsupported("weights", with([](auto& w) { w.depth = w.columns = 1 << 24; })));
  EXPECT_TRUE(is_unsupported("weights.bits", with([](auto& w) { w.bits = 2; })));
  EXPECT_TRUE(
      refused("weights.bits", "is 64, expected 4 or 8", with([](auto& w) { w.bits = 64; })));
  EXPECT_TRUE(is_unsupported("weights.block_size", with([](auto& w) { w.block_size = 512; })));
  for (const int size : {-32, 0, 8, 48}) {
    EXPECT_TRUE(refused("weights.block_size", "expected a power of two from 16 to 256",
                        with([size](auto& w) { w.block_size = size; })));
  }
  EXPECT_TRUE(refused("weights.scales", "has shape [3, 5], expected [5, 3]",
                      with([](auto& w) { w.scales.shape = {3, 5}; })));
  EXPECT_TRUE(refused("weights.scales", "is int32", with([](auto& w) { w.scales.type = kInt32; })));
  EXPECT_TRUE(refused("weights.scales", "null", with([](auto& w) { w.scales.data = nullptr; })));
  EXPECT_TRUE(refused("weights.zero_points", "has shape [5], expected [5, 2]",
                      with([](auto& w) { w.zero_points->shape = {5}; })));
  EXPECT_TRUE(
      refused("weights.zero_points", "GGUF", with([](auto& w) { w.format = Format::kQ4_0; })));

  std::vector<float> scales(15, 1);
  scales[7] = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(refused("weights.scales", "scale of block 1 of column 2",
                      with([&](auto& w) { w.scales.data = scales.data(); })));
  std::vector<std::uint8_t> gguf(std::size_t{2} * 18);
  gguf[19] = 0x7E;
  EXPECT_TRUE(refused("weights.data", "NaN or an infinity as the scale of block 0 of column 1",
                      [&] { MatMul(context, BlockWeights{Format::kQ4_0, 32, 2, gguf}); }));

  const ScaledTester other({.depth = 70, .columns = 5, .weights = {.format = Format::kQ4_0}}, 0);
  EXPECT_TRUE(is_unsupported("weights", [&] {
    (void)MatMul::gated(context, tester.weights.blocks, other.weights.blocks);
  }));
  EXPECT_TRUE(refused("gate.depth", "is 0",
                      [&] { (void)MatMul::gated(context, BlockWeights{}, other.weights.blocks); }));
}

TEST(MalformedScales, AreRefusedWithNothingWritten) {
  const Context context;
  const GuardedTensor weights(kInt8, {40, 6});
  const GuardedTensor codes(kUInt8, {2, 3, 40});
  const GuardedTensor reals(kFloat32, {2, 3, 40});
  const GuardedTensor output(kFloat32, {2, 3, 6});
  const GuardedTensor sums(kInt32, {2, 3, 6});
  const GuardedTensor code_bias(kInt32, {6});
  std::vector<float> scales(40, 1);
  const auto input_with = [&](std::size_t count, int axis) {
    ConstTensorView input = codes.view;
    input.quantization = {.scales = std::span(scales).first(count), .axis = axis};
    return input;
  };
  const MatMul op(context, weights.view);
  const MatMul per_block(context, weights.view, {.input_granularity = Granularity::kPerBlock});
  EXPECT_TRUE(refused(
      "input", "has 4 scales, expected 3 (one per index of axis 1; or 6 for the whole batch)",
      [&] { op.run(input_with(4, -2), output.view); }));
  EXPECT_TRUE(is_unsupported("input", [&] { op.run(input_with(40, -1), output.view); }));
  EXPECT_TRUE(refused("input", "has 40 scales, expected 12 (2 blocks in each of 6 rows)",
                      [&] { per_block.run(input_with(40, kAxisOfBlocks), output.view); }));
  EXPECT_TRUE(refused("input", "input_granularity", [&] {
    op.plan(codes.view.spec(), output.view.spec()).run(input_with(6, -2), output.view);
  }));
  EXPECT_TRUE(is_unsupported("input", [&] { op.run(input_with(12, kAxisOfBlocks), output.view); }));
  // As many scales as columns must not pass for those of the columns.
  EXPECT_TRUE(is_unsupported(
      "input", [&] { dequantize(context, input_with(40, kAxisOfBlocks), reals.view); }));
  scales[5] = 1e30F;
  EXPECT_TRUE(refused("input", "2^60", [&] { op.run(input_with(6, -2), output.view); }));
  scales[5] = -1;
  EXPECT_TRUE(
      refused("input", "has the scale -1", [&] { op.run(input_with(6, -2), output.view); }));
  EXPECT_TRUE(is_unsupported("output", [&] { op.run(reals.view, sums.view); }));
  EXPECT_TRUE(is_unsupported("bias", [&] {
    MatMul(context, weights.view, {.bias = code_bias.view}).run(reals.view, output.view);
  }));
  EXPECT_TRUE(is_unsupported("bias", [&] {
    matmul(context, reals.view, weights.view, output.view, {.bias = code_bias.view});
  }));
  EXPECT_TRUE(is_unsupported("input_granularity", [&] {
    matmul(context, reals.view, weights.view, output.view,
           {.input_granularity = Granularity::kPerBlock});
  }));
  EXPECT_TRUE(refused("gate_bias", "only with a gate",
                      [&] { MatMul(context, weights.view, {.gate_bias = code_bias.view}); }));
  EXPECT_TRUE(refused("weights", "expected [40, 6]", [&] {
    (void)MatMul::gated(context, weights.view, GuardedTensor(kInt8, {40, 7}).view);
  }));
  EXPECT_TRUE(output.untouched());
  EXPECT_TRUE(sums.untouched());
}

TEST(QuantizeDynamic, PerRowAndBlockFollowsItsFormulaAndFeedsAMatMul) {
  for (int seed = 0; seed < 120; ++seed) {
    Random random(seed);
    const bool symmetric = random.one_in(2);
    const Sharing sharing = random.pick({Sharing::kTensor, Sharing::kLineInBatch, Sharing::kBlock});
    const ScaledTester tester({.batch = {2},
                               .rows = random.pick({1, 5, seed % 40 == 0 ? 700 : 9}),
                               .depth = random.integer(1, 150),
                               .input = {.type = random.pick({kFloat32, kBFloat16, kFloat16}),
                                         .sharing = sharing,
                                         .has_odd_rows = sharing != Sharing::kTensor},
                               .gap = random.pick({0, 3})},
                              seed);
    const GuardedTensor& reals = tester.input.lines.tensor;
    const Granularity granularity = tester.input.granularity;
    const std::int64_t depth = tester.spec.depth;
    const std::vector<Scaled> expected =
        quantize_in_plain_loops(reals, granularity, symmetric, reals.size() / depth);
    for_each_highway_target([&] {
      const Context context({.threads = 2});
      GuardedTensor codes(seed % 2 == 0 ? kUInt8 : kInt8, reals.view.shape, depth + seed % 3);
      std::vector<float> scales(scale_count(reals.view.shape, granularity));
      std::vector<std::int32_t> points(symmetric && seed % 3 == 0 ? 0 : scales.size());
      codes.view.quantization = quantize_dynamic(context, reals.view, codes.view, scales, points,
                                                 {granularity, symmetric});
      for (std::int64_t i = 0; i < codes.size(); ++i) {
        const std::int64_t owner = sharing == Sharing::kTensor ? 0
                                   : sharing == Sharing::kBlock
                                       ? i / depth * ((depth + 31) / 32) + i % depth / 32
                                       : i / depth;
        ASSERT_EQ(
            codes.at(i) - (points.empty() ? codes.view.quantization.zero_point : points[owner]),
            expected[i].steps)
            << seed;
        ASSERT_TRUE(std::isnan(expected[i].scale) ? std::isnan(scales[owner])
                                                  : scales[owner] == expected[i].scale)
            << seed;
      }
      EXPECT_TRUE(codes.gaps_untouched());
      if (symmetric != (sharing == Sharing::kBlock)) return;
      const GuardedTensor output = tester.make_output();
      tester.make_op(context).run(codes.view, output.view);
      EXPECT_TRUE(tester.is_right(output)) << seed;
    });
  }
}

TEST(QuantizeDynamic, PerRowCanBeUndoneInABatchAndMarksAVector) {
  const Context context;
  std::array<float, 8> reals{0, 255, 510, 2, -255, 0, 4, 1020};
  std::array<float, 8> back{};
  std::array<std::uint8_t, 8> codes{};
  std::array<float, 4> scales{};
  std::array<std::int32_t, 4> points{};
  TensorView coded = view(codes.data(), {2, 2, 2});
  coded.quantization =
      quantize_dynamic(context, view(reals.data(), coded.shape), coded, scales, points);
  dequantize(context, coded, view(back.data(), coded.shape));
  EXPECT_EQ(back, reals);

  reals[0] = std::nanf("");
  coded.shape = {8};
  coded.quantization = quantize_dynamic(context, view(reals.data(), {8}), coded, {scales.data(), 1},
                                        {points.data(), 1});
  MatMul(context, view(codes.data(), {8, 1})).run(coded, view(back.data(), {1}));
  EXPECT_TRUE(std::isnan(back[0]));
}

TEST(QuantizeDynamic, PerRowRefusesWhatDoesNotFit) {
  const Context context;
  const GuardedTensor reals(kFloat32, {3, 40});
  const GuardedTensor codes(kUInt8, {3, 40});
  std::vector<float> scales(3);
  std::vector<std::int32_t> points(3);
  EXPECT_TRUE(refused("scales", "has 3 values, expected 6", [&] {
    (void)quantize_dynamic(context, reals.view, codes.view, scales, points,
                           {Granularity::kPerBlock});
  }));
  EXPECT_TRUE(refused("zero_points", "has 0 values, expected 3", [&] {
    (void)quantize_dynamic(context, reals.view, codes.view, scales, {});
  }));
  EXPECT_TRUE(refused("scales", "overlaps input", [&] {
    (void)quantize_dynamic(context, reals.view, codes.view,
                           {static_cast<float*>(reals.view.data), 3}, points);
  }));
  reals.set(50, std::nan(""));
  EXPECT_TRUE(refused("input", "NaN", [&] {
    (void)quantize_dynamic(context, reals.view, codes.view, {scales.data(), 1}, {points.data(), 1},
                           {Granularity::kPerTensor});
  }));
  EXPECT_TRUE(codes.untouched());
}

}  // namespace
}  // namespace qfuse::test
