// What holds for each of GGUF's types. scaled_test.cc has their random shapes and fusions.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "tests/product/scaled_tester.h"
#include "tests/support/hash.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

class Gguf : public testing::TestWithParam<GgufLayout> {
 protected:
  using Blocks = std::vector<std::uint8_t>;

  /// Sets a float16 field, or MXFP4's exponent.
  void set_number(Blocks& blocks, std::int64_t block, std::int64_t field, std::int64_t bits) const {
    std::uint8_t* at = &blocks[block * type_.bytes + type_.first_half + 2 * field];
    at[0] = static_cast<std::uint8_t>(bits);
    if (type_.halves > 0) at[1] = static_cast<std::uint8_t>(bits >> 8);
  }

  [[nodiscard]] double weight(const Blocks& blocks, std::int64_t block, std::int64_t i) const {
    const Scaled w = gguf_weight(type_.format, std::span(blocks).subspan(block * type_.bytes),
                                 static_cast<int>(i));
    return w.steps * w.scale + w.offset;
  }

  [[nodiscard]] ScaledCase layer(std::int64_t rows, std::int64_t depth,
                                 std::int64_t columns) const {
    return {.rows = rows,
            .depth = depth,
            .columns = columns,
            .input = {.sharing = Sharing::kBlock},
            .weights = {.format = type_.format}};
  }

  const GgufLayout& type_ = GetParam();
  const std::int64_t numbers_ = std::max<std::int64_t>(type_.halves, 1);
};

INSTANTIATE_TEST_SUITE_P(Each, Gguf, testing::ValuesIn(kGgufLayouts),
                         [](const auto& each) { return each.param.name; });

// An input with a single 1 reads a weight back.
TEST_P(Gguf, NoWeightIsRoundedAgainEvenWithExtremeScales) {
  constexpr std::int64_t kColumns = 83;
  const std::int64_t depth = type_.size;
  Random random(0);
  Blocks blocks(kColumns * type_.bytes);
  for (std::uint8_t& byte : blocks) byte = static_cast<std::uint8_t>(random.integer(0, 255));
  for (std::int64_t i = 0; i < kColumns * numbers_; ++i) {
    const auto half =
        random.pick<std::int64_t>({0, 1, 0x3FF, 0x400, 0x7BFF, random.integer(0, 0x7BFF)});
    const auto exponent = random.pick<std::int64_t>({0, 1, 2, 252, random.integer(0, 252)});
    set_number(blocks, i / numbers_, i % numbers_,
               type_.halves > 0 ? half + 0x8000 * random.integer(0, 1) : exponent);
  }
  const GuardedTensor output(DataType::kFloat32, {depth, kColumns});
  for (const DataType input_type : {DataType::kInt8, DataType::kFloat32}) {
    const GuardedTensor identity(input_type, {depth, depth});
    for (std::int64_t i = 0; i < identity.size(); ++i) identity.set(i, i % (depth + 1) == 0);
    MatMulOptions options;
    if (is_float(input_type)) options.input_granularity = Granularity::kUnquantized;
    for_each_highway_target([&] {
      const MatMul op(Context({.threads = 1}), {type_.format, depth, kColumns, blocks}, options);
      for (const std::int64_t rows : {std::int64_t{1}, depth}) {
        std::memset(output.view.data, GuardedTensor::kFill, output.size() * sizeof(float));
        for (std::int64_t k = 0; k < depth; k += rows) {
          op.run({static_cast<const char*>(identity.view.data) + k * depth * size_of(input_type),
                  input_type,
                  {rows, depth}},
                 view(static_cast<float*>(output.view.data) + k * kColumns, {rows, kColumns}));
        }
        for (std::int64_t i = 0; i < output.size(); ++i) {
          ASSERT_EQ(output.at(i), static_cast<float>(weight(blocks, i % kColumns, i / kColumns)))
              << "weight " << i / kColumns << " of column " << i % kColumns << ", rows " << rows;
        }
      }
    });
  }
}

