#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "lib/integers.h"
#include "lib/scratch.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// How our depthwise kernel cuts a problem into items: a band of output rows, by a stretch of
/// them, by a range of channels.
struct DepthwiseBlocking {
  explicit DepthwiseBlocking(const Problem& problem)
      : tasks(useful_threads(problem)), tap_pairs(divide_up(problem.x.window, 2)) {
    // The lines under the window fit the first-level cache, and a band's input and output the
    // second, where they wait for the next chunk of channels.
    constexpr std::int64_t kWidestStretch = 64;
    constexpr std::int64_t kBandBytes = 192 << 10;
    constexpr std::int64_t kLeastBandRows = 8;
    constexpr std::int64_t kItemsPerTask = 4;
    constexpr std::int64_t kStripPixels = 64;
    const AxisGeometry& x = problem.x;
    const AxisGeometry& y = problem.y;

    stretches = divide_up(x.output, kWidestStretch);
    stretch_width = divide_up(x.output, stretches);
    stretches = divide_up(x.output, stretch_width);
    const std::int64_t row_bytes =
        capped_product({stretch_width, problem.out_channels, 1 + x.stride * y.stride});
    band_rows =
        divide_up(y.output, divide_up(y.output, std::max(kLeastBandRows, kBandBytes / row_bytes)));
    bands = divide_up(y.output, band_rows);

    // Ranges are whole cache lines of 8-bit output where they can be, so that tasks share few.
    const std::int64_t wanted = tasks == 1 ? 1 : tasks * kItemsPerTask;
    const std::int64_t ranges = divide_up(wanted, problem.batch * bands * stretches);
    item_channels = round_up(divide_up(problem.out_channels, ranges),
                             problem.out_channels >= 128 ? 64 : kChunk);
    channel_ranges = divide_up(problem.out_channels, item_channels);
    items = problem.batch * bands * stretches * channel_ranges;
    tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));

    // One run of entries serves all taps, unless they are so far apart that one run each is less.
    entry_step = std::gcd(x.stride, 2 * x.dilation);
    pixel_entries = x.stride / entry_step;
    tap_entries = 2 * x.dilation / entry_step;
    run_entries = (stretch_width - 1) * pixel_entries + (tap_pairs - 1) * tap_entries + 1;
    if (run_entries > stretch_width * tap_pairs) {
      runs = tap_pairs;
      entry_step = x.stride;
      pixel_entries = 1;
      tap_entries = run_entries = stretch_width;
    }

    // Output rows are finished together only where they are adjacent in memory.
    const bool adjacent = stretches == 1 && y.dilation == 1;
    strip_rows = adjacent ? divide_up(kStripPixels, stretch_width) : 1;

    weights = scratch.add<std::int16_t>(y.window * tap_pairs * kEntry);
    lines = scratch.add<std::int16_t>(capped_product({y.window, runs, run_entries, kEntry}));
    line_rows = scratch.add<std::int64_t>(y.window);
    window_lines = scratch.add<const std::int16_t*>(y.window);
    sums = scratch.add<std::int32_t>(strip_rows * stretch_width * kChunk);
  }

  /// The 16-bit values of one entry: for each channel of a chunk, two taps of the window's row.
  static constexpr std::int64_t kEntry = 2 * kChunk;

  int tasks;
  std::int64_t tap_pairs;
  std::int64_t stretch_width = 0;
  std::int64_t stretches = 0;
  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t item_channels = 0;
  std::int64_t channel_ranges = 0;
  std::int64_t items = 0;
  std::int64_t strip_rows = 0;

  /// A line holds one input row as runs of entries, `entry_step` input pixels apart. From one
  /// output pixel to the next, and from one pair of taps to the next, are so many entries.
  std::int64_t runs = 1;
  std::int64_t run_entries = 0;
  std::int64_t entry_step = 0;
  std::int64_t pixel_entries = 0;
  std::int64_t tap_entries = 0;

  /// The scratch memory of one task.
  ScratchLayout scratch;
  ScratchPart<std::int16_t> weights;
  ScratchPart<std::int16_t> lines;
  ScratchPart<std::int64_t> line_rows;
  ScratchPart<const std::int16_t*> window_lines;
  ScratchPart<std::int32_t> sums;
};

}  // namespace qfuse::detail
