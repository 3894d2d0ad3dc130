// The shapes and scales that tell Highway's kernels of pooling apart.

#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "tests/elementwise/pool_tester.h"

namespace qfuse::test {
namespace {

void expect_right(const PoolCase& pool, Random& random) {
  const auto& [window, strides, pad, counted, ceil_mode] = pool.options;
  SCOPED_TRACE(to_string(pool.shape) + (pool.average ? ", average" : ", maximum") + " of " +
               to_string(Shape{window.height, window.width}) + ", strides " +
               to_string(Shape{strides.height, strides.width}) + ", padding " +
               to_string(Shape{pad.top, pad.bottom, pad.left, pad.right}) +
               ", QFUSE_TEST_SEED=" + std::to_string(base_seed()));
  const PoolTester tester(pool, random);
  expect_everywhere(tester.output, tester.expected(),
                    [&](const Context& context) { tester.run(context); });
}

// The image is up to `spare` larger than it must be.
PoolCase random_case(Random& random, std::int64_t channels, Size2D window, Size2D strides,
                     Size2D spare) {
  PoolCase pool{.average = random.one_in(2),
                .type = random.pick({kU8, kS8}),
                .options = {.window = window, .strides = strides}};
  const auto side = [&](std::int64_t size) { return random.integer(0, size - 1); };
  Padding& pad = pool.options.padding;
  if (!random.one_in(3)) {
    pad = {side(window.height), side(window.height), side(window.width), side(window.width)};
  }
  pool.options.count_padding = random.one_in(3);
  pool.requantize = pool.average && random.one_in(2);
  const auto size = [&](std::int64_t least, std::int64_t more) {
    return std::max<std::int64_t>(least, 1) + random.integer(0, more);
  };
  pool.shape = {random.integer(1, 2), size(window.height - pad.top - pad.bottom, spare.height),
                size(window.width - pad.left - pad.right, spare.width), channels};
  return pool;
}

TEST(FewChannels, SmallWindows) {
  Random random(1);
  for (int round = 0; round < 330 && !HasFailure(); ++round) {
    const Size2D window{random.integer(1, 4), random.integer(1, random.pick({3, 8}))};
    const Size2D strides{random.integer(1, 3), random.integer(1, random.pick({1, 3, 9}))};
    expect_right(random_case(random, 1 + round % 33, window, strides, {5, 70}), random);
  }
}

TEST(FewChannels, WideWindows) {
  Random random(2);
  for (int round = 0; round < 160 && !HasFailure(); ++round) {
    const Size2D window{random.integer(1, random.pick({1, 5})), random.integer(6, 150)};
    const Size2D strides{2, random.pick<std::int64_t>({1, 7, window.width, 200})};
    const std::int64_t channels = random.one_in(2) ? 1 + round % 17 : 1 + round % 3;
    expect_right(random_case(random, channels, window, strides, {2, 150}), random);
  }
}

TEST(FewChannels, LongLinesAndColumns) {
  Random random(3);
  for (int round = 0; round < 30 && !HasFailure(); ++round) {
    const std::int64_t channels = random.pick({1, 2, 3, 7, 15, 24});
    const std::int64_t window = random.integer(2, 7);
    const std::int64_t stride = random.integer(1, 3);
    const std::int64_t length = 12'000 / channels;
    expect_right(round % 2 == 0
                     ? random_case(random, channels, {2, window}, {1, stride}, {1, length})
                     : random_case(random, channels, {window, 1}, {stride, 1}, {length, 0}),
                 random);
  }
}

TEST(FewChannels, ThreadsPartInTheMiddleOfALine) {
  Random random(4);
  for (const bool average : {false, true}) {
    expect_right({.average = average,
                  .shape = {1, 161, 203, 3},
                  .options = {.window = {5, 5}, .padding = {2, 2, 2, 2}}},
                 random);
  }
}

TEST(FewChannels, WholeImages) {
  Random random(5);
  for (std::int64_t channels = 1; channels <= 17; ++channels) {
    const Size2D image{random.integer(20, 120), random.integer(20, 120)};
    expect_right({.average = channels % 4 != 0,
                  .type = random.pick({kU8, kS8}),
                  .shape = {2, image.height, image.width, channels},
                  .options = {.window = image}},
                 random);
  }
}

TEST(ManyChannels, WindowsThatOverlap) {
  Random random(7);
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    const Size2D window{random.integer(2, 6), random.integer(2, 13)};
    const std::int64_t channels = random.integer(32, random.pick({70, 420}));
    expect_right(random_case(random, channels, window, {random.integer(1, 2), 1}, {1, 20}), random);
  }
}

// A window of `count` slides from codes of 0 to codes of 255, so that it has every sum in turn.
// With 32 channels each pixel has the next 32 sums.
void expect_every_sum_right(std::int64_t count, std::int64_t channels, const Quantization& from,
                            const Quantization& to) {
  const std::int64_t pixels = 255 * count / channels + 1;
  const std::int64_t step = channels == 1 ? 1 : count;
  GuardedTensor input(kU8, {1, 1, (pixels - 1) * step + count, channels});
  const auto sum_of = [&](std::int64_t output) { return std::min(output, 255 * count); };
  for (std::int64_t i = 0; i < input.size(); ++i) {
    const std::int64_t x = i / channels;
    const std::int64_t code =
        channels == 1 ? x / count
                      : (sum_of(x / count * channels + i % channels) + x % count) / count;
    input.set(i, static_cast<double>(code));
  }
  GuardedTensor output(kS8, {1, 1, pixels, channels});
  input.view.quantization = from;
  output.view.quantization = to;
  expect_everywhere(
      output,
      [&](std::int64_t i) {
        const auto total = static_cast<double>(sum_of(i) - count * from.zero_point);
        const double steps = total * from.scale / (static_cast<double>(count) * to.scale);
        return Allowed::code(steps + to.zero_point, 0, 0, kS8);
      },
      [&](const Context& context) {
        average_pool(context, input.view, output.view,
                     {.window = {1, count}, .strides = {1, step}});
      });
}

TEST(Means, EverySumRoundsAsInFloat64) {
  Random random(6);
  for (const std::int64_t count : {1, 2, 3, 4, 6, 9, 10, 36, 49, 256, 257, 258}) {
    // Ratios with exact ties, with near ones, and with none.
    for (const float scale : {0.02F, 0.04F, 0.0025F, 0.03F, 0.02F / 3, 0.0173F, 0.F, 1e30F}) {
      if (count > 100 && scale != 0.02F && scale != 0.03F) continue;
      SCOPED_TRACE(std::to_string(count) + " pixels of scale " + std::to_string(scale));
      const Quantization from{scale, static_cast<std::int32_t>(random.integer(0, 255))};
      const Quantization to{0.02F,
                            from.zero_point - 128 + (from.zero_point < 255 && random.one_in(2))};
      expect_every_sum_right(count, 1, from, to);
      if (count < 100 || scale == 0.02F) expect_every_sum_right(count, 32, from, to);
    }
  }
}

}  // namespace
}  // namespace qfuse::test