// A column is one byte over and over, with scales of 1. So float32 holds the sum of 32 products.
TEST_P(Gguf, SumsAreExactAtTheEndsOfTheirRange) {
  constexpr std::int64_t kColumns = 256;
  Blocks blocks(kColumns * type_.bytes);
  for (std::int64_t column = 0; column < kColumns; ++column) {
    std::fill_n(&blocks[column * type_.bytes], type_.bytes, column);
    for (std::int64_t field = 0; field < numbers_; ++field)
      set_number(blocks, column, field, type_.halves > 0 ? 0x3C00 : 128);
  }
  // Q6_K's largest sums need its largest factors beside its least codes.
  if (type_.format == BlockWeights::Format::kQ6_K) std::fill_n(&blocks[192], 16, 0x80);
  for_each_highway_target([&] {
    const MatMul op(Context({.threads = 1, .kernel = "gguf-blocks"}),
                    {type_.format, 32, kColumns, blocks});
    for (const auto& [first, second] : {std::array{127, 127},
                                        {-127, -127},
                                        {127, -127},
                                        {-127, 127},
                                        {-128, -128},
                                        {127, -128}}) {
      const auto value = [&, a = first, b = second](std::int64_t k) { return k % 4 < 2 ? a : b; };
      std::vector<double> expected(kColumns);
      for (std::int64_t i = 0; i < 32 * kColumns; ++i)
        expected[i / 32] += value(i) * weight(blocks, i / 32, i % 32);
      for (const std::int64_t rows : {1, 47}) {
        const GuardedTensor input(DataType::kInt8, {rows, 32});
        for (std::int64_t i = 0; i < input.size(); ++i) input.set(i, value(i));
        const GuardedTensor output(DataType::kFloat32, {rows, kColumns});
        op.run(input.view, output.view);
        for (std::int64_t i = 0; i < output.size(); ++i)
          ASSERT_EQ(output.at(i), expected[i % kColumns]) << first << " " << second << " " << i;
      }
    }
  });
}

// It is deep and wide enough for several passes, sections and ranges of finished columns.
TEST_P(Gguf, ARowDependsOnNoOtherAndOnNoThreadCount) {
  constexpr std::int64_t kDepth = 1300;
  constexpr std::int64_t kColumns = 170;
  const ScaledTester tester(layer(135, kDepth, kColumns), 1);
  const auto* input = static_cast<const float*>(tester.input.view().data);
  for_each_highway_target([&] {
    const GuardedTensor all = tester.run(Context({.threads = 1}));
    EXPECT_TRUE(tester.is_right(all));
    for (const Context& context : contexts_on_1_2_and_5_threads()) {
      const MatMul op = tester.make_op(context);
      for (const std::int64_t rows : {1, 2, 7, 100}) {
        const GuardedTensor some(DataType::kFloat32, {rows, kColumns});
        op.run(view(input + 33 * kDepth, {rows, kDepth}), some.view);
        EXPECT_EQ(std::memcmp(some.view.data, static_cast<float*>(all.view.data) + 33 * kColumns,
                              some.size() * sizeof(float)),
                  0)
            << rows;
      }
    }
  });
}

TEST_P(Gguf, ReproducibleResultsAreTheSameOnEveryTarget) {
  for (const std::int64_t rows : {1, 39}) {
    const ScaledTester tester(layer(rows, 600, 70), 2);
    std::set<std::uint64_t> hashes;
    for_each_highway_target([&] {
      const GuardedTensor output = tester.run(Context({.threads = 1, .reproducible = true}));
      EXPECT_TRUE(tester.is_right(output));
      Hash hash;
      hash.add(output);
      hashes.insert(hash.state);
    });
    EXPECT_EQ(hashes.size(), 1U);
  }
}

TEST_P(Gguf, StaysAsSmallAsItCame) {
  const ScaledTester tester(layer(1, 512, 5), 3);
  const MatMul op = tester.make_op(Context());
  for (const std::int64_t rows : {1, 100})
    (void)op.plan({DataType::kFloat32, {rows, 512}}, {DataType::kFloat32, {rows, 5}});
  EXPECT_EQ(data_bytes(tester.weights.blocks), std::ssize(tester.weights.blocks.data));
  EXPECT_LE(op.weight_bytes(), tester.weights.blocks.data.size() * 115 / 100);
}

