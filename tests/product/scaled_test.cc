// Scales per row, block and matrix, real input, gates and weights in blocks, against plain loops.

#include <gtest/gtest.h>

#include <cstring>
#include <set>
#include <string>

#include "tests/product/scaled_tester.h"
#include "tests/product/tester.h"
#include "tests/support/hash.h"
#include "tests/support/refusal.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using enum DataType;
using Format = BlockWeights::Format;

// Adds the kernels that take the case to `have_run`.
template <typename Check>
void on_every_kernel(std::set<std::string>& have_run, const Check& check) {
  for (const std::string_view row : kernels()) {
    const std::string name(row);
    const auto run = [&] {
      const testing::AssertionResult result = check(Context({.threads = 2, .kernel = name}));
      if (std::string_view(result.message()).find("kernel is " + name) != std::string::npos) return;
      EXPECT_TRUE(result);
      have_run.insert(name);
    };
    name.starts_with("onednn") ? run() : for_each_highway_target(run);
  }
}

std::set<std::string> check_on_every_kernel(ScaledCase (*generate)(Random&), int count,
                                            const ScaledCase& for_all) {
  std::set<std::string> have_run;
  const Context usual(
      {.threads = 3, .threading = Threading::kHostCallback, .parallel_for = run_on_new_threads});
  const auto check = [&](const ScaledTester& tester) {
    EXPECT_TRUE(tester.check(usual));
    on_every_kernel(have_run, [&](const Context& context) { return tester.check(context); });
  };
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    if (is_selected(seed)) check(ScaledTester(generate(random), seed));
  }
  check(ScaledTester(for_all, 0));
  return have_run;
}

bool onednn_has_blocks() {
  const SystemInfo system = system_info();
  return system.dot_products && !system.onednn_isa.starts_with("avx2") &&
         std::stoi(system.onednn_version.substr(2)) >= 13;
}

TEST(PerRow, IsRightOnEveryKernel) {
  const std::set<std::string> have_run =
      check_on_every_kernel(random_per_row, 250, {.rows = 40, .depth = 128, .columns = 64});
  for (const char* name : {"onednn-convolution", "gemm-packed", "gemm-widened", "gemm-inner-sums",
                           "gemm-bytes", "gemm-columns"}) {
    EXPECT_TRUE(have_run.contains(name)) << name;
  }
  EXPECT_TRUE(have_run.contains("onednn-matmul") || !system_info().dot_products);
}

TEST(Unquantized, IsRightToTheRoundingOfFloat32) {
  const ScaledCase head{.depth = 100, .columns = 70, .input = {.is_unquantized = true}};
  EXPECT_EQ(check_on_every_kernel(random_unquantized, 300, head),
            std::set<std::string>{"float-blocks"});
}

// Any quantization of the input would lose the small values beside the large one.
TEST(Unquantized, KeepsWhatLiesBesideAnOutlierWhoseWeightsAreZero) {
  constexpr std::int64_t kDepth = 40;
  std::vector<std::int8_t> weights(kDepth, 3);
  weights[7] = 0;
  for (const std::int64_t rows : {1, 7}) {
    std::vector<float> input(rows * kDepth, 0x1p-20F);
    for (std::int64_t row = 0; row < rows; ++row) input[row * kDepth + 7] = 1e30F;
    std::vector<float> output(rows, -1);
    MatMul(Context(), view(weights.data(), {kDepth, 1}),
           {.input_granularity = Granularity::kUnquantized})
        .run(view(input.data(), {rows, kDepth}), view(output.data(), {rows, 1}));
    EXPECT_EQ(output, std::vector(rows, (kDepth - 1) * 3 * 0x1p-20F));
  }
}

TEST(Unquantized, GivesARowTheSameBitsAloneAndInABatch) {
  const ScaledTester tester(
      {.rows = 9,
       .depth = 200,
       .columns = 90,
       .input = {.is_unquantized = true},
       .weights = {.format = Format::kMatMulNBits, .zero_point_type = kUInt8}},
      1);
  for_each_highway_target([&] {
    const Context context({.threads = 1});
    const GuardedTensor all = tester.run(context);
    const GuardedTensor first(kFloat32, {1, 90});
    tester.make_op(context).run({tester.input.view().data, kFloat32, {1, 200}}, first.view);
    EXPECT_EQ(std::memcmp(first.view.data, all.view.data, 90 * sizeof(float)), 0);
  });
}

TEST(PerMatrix, IsRightOnEveryKernel) {
  const ScaledCase attention{.batch = {2, 3},
                             .rows = 2,
                             .depth = 64,
                             .columns = 40,
                             .weights = {.sharing = Sharing::kMatrix, .transposed = true},
                             .one_call = true};
  const std::set<std::string> have_run = check_on_every_kernel(random_per_matrix, 200, attention);
  for (const char* name : {"onednn-convolution", "gemm-packed", "gemm-columns"})
    EXPECT_TRUE(have_run.contains(name)) << name;
}

