// Add and concat where neighbouring elements of the output come from places far apart, and where
// their float32 steps are at their limits.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "qfuse/qfuse.h"
#include "tests/elementwise/checks.h"

namespace qfuse::test {
namespace {

std::string seed() { return ", QFUSE_TEST_SEED=" + std::to_string(base_seed()); }

TEST(ShortRuns, AddRepeatsEachElement) {
  Random random(1);
  for (std::int64_t run = 2; run < 100 && !HasFailure(); run += 1 + run / 18) {
    SCOPED_TRACE("runs of " + std::to_string(run) + seed());
    const std::int64_t rows = random.integer(256, 300) + 5000 / run;
    check_add_of({rows, run}, {rows, 1}, random);
  }
  check_add_of({150'001, 2}, {150'001, 1}, random);
}

TEST(ShortRuns, AddBroadcastsAnyShortAxes) {
  Random random(2);
  for (int round = 0; round < 120 && !HasFailure(); ++round) {
    std::vector<std::int64_t> a;
    std::vector<std::int64_t> b;
    const bool both = random.one_in(3);
    bool repeats = random.one_in(2);
    for (std::int64_t elements = 1; elements < 3000; repeats = !repeats) {
      const std::int64_t size = random.integer(2, random.pick({3, 3, 9, 20, 70}));
      a.insert(a.begin(), both && !repeats && random.one_in(2) ? 1 : size);
      b.insert(b.begin(), repeats ? 1 : size);
      elements *= size;
      if (elements > 600 && elements < 3000) {
        a.insert(a.begin(), 5);
        b.insert(b.begin(), random.pick({1, 5}));
        break;
      }
    }
    SCOPED_TRACE(to_string(Shape(a)) + " + " + to_string(Shape(b)) + seed());
    check_add_of(Shape(a), Shape(b), random);
  }
}

TEST(ShortRuns, ConcatOfEqualThinPieces) {
  Random random(3);
  for (std::int64_t width = 1; width <= 17; ++width) {
    for (const std::int64_t pieces : {2, 3, 4, 5, 6, 7, 19, 150 / static_cast<int>(width)}) {
      SCOPED_TRACE(std::to_string(pieces) + " pieces of " + std::to_string(width) + seed());
      check_concat_of({{random.integer(16, 200), pieces * width}, 1}, random.pick({kU8, kS8}),
                      std::vector(pieces, width), random);
      if (HasFailure()) return;
    }
  }
}

TEST(ShortRuns, ConcatOfMixedPieces) {
  Random random(4);
  const auto check = [&](std::int64_t rows, std::int64_t pieces, DataType type) {
    const std::int64_t widest = random.pick({2, 4, 15, 40});
    std::vector<std::int64_t> widths;
    std::int64_t columns = 0;
    while (std::ssize(widths) < pieces) {
      const std::int64_t width = random.one_in(30) ? 131 : random.integer(0, widest);
      const std::int64_t count = random.pick({1, 1, 1, 5});
      widths.insert(widths.end(), count, width);
      columns += count * width;
    }
    SCOPED_TRACE(std::to_string(rows) + " rows of " + testing::PrintToString(widths) + seed());
    check_concat_of({{rows, columns}, 1}, type, widths, random);
  };
  for (int round = 0; round < 80 && !HasFailure(); ++round) {
    check(random.integer(1, 300), random.integer(2, random.pick({4, 30})),
          random.pick({kU8, kU8, kS8, kS32, kF32}));
  }
  // Many tiles, and enough for several threads.
  check_concat_of({{30'011, 3}, 1}, kU8, {1, 2}, random);
  check_concat_of({{1031, 1024}, 1}, kS8, std::vector<std::int64_t>(1024, 1), random);
}

// Every pair of codes, with ratios of scales from ties at each step to sums beyond int32.
TEST(ByteSteps, AddGivesTheFloat32Formula) {
  GuardedTensor a(kU8, {256, 1});
  GuardedTensor b(kS8, {256});
  for (int i = 0; i < 256; ++i) {
    a.set(i, i);
    b.set(i, i - 128);
  }
  GuardedTensor output(kS8, {256, 256});
  output.view.quantization = {.scale = 1, .zero_point = -7};
  for (const std::array<float, 2> scales : {std::array{0.5F, 0.25F},
                                            {0.731F, 0.419F},
                                            {0, 1e-40F},
                                            {200.5F, 200.5F},
                                            {2e6F, 2e6F},
                                            {9e6F, 0.3F},
                                            {9e29F, 9e29F}}) {
    a.view.quantization = {.scale = scales[0], .zero_point = 3};
    b.view.quantization = {.scale = scales[1], .zero_point = 100};
    expect_everywhere(
        output,
        [&](std::int64_t i) {
          const auto x = static_cast<float>((a.at(i / 256) - 3) * scales[0]);
          const auto y = static_cast<float>((b.at(i % 256) - 100) * scales[1]);
          return Allowed::code(x + y, 0, -7, kS8);
        },
        [&](const Context& context) { add(context, a.view, b.view, output.view); });
  }
}

TEST(ByteSteps, ConcatGivesTheBytesOfRequantize) {
  Random random(5);
  for (const float ratio : {0.F, 0.25F, 0.5F, 0.7F, 1.5F, 130.F, 16384.F, 1e7F, 1e30F}) {
    for (const std::int64_t width : {5, 31, 128, 200}) {
      GuardedTensor input = random_tensor(random, random.pick({kU8, kS8}), {9, width});
      GuardedTensor expected(random.pick({kU8, kS8}), {9, width});
      const RandomQuantization own(random, input, -1, 1);
      const RandomQuantization other(random, expected, -1, 1);
      input.view.quantization.scale = ratio;
      expected.view.quantization.scale = 1;
      requantize(Context(), input.view, expected.view);
      GuardedTensor output(expected.view.type, {9, 2 * width});
      output.view.quantization = expected.view.quantization;
      expect_everywhere(
          output, [&](std::int64_t i) { return expected.at(i / (2 * width) * width + i % width); },
          [&](const Context& context) {
            concat(context, std::array<ConstTensorView, 2>{input.view, input.view}, 1, output.view);
          });
    }
  }
}

}  // namespace
}  // namespace qfuse::test
