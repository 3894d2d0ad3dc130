#include "primitives/product/onednn_staging.h"

#include <algorithm>
#include <cstring>

#include "lib/integers.h"

namespace qfuse::detail {
namespace {

// With the count known, the compiler turns the repetition into vector interleaves.
template <int kRepeats>
void repeat_bytes(const std::uint8_t* __restrict in, std::int64_t count, ByteMap map,
                  std::uint8_t* __restrict out) {
  const auto repeat = [&](auto value_of) {
    for (std::int64_t i = 0; i < count; ++i) {
      for (int copy = 0; copy < kRepeats; ++copy) out[i * kRepeats + copy] = value_of(in[i]);
    }
  };
  if (map.mask == 0xFF) {
    repeat([flip = map.flip](std::uint8_t byte) { return static_cast<std::uint8_t>(byte ^ flip); });
  } else {
    repeat(map);
  }
}

void repeat_bytes(const std::uint8_t* in, std::int64_t count, std::int64_t repeats, ByteMap map,
                  std::uint8_t* out) {
  if (repeats == 1) return repeat_bytes<1>(in, count, map, out);
  if (repeats == 2) return repeat_bytes<2>(in, count, map, out);
  if (repeats == 4) return repeat_bytes<4>(in, count, map, out);
  for (std::int64_t i = 0; i < count; ++i) std::memset(out + i * repeats, map(in[i]), repeats);
}

void stage_pixels(const Problem& problem, const ChannelPlan& plan, const std::uint8_t* in,
                  std::int64_t pixels, ByteMap map, std::uint8_t* out) {
  const std::int64_t staged_channels = plan.groups * plan.group_channels;
  const bool padded_groups = staged_channels != problem.channels * plan.repeats;
  if (!padded_groups && problem.input_stride == problem.channels) {
    return repeat_bytes(in, pixels * problem.channels, plan.repeats, map, out);
  }
  if (padded_groups) std::memset(out, 0, pixels * staged_channels);
  const std::int64_t channels = problem.group_channels();
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t group = 0; group < plan.groups; ++group, out += plan.group_channels) {
      repeat_bytes(in + pixel * problem.input_stride + group * channels, channels, plan.repeats,
                   map, out);
    }
  }
}

}  // namespace

void stage_input(const Executor& executor, int tasks, const Problem& problem,
                 const DnnlProblem& plan, const std::uint8_t* input, ByteMap map,
                 std::uint8_t border, std::uint8_t* staged) {
  constexpr std::int64_t kBytesPerItem = 128 << 10;
  const AxisGeometry& y = problem.y;
  const AxisGeometry& x = problem.x;
  const std::int64_t images = problem.kind == ProductKind::kOneCallMatMul ? 1 : problem.batch;
  const std::int64_t pixel_bytes = plan.channels.groups * plan.channels.group_channels;
  const std::int64_t pixels = images * y.input * x.input;
  if (!plan.writes_border) {
    const std::int64_t step = divide_up(kBytesPerItem, pixel_bytes);
    executor.for_each(tasks, divide_up(pixels, step), [&](int /*task*/, std::int64_t item) {
      const std::int64_t first = item * step;
      stage_pixels(problem, plan.channels, input + first * problem.input_stride,
                   std::min(step, pixels - first), map, staged + first * pixel_bytes);
    });
    return;
  }
  const std::int64_t height = y.before + y.input + y.after;
  const std::int64_t row_bytes = (x.before + x.input + x.after) * pixel_bytes;
  executor.for_each(tasks, images * height, [&](int /*task*/, std::int64_t row) {
    std::uint8_t* out = staged + row * row_bytes;
    std::memset(out, border, row_bytes);
    const std::int64_t in_y = row % height - y.before;
    if (in_y < 0 || in_y >= y.input) return;
    stage_pixels(problem, plan.channels,
                 input + (row / height * y.input + in_y) * x.input * problem.input_stride, x.input,
                 map, out + x.before * pixel_bytes);
  });
}

}  // namespace qfuse::detail