TEST_P(Gguf, ComesBackFromAWeightFile) {
  const std::string path = testing::TempDir() + "qfuse-gguf-" + std::to_string(getpid());
  ScaledCase gated = layer(3, 300, 21);
  gated.gated = true;
  gated.activation = Activation::silu();
  const ScaledTester tester(gated, 4);
  if (!tester.gate) FAIL();
  MatMulOptions options = tester.options();
  options.name = "layer";
  const Context saver({.threads = 1});
  const Plan plan = MatMul::gated(saver, tester.gate->blocks, tester.weights.blocks, options)
                        .plan(tester.input.view().spec(), tester.make_output().view.spec());
  saver.save_weights(path);

  const WeightFile file(path);
  const Context loader({.threads = 1, .weight_file = path});
  std::filesystem::remove(path);
  EXPECT_TRUE(file.has_block_weights("layer"));
  const GuardedTensor output = tester.make_output();
  file.matmul(loader, "layer").run(tester.input.view(), output.view);
  EXPECT_TRUE(tester.is_right(output));
  EXPECT_TRUE(tester.check(loader));
  EXPECT_EQ(loader.cache_stats().packs, 0U);
  EXPECT_EQ(loader.cache_stats().loads, 2U);
}

TEST_P(Gguf, IsRefusedWithAWrongSizeOrAScaleThatIsNotFinite) {
  const Context context;
  const Blocks good(6 * type_.bytes);
  const auto make = [&](const Blocks& blocks) {
    return [&] { MatMul(context, BlockWeights{type_.format, 2 * type_.size, 3, blocks}); };
  };
  EXPECT_TRUE(refused("weights.data",
                      "has 100 bytes, expected " + std::to_string(good.size()) +
                          ": 3 columns of 2 blocks of " + std::to_string(type_.bytes),
                      make(Blocks(100))));
  for (std::int64_t field = 0; field < numbers_; ++field) {
    for (const int bits : {0x7C00, 0xFC00, 0x7E01}) {
      Blocks bad = good;
      set_number(bad, 5, field, type_.halves > 0 ? bits : 255);
      const std::string what = field == 0 ? "scale" : "minimum";
      EXPECT_TRUE(refused("weights.data", "as the " + what + " of block 1 of column 2", make(bad)));
    }
  }
}

TEST(GgufTypes, OfEqualSizeAreToldApart) {
  using enum BlockWeights::Format;
  const std::vector<std::uint8_t> block(18, 0x3C);
  const Context context({.threads = 1});
  EXPECT_TRUE(is_unsupported("weights", [&] {
    (void)MatMul::gated(context, {kQ4_0, 32, 1, block}, {kIQ4_NL, 32, 1, block});
  }));
  const std::vector<std::int8_t> ones(32, 1);
  const std::array ops{MatMul(context, {kQ4_0, 32, 1, block}),
                       MatMul(context, {kIQ4_NL, 32, 1, block})};
  std::array<float, 2> sums{};
  for (const int i : {0, 1}) ops.at(i).run(view(ones.data(), {32}), view(&sums.at(i), {1}));
  // The scale is 1 + 60 / 1024, and the codes are 12 and 3.
  EXPECT_EQ(sums, (std::array{16 * (4 - 5) * 1084 / 1024.F, 16 * (53 - 65) * 1084 / 1024.F}));
}

TEST(GgufTypes, AreNamedByKeys) {
  const auto call_with = [](const std::string& words) {
    return call_of_key("matmul M=3 K=256 N=48 src=float32 dst=float32 src_scales=per_block " +
                       words + " route=auto threads=1");
  };
  const std::optional<ProductCall> call = call_with("weight_bits=6 block_type=q6_k");
  if (!call || !call->blocks) FAIL();
  EXPECT_EQ(call->blocks->format, BlockWeights::Format::kQ6_K);
  for (const char* words : {"weight_bits=4 block_type=q6_k", "weight_bits=4 block_type=q4_0",
                            "weight_bits=6 block_type=q6_k block=32", "block_type=q6_k",
                            "weight_bits=4 block_type=q3_k"}) {
    EXPECT_FALSE(call_with(words)) << words;
  }
}

}  // namespace
}  // namespace qfuse::test