TEST(Blocks, AreRightOnEveryKernel) {
  const ScaledCase usual{.rows = 40,
                         .depth = 128,
                         .columns = 64,
                         .input = {.sharing = Sharing::kBlock},
                         .weights = {.format = Format::kQ4_0}};
  const std::set<std::string> have_run = check_on_every_kernel(random_blocks, 400, usual);
  EXPECT_TRUE(have_run.contains("blocks"));
  EXPECT_EQ(have_run.contains("onednn-blocks"), onednn_has_blocks());
}

TEST(Blocks, OfGgufAreRightOnEveryKernel) {
  const ScaledCase usual{.rows = 40,
                         .depth = 512,
                         .columns = 64,
                         .input = {.sharing = Sharing::kBlock},
                         .weights = {.format = Format::kQ4_K}};
  EXPECT_TRUE(check_on_every_kernel(random_gguf, 500, usual).contains("gguf-blocks"));
}

TEST(Blocks, EachFormatRunsOnOneDnnWhereItHasAKernel) {
  const Context context({.threads = 1, .route = Route::kOneDnn});
  std::uint64_t index = 0;
  for (const int bits : {4, 8}) {
    for (const int size : {16, 32, 128}) {
      for (const std::optional<DataType> zero_points :
           {std::optional<DataType>(), std::optional(kUInt8)}) {
        const ScaledTester tester(
            {.rows = index % 3 == 0 ? 1 : 37,
             .depth = 200,
             .columns = 70,
             .input = {.sharing = Sharing::kBlock, .has_odd_rows = index % 3 == 1},
             .weights = {.format = Format::kMatMulNBits,
                         .bits = bits,
                         .block_size = size,
                         .zero_point_type = zero_points}},
            index);
        ++index;
        if (!onednn_has_blocks()) {
          EXPECT_TRUE(is_unsupported("route", [&] { (void)tester.run(context); }));
          continue;
        }
        EXPECT_TRUE(tester.check(context));
        EXPECT_TRUE(context.cache_entries().at(0).implementation.starts_with(
            "blocks+epilogue via brg_matmul"));
      }
    }
  }
}

TEST(Blocks, SumsAreExactAtTheEndsOfTheirRange) {
  // Every block has the largest sum of one sign, or half of each.
  for_each_highway_target([] {
    for (const int bits : {4, 8}) {
      for (const std::int64_t rows : {1, 4, 33}) {
        for (const auto& [weight, first, second] : {std::array{255, 127, -128},
                                                    {255, -128, 127},
                                                    {255, 127, 127},
                                                    {255, -128, -128},
                                                    {0, -128, -128},
                                                    {0, 127, -128}}) {
          const std::vector<std::uint8_t> codes(std::size_t{16} * 4 * bits,
                                                static_cast<std::uint8_t>(weight));
          const std::vector<float> ones(16, 1);
          const MatMul op(Context({.threads = 1}), BlockWeights{.depth = 32,
                                                                .columns = 16,
                                                                .data = codes,
                                                                .bits = bits,
                                                                .scales = view(ones.data(), {16})});
          std::vector<std::int8_t> input(rows * 32);
          for (std::size_t i = 0; i < input.size(); ++i)
            input[i] = static_cast<std::int8_t>(i % 4 < 2 ? first : second);
          std::vector<float> output(rows * 16);
          op.run(view(input.data(), {rows, 32}), view(output.data(), {rows, 16}));
          const int sum = 16 * (first + second) * (weight % (1 << bits) - (1 << (bits - 1)));
          EXPECT_EQ(output, std::vector(output.size(), static_cast<float>(sum)));
        }
      }
    }
  });
}

TEST(Blocks, StayAsSmallAsTheyCame) {
  Random random(0);
  for (int i = 0; i < 60; ++i) {
    ScaledCase c = random_blocks(random);
    c = {.depth = c.depth + 200,
         .columns = c.columns + 4,
         .input = {.sharing = Sharing::kBlock},
         .weights = c.weights};
    if (!c.weights.format || !is_selected(i)) continue;
    const ScaledTester tester(c, i);
    const BlockWeights& given = tester.weights.blocks;
    const auto bytes_of = [](const ConstTensorView& t) {
      return t.data != nullptr ? t.shape.elements() * size_of(t.type) : 0;
    };
    const std::size_t bytes = given.data.size() + bytes_of(given.scales) +
                              bytes_of(given.zero_points.value_or(ConstTensorView{}));
    const MatMul op = tester.make_op(Context());
    for (const std::int64_t rows : {1, 100})
      (void)op.plan({kFloat32, {rows, c.depth}}, {kFloat32, {rows, c.columns}});
    EXPECT_LE(op.weight_bytes(), bytes * 115 / 100);
  }
}

