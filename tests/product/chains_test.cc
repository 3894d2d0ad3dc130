// The kernel that adds chains of products in 16 bits, at the edges of what the input allows.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "tests/product/tester.h"
#include "tests/support/targets.h"

namespace qfuse::test {
namespace {

using ValueAt = std::function<double(std::int64_t row, std::int64_t column)>;

/// Gives the input the values `input(row, k)` around the code 128, and checks the int32 sums. So
/// many columns repay any outlier that there is room for.
void check_chains(std::int64_t rows, std::int64_t depth, const ValueAt& input,
                  const ValueAt& weight) {
  constexpr std::int64_t kColumns = 400;
  Tester tester({.form = Form::kMatMul,
                 .input = {rows, depth},
                 .weights = {depth, kColumns},
                 .output_type = DataType::kInt32},
                0);
  for (std::int64_t i = 0; i < tester.input.size(); ++i)
    tester.input.set(i, 128 + input(i / depth, i % depth));
  for (std::int64_t i = 0; i < tester.weights.size(); ++i)
    tester.weights.set(i, weight(i / kColumns, i % kColumns));
  tester.update();
  for_each_highway_target([&] {
    EXPECT_TRUE(tester.check_in_own_workspace(Context({.threads = 1, .kernel = "gemm-bytes"})));
  });
}

double sign_of(std::int64_t k) { return k % 3 == 0 ? -1 : 1; }

// Cauchy and Schwarz's bound is reached where the input is parallel to a column. The second row has
// the opposite sign, so the mean stays 128. The sample misses the last rows, which therefore meet
// whichever length of chain the others allow.
TEST(Chains, AreExactOnEitherSideOfTheBoundWithInputParallelToTheWeights) {
  std::uint64_t index = 0;
  for (const int chain : {2, 4, 8, 16}) {
    for (const int weight : {128, 127, 100}) {
      const int edge = 32767 / (2 * chain * weight);
      for (const int excess : {-1, 0, 1, 2}) {
        if (!is_selected(index++)) continue;
        SCOPED_TRACE(testing::Message() << chain << " " << weight << " " << excess);
        check_chains(
            26, 192,
            [&](std::int64_t row, std::int64_t k) {
              const int size = row < 24 ? edge * 7 / 8 : edge + (k % 64 < 8 * excess ? excess : 0);
              return std::min(size, 127) * sign_of(k + k / 96) * (row % 2 == 0 ? 1 : -1);
            },
            [&](std::int64_t k, std::int64_t column) {
              return std::min(weight * sign_of(k + k / 96) * (column % 2 == 0 ? 1 : -1), 127.);
            });
      }
    }
  }
}

// Two products saturate if 255 times the sum of their inputs does.
TEST(Chains, SetAsideEveryPairThatCouldSaturate) {
  const std::array values = {-128, -127, -126, -65, -64, -3, -2, 0, 2, 3, 64, 65, 126, 127};
  const std::int64_t count = std::ssize(values);
  for (const std::int64_t place : {0, 34, 130}) {
    check_chains(
        count * count, 132,
        [&](std::int64_t row, std::int64_t k) {
          return k == place ? values.at(row / count) : k == place + 1 ? values.at(row % count) : 0;
        },
        [](std::int64_t k, std::int64_t column) {
          return (column >> k % 2) % 2 == 0 ? 127 : -128;
        });
  }
}

// Codes of 0 and 255 in turn allow no longer chain, and can be multiplied as they are. The pair at
// `place` adds up to either side of 256, which is the most that weights of -128 allow.
TEST(Chains, OfOneQuadSetAsideEveryPairOfCodesThatCouldSaturate) {
  const std::array codes = {0, 1, 2, 3, 4, 127, 128, 129, 130, 254, 255};
  const std::int64_t count = std::ssize(codes);
  for (const std::int64_t place : {0, 30, 34, 130}) {
    check_chains(
        count * count, 133,
        [&](std::int64_t row, std::int64_t k) {
          const int usual = (k + row) % 2 == 0 ? 255 : 0;
          return (k / 2 != place / 2 ? usual : codes.at(k == place ? row / count : row % count)) -
                 128;
        },
        [](std::int64_t k, std::int64_t column) {
          return (column >> k % 2) % 2 == 0 ? 127 : -128;
        });
  }
}

// The sample misses the last rows, so only staging finds how many outliers they have.
TEST(Chains, OfOneQuadAreExactWhereSomeRowsHaveOnlyTheLargestCode) {
  for (const std::int64_t full : {1, 2, 8}) {
    check_chains(
        256, 512,
        [&](std::int64_t row, std::int64_t k) {
          return 255 - row < full || k % 2 == 0 ? 127 : -128;
        },
        [](std::int64_t k, std::int64_t column) { return (k + column) % 5 < 2 ? -128 : 127; });
  }
}

TEST(Chains, AreExactWhereEveryQuadOfSomeRowsIsAnOutlier) {
  // With one such row there is room for its outliers, and with more the block is declined.
  for (const std::int64_t noisy : {1, 2, 5, 40}) {
    check_chains(
        40, 128,
        [&](std::int64_t row, std::int64_t k) {
          return 39 - row < noisy && k % 4 == row % 4 ? (k % 8 < 4 ? -128 : 127) : sign_of(k);
        },
        [](std::int64_t k, std::int64_t column) { return (k + column) % 5 < 2 ? -128 : 127; });
  }
}

// Input per token lies around another code in each row.
TEST(Chains, AreExactWithAZeroPointForEachRow) {
  constexpr std::int64_t kRows = 37;
  constexpr std::int64_t kDepth = 200;
  constexpr std::int64_t kColumns = 90;
  Random random(1);
  GuardedTensor input(DataType::kUInt8, {kRows, kDepth});
  GuardedTensor weights(DataType::kInt8, {kDepth, kColumns});
  weights.fill(random);
  const std::vector<float> scales(kRows, 0.5F);
  std::vector<std::int32_t> zero_points;
  std::vector<float> expected(kRows * kColumns);
  for (std::int64_t row = 0; row < kRows; ++row) {
    const auto zero = zero_points.emplace_back(random.pick<int>({0, 9, 100, 128, 201, 255}));
    for (std::int64_t k = 0; k < kDepth; ++k) {
      const std::int64_t reach = random.one_in(60) ? 255 : 12;
      const auto code = std::clamp<std::int64_t>(zero + random.integer(-reach, reach), 0, 255);
      input.set(row * kDepth + k, static_cast<double>(code));
      for (std::int64_t n = 0; n < kColumns; ++n) {
        expected[row * kColumns + n] +=
            static_cast<float>(static_cast<double>(code - zero) * weights.at(k * kColumns + n) / 2);
      }
    }
  }
  input.view.quantization = {.scales = scales, .zero_points = zero_points, .axis = 0};
  for_each_highway_target([&] {
    const Context context({.threads = 2, .kernel = "gemm-bytes"});
    std::vector<float> output(expected.size(), -1);
    MatMul(context, weights.view).run(input.view, view(output.data(), {kRows, kColumns}));
    EXPECT_EQ(output, expected);
  });
}

TEST(Chains, AreRightForSmallInputsWithOutliersInAnyLayer) {
  const auto generate = [](Random& random) {
    Case layer = random.one_in(3) ? random_convolution(random) : random_matmul(random);
    if (layer.form == Form::kOneCallMatMul) layer = random_3x3(random);
    if (random.one_in(2)) {
      const std::int64_t depth = random.integer(1, 300);
      layer = {.form = Form::kMatMul,
               .input = {random.pick<std::int64_t>({1, 2, 5, 7, 16, 49, 300}), depth},
               .weights = {depth, random.integer(60, 200)},
               .input_type = layer.input_type,
               .output_type = layer.output_type,
               .weight_zero_points = layer.weight_zero_points};
    }
    layer.input_reach = random.pick({3, 10, 20, 40});
    return layer;
  };
  for_each_highway_target([&] {
    check_random_cases(generate, 250, {Context({.threads = 2, .kernel = "gemm-bytes"})});
  });
}

}  // namespace
}  // namespace qfuse::test
