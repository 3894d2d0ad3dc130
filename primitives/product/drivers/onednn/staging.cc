#include "primitives/product/drivers/onednn/staging.h"

#include <algorithm>
#include <cstring>

#include "lib/support/integers.h"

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
                  std::int64_t stride, std::int64_t pixels, ByteMap map, std::uint8_t* out) {
  const std::int64_t staged_channels = plan.groups * plan.group_channels;
  const bool padded_groups = staged_channels != problem.channels * plan.repeats;
  if (!padded_groups && stride == problem.channels) {
    return repeat_bytes(in, pixels * problem.channels, plan.repeats, map, out);
  }
  if (padded_groups) std::memset(out, 0, pixels * staged_channels);
  const std::int64_t channels = problem.group_channels();
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t group = 0; group < plan.groups; ++group, out += plan.group_channels) {
      repeat_bytes(in + pixel * stride + group * channels, channels, plan.repeats, map, out);
    }
  }
}

}  // namespace

void stage_input(const Executor& executor, int tasks, const Statement& statement,
                 const ImageWindow& source, ByteMap map, std::uint8_t border,
                 std::uint8_t* staged) {
  constexpr std::int64_t kBytesPerItem = 128 << 10;
  const Problem& p = statement.problem;
  const bool one_line = source.is_matrix;
  const std::int64_t height = one_line ? 1 : statement.height();
  const std::int64_t width = one_line ? p.rows() : statement.width();
  const std::int64_t pixels = one_line ? width : p.batch * height * width;
  const std::int64_t top = source.top - (statement.form.has_border ? p.y.before : 0);
  const std::int64_t left = (statement.form.has_border ? p.x.before : 0) - source.left;
  const std::int64_t pixel_bytes = statement.channels.groups * statement.channels.group_channels;

  const auto stage_part_of_line = [&](std::int64_t line, std::int64_t begin, std::int64_t end) {
    std::uint8_t* out = staged + line * width * pixel_bytes;
    const std::int64_t image = line / height;
    const std::int64_t row = top + line % height * source.row_step;
    const bool inside = image < source.images && row >= 0 && row < source.height;
    const std::int64_t first = inside ? std::clamp(left, begin, end) : end;
    const std::int64_t last = inside ? std::clamp(left + source.width, begin, end) : end;
    std::memset(out + begin * pixel_bytes, border, (first - begin) * pixel_bytes);
    std::memset(out + last * pixel_bytes, border, (end - last) * pixel_bytes);
    if (first == last) return;
    const std::int64_t from = (image * source.height + row) * source.width + first - left;
    stage_pixels(p, statement.channels, source.data + from * source.pixel_stride,
                 source.pixel_stride, last - first, map, out + first * pixel_bytes);
  };
  const std::int64_t step = divide_up(kBytesPerItem, pixel_bytes);
  executor.for_each(tasks, divide_up(pixels, step), [&](int /*task*/, std::int64_t item) {
    const std::int64_t end = std::min(pixels, (item + 1) * step);
    for (std::int64_t line = item * step / width; line * width < end; ++line) {
      stage_part_of_line(line, std::max<std::int64_t>(item * step - line * width, 0),
                         std::min(width, end - line * width));
    }
  });
}

}  // namespace qfuse::detail