// A row has the same bits alone as among others, on any number of threads, and in any band.
TEST(RealInput, ARowDependsOnNoOther) {
  for (const WeightForm& weights :
       {WeightForm{}, WeightForm{.format = Format::kQ4_0}, WeightForm{.format = Format::kQ8_0}}) {
    const InputForm form{.sharing = weights.format ? Sharing::kBlock : Sharing::kLineInBatch,
                         .has_odd_rows = true};
    const ScaledTester tester({.rows = 2100,
                               .depth = 40,
                               .columns = 19,
                               .input = form,
                               .weights = weights,
                               .activation = Activation::silu()},
                              1);
    const MatMul op = tester.make_op(Context({.threads = 2}));
    const GuardedTensor together = tester.make_output();
    op.run(tester.input.view(), together.view);
    EXPECT_TRUE(tester.is_right(together));
    for (std::int64_t row = 0; row < 2100; row += 7) {
      std::array<float, 19> alone{};
      op.run(view(static_cast<const float*>(tester.input.view().data) + row * 40, {40}),
             view(alone.data(), {19}));
      const auto* among = static_cast<const float*>(together.view.data) + row * 19;
      EXPECT_TRUE(
          std::ranges::equal(std::as_bytes(std::span(alone)), std::as_bytes(std::span(among, 19))))
          << row;
    }
  }
}

TEST(RealInput, NewRowCountsBuildLittleAndWorkspacesStaySmall) {
  for (const WeightForm& weights : {WeightForm{}, WeightForm{.format = Format::kQ4_0}}) {
    const Context context({.threads = 1});
    const MatMul op =
        ScaledTester({.depth = 256, .columns = 64, .weights = weights}, 0).make_op(context);
    const auto plan_for = [&](std::int64_t rows) {
      return op.plan({kFloat32, {rows, 256}}, {kFloat32, {rows, 64}});
    };
    for (std::int64_t rows = 1; rows <= 100; ++rows) (void)plan_for(rows);
    int primitives = 0;
    for (const CacheEntryInfo& entry : context.cache_entries())
      primitives += entry.implementation.find("highway") == std::string::npos ? 1 : 0;
    EXPECT_LE(primitives, 24);
    EXPECT_EQ(context.cache_stats().repacks, 0U);
    EXPECT_LE(plan_for(1'000'000).workspace_bytes(), 4U << 20);
  }
}

TEST(Reproducible, ScaledProductsHaveTheSameBitsEverywhere) {
  const InputForm in_blocks{.type = kBFloat16, .sharing = Sharing::kBlock};
  const std::vector<std::pair<ScaledCase, std::uint64_t>> pinned{
      {{.rows = 30,
        .depth = 900,
        .columns = 40,
        .input = in_blocks,
        .weights = {.format = Format::kQ4_0}},
       0x716cd2461c84de5},
      {{.rows = 5,
        .depth = 100,
        .columns = 21,
        .input = in_blocks,
        .weights = {.format = Format::kMatMulNBits, .bits = 8, .zero_point_type = kFloat16},
        .gated = true,
        .activation = Activation::gelu_tanh()},
       0x156beff514d7143f},
      {{.rows = 9,
        .depth = 100,
        .columns = 21,
        .weights = {.zero_point_type = kUInt8},
        .activation = Activation::silu(),
        .output_type = kFloat16},
       0xe786a60bc687326f}};
  for (const auto& [layer, expected] : pinned) {
    const ScaledTester tester(layer, 1, Seeding::kFixed);
    for_each_highway_target([&, pin = expected] {
      for (const Context& context : contexts_on_1_2_and_5_threads({.reproducible = true})) {
        const GuardedTensor output = tester.run(context);
        EXPECT_TRUE(tester.is_right(output));
        Hash hash;
        hash.add(output);
        EXPECT_EQ(hash.state, pin) << std::hex << "0x" << hash.state;
      }
    });
  }
}

// The forms that convolution has too.
Case random_with_zero_points(Random& random) {
  Case c = random.pick(
      {random_convolution, random_depthwise, random_matmul, random_3x3, random_narrow})(random);
  if (c.form == Form::kOneCallMatMul)
    c.form = Form::kMatMul,
    c.weights = {c.weights[c.weights.rank() - 2], c.weights[c.weights.rank() - 1]};
  c.weight_type = random.pick({kInt8, kUInt8});
  c.weight_zero_points =
      random.pick({WeightZeroPoints::kNone, WeightZeroPoints::kOne, WeightZeroPoints::kPerChannel,
                   WeightZeroPoints::kPerChannel});
  if (random.one_in(2)) c.activation = random.pick({Activation::silu(), Activation::gelu_tanh()});
  if (random.one_in(3)) c.output_type = random.pick({kBFloat16, kFloat16});
  if (c.residual && random.one_in(3)) c.residual = random.pick({kBFloat16, kFloat16});
  c.residual_in_place = c.residual == c.output_type;
  return c;
}

