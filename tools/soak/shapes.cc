// A server's life: a few hot shapes, and a tail that is far longer than the cache.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "qfuse/qfuse.h"
#include "tools/soak/soak.h"

namespace qfuse::soak {
namespace {

constexpr int kCalls = 1'000'000;
constexpr int kShapes = 20'000;
constexpr int kHotShapes = 400;
/// One call in so many takes the tail's next shape, so that the tail goes by five times.
constexpr int kTailPeriod = 10;
constexpr int kRows = 10;
constexpr std::int64_t kChannels = 32;

/// Four ops on inputs of 255 and weights of 127, which give one known code at any size.
class Layers {
 public:
  explicit Layers(const Context& context)
      : context_(context),
        dense_(context, weights({kChannels, kChannels}, kChannels)),
        convolution_(context, weights({1, 3, kChannels, kChannels}, 3 * kChannels)),
        depthwise_(context, weights({3, 3, 1, kChannels}, 9), {.groups = kChannels}) {}

  bool run(int shape) {
    const std::int64_t size = shape / 4;
    const Shape image{1, 3 + size % 50, 3 + size / 50, kChannels};
    const PoolOptions pool{.window = {2, 2}};
    const Shape in = shape % 4 == 0 ? Shape{size + 1, kChannels} : image;
    const Convolution& convolution = shape % 4 == 1 ? convolution_ : depthwise_;
    const Shape out = shape % 4 == 0   ? in
                      : shape % 4 == 3 ? pool_output_shape(in, pool)
                                       : convolution.output_shape(in);
    std::uint8_t& last = output_.at(out.elements() - 1);
    last = 0;
    if (shape % 4 == 0) {
      dense_.run(view(input_.data(), in), view(output_.data(), out, {.scale = 2.5F}));
    } else if (shape % 4 == 3) {
      max_pool(context_, view(input_.data(), in), view(output_.data(), out), pool);
    } else {
      convolution.run(view(input_.data(), in), view(output_.data(), out, {.scale = 2.5F}));
    }
    return last == (shape % 4 == 3 ? 255 : 102);
  }

 private:
  ConstTensorView weights(const Shape& shape, std::int64_t depth) {
    return view(weights_.data(), shape, {.scale = 1 / (127.F * static_cast<float>(depth))});
  }

  static constexpr std::size_t kLargest = 53 * 103 * kChannels;
  std::vector<std::uint8_t> input_ = std::vector<std::uint8_t>(kLargest, 255);
  std::vector<std::uint8_t> output_ = std::vector<std::uint8_t>(kLargest, 1);
  std::vector<std::int8_t> weights_ = std::vector<std::int8_t>(3 * kChannels * kChannels, 127);
  Context context_;
  MatMul dense_;
  Convolution convolution_;
  Convolution depthwise_;
};

}  // namespace

bool run_many_shapes(Route route) {
  const Context context({.route = route});
  Layers layers(context);
  // The largest shapes come first, so that code pages, threads and scratch memory are in the base.
  for (int shape = kShapes - 4; shape < kShapes; ++shape) layers.run(shape);
  const double base = memory_mib("VmRSS");

  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  std::array<double, kRows> growth{};
  int wrong = 0;
  fmt::print("{:>9} {:>8} {:>8} {:>16} {:>18}\n", "calls", "misses", "entries", "cache says, MiB",
             "resident, MiB more");
  for (int row = 0, call = 0; row < kRows; ++row) {
    for (; call < (row + 1) * (kCalls / kRows); ++call) {
      // The step is coprime to the count, and mixes small shapes with large ones.
      const int shape = call % kTailPeriod == 0 ? call / kTailPeriod * 7919 % kShapes
                                                : static_cast<int>(random() % kHotShapes);
      wrong += layers.run(shape) ? 0 : 1;
    }
    const CacheStats stats = context.cache_stats();
    growth.at(row) = memory_mib("VmRSS") - base;
    fmt::print("{:>9} {:>8} {:>8} {:>16.1f} {:>18.1f}\n", call, stats.misses, stats.entries,
               static_cast<double>(stats.bytes) / (1 << 20), growth.at(row));
  }
  // By the second row every shape has been seen once.
  const bool level = growth.back() <= growth[1] * 1.1 + 2;
  fmt::print("{} wrong results; memory {}\n", wrong, level ? "levelled off" : "KEPT GROWING");
  return level && wrong == 0;
}

}  // namespace qfuse::soak