TEST(WeightZeroPoints, AreRightOnEveryKernel) {
  std::set<std::string> have_run;
  const auto check = [&](const Tester& tester) {
    EXPECT_TRUE(tester.check(Context({.threads = 2})));
    on_every_kernel(have_run,
                    [&](const Context& context) { return tester.check_in_own_workspace(context); });
  };
  for_random_cases(random_with_zero_points, 300, check);
  check(Tester({.input = {1, 9, 9, 24},
                .weights = {3, 3, 1, 24},
                .weight_zero_points = WeightZeroPoints::kPerChannel,
                .groups = 24},
               0));
  for (const char* name : {"onednn-convolution", "depthwise", "gemm-packed", "gemm-bytes"})
    EXPECT_TRUE(have_run.contains(name)) << name;
}

// The values are those of ONNX's node tests test_convinteger_with_padding and test_qlinearconv.
TEST(WeightZeroPoints, GiveTheResultsOfOnnx) {
  const Context context;
  const std::array<std::uint8_t, 9> image{2, 3, 4, 5, 6, 7, 8, 9, 10};
  const std::array<std::uint8_t, 8> ones{1, 1, 1, 1, 1, 1, 1, 1};
  const std::array<std::int32_t, 2> points{0, 1};
  std::array<std::int32_t, 32> sums{};
  convolution(context, view(image.data(), {1, 3, 3, 1}, {1, 1}),
              view(ones.data(), {2, 1, 2, 2}, {.zero_points = points}),
              view(sums.data(), {1, 4, 4, 2}),
              {.padding = {1, 1, 1, 1}, .layout = FilterLayout::kOIHW});
  const std::array expected{1, 3, 5, 3, 5, 12, 16, 9, 11, 24, 28, 15, 7, 15, 17, 9};
  for (std::size_t i = 0; i < sums.size(); ++i)
    EXPECT_EQ(sums.at(i), i % 2 == 0 ? expected.at(i / 2) : 0);

  const std::array<std::uint8_t, 7> row{255, 174, 162, 25, 203, 168, 58};
  const std::uint8_t weight = 0;
  std::array<std::uint8_t, 7> codes{};
  convolution(context, view(row.data(), {1, 1, 7, 1}, {0.00369204697F, 132}),
              view(&weight, {1, 1, 1, 1}, {0.00172794575F, 255}),
              view(codes.data(), {1, 1, 7, 1}, {0.00162681262F, 123}));
  EXPECT_EQ(codes, (std::array<std::uint8_t, 7>{0, 81, 93, 230, 52, 87, 197}));
}

TEST(HalfOutputs, RoundToNearestEvenOverTheirWholeRange) {
  // The output is the residual: each float16, and values at and around each midpoint.
  const GuardedTensor halves(kFloat16, {0x7C00});
  for (int bits = 0; bits < 0x7C00; ++bits)
    static_cast<Float16*>(halves.view.data)[bits] = {static_cast<std::uint16_t>(bits)};
  std::vector<float> values{
      65519.F,     65520.F,    1e30F, 3.4e38F, std::numeric_limits<float>::infinity(),
      1.00390625F, 1.01171875F};
  for (int bits = 1; bits < 0x7C00; bits += is_selected(bits) ? 1 : 61) {
    const auto middle = static_cast<float>((halves.at(bits - 1) + halves.at(bits)) / 2);
    values.insert(values.end(), {static_cast<float>(halves.at(bits)), -middle, middle,
                                 std::nextafter(middle, 0.F), std::nextafter(middle, 1e9F)});
  }
  const std::int64_t count = std::ssize(values);
  const std::vector<std::int8_t> zeros(count);
  for_each_highway_target([&] {
    const MatMul op(Context({.threads = 1, .route = Route::kHighway}),
                    view(zeros.data(), {1, count}));
    for (const DataType type : {kFloat16, kBFloat16}) {
      const GuardedTensor narrow(type, {count});
      const GuardedTensor wide(kFloat32, {count});
      op.run(view(zeros.data(), {1}), narrow.view, {.residual = view(values.data(), {count})});
      op.run(view(zeros.data(), {1}), wide.view, {.residual = narrow.view});
      for (std::int64_t i = 0; i < count; ++i) {
        ASSERT_EQ(narrow.at(i), nearest(type, values[i])) << values[i];
        ASSERT_EQ(wide.at(i), narrow.at(i));
      }
    }
  });
}

}  // namespace
}  // namespace qfuse::test
