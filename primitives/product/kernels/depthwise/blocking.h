#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "lib/runtime/scratch.h"
#include "lib/support/integers.h"
#include "primitives/product/kernel.h"

namespace qfuse::detail {

/// How our depthwise kernel cuts a problem into items: a band of output rows, by a stretch of
/// them, by some slabs. A slab is a few chunks of channels that are worked on together.
struct DepthwiseBlocking {
  explicit DepthwiseBlocking(const Problem& problem)
      : turned(problem.x.window == 1 && problem.y.window > 1),
        x(turned ? problem.y : problem.x),
        y(turned ? problem.x : problem.y),
        x_step(problem.channels * (turned ? problem.x.input : 1)),
        y_step(problem.channels * (turned ? 1 : problem.x.input)),
        tasks(useful_threads(problem)),
        tap_pairs(divide_up(x.window, 2)),
        twins(x.stride == 1 && x.dilation == 1 && x.window % 2 == 1 && x.window > 1) {
    const std::int64_t chunks = divide_up(problem.out_channels, kChunk);

    // The lines under the window fit the first-level cache. Within that, a slab should be wide
    // enough to use whole cache lines of the input and the output.
    constexpr std::int64_t kCachedEntries = 360;
    stretch_width = balanced(x.output, chunks <= 2 ? 56 : 28, 4);
    stretch_width = std::min(stretch_width, x.output);
    stretches = divide_up(x.output, stretch_width);
    lay_out_lines();
    line_entries = runs * run_entries;
    const std::int64_t fitting = kCachedEntries / (y.window * line_entries);
    slab_chunks = balanced(chunks, std::clamp<std::int64_t>(fitting, 1, kWidestSlab), 1);
    slabs = divide_up(chunks, slab_chunks);

    // A band's input and output wait in the second-level cache for the next slab. Tasks take
    // different bands rather than different slabs where they can, and so share no cache line.
    constexpr std::int64_t kBandBytes = 256 << 10;
    constexpr std::int64_t kLeastBandRows = 7;
    constexpr std::int64_t kItemsPerTask = 4;
    const std::int64_t wanted = tasks == 1 ? 1 : tasks * kItemsPerTask;
    const std::int64_t row_bytes =
        capped_product({stretch_width, problem.out_channels, 1 + x.stride * y.stride});
    const std::int64_t most_rows =
        std::min(kBandBytes / row_bytes, divide_up(y.output * problem.batch, wanted));
    band_rows = balanced(y.output, std::max(kLeastBandRows, most_rows), 1);
    bands = divide_up(y.output, band_rows);
    item_slabs = divide_up(slabs, divide_up(wanted, problem.batch * bands * stretches));
    slab_ranges = divide_up(slabs, item_slabs);
    items = problem.batch * bands * stretches * slab_ranges;
    tasks = static_cast<int>(std::min<std::int64_t>(tasks, items));

    weights =
        scratch.add<std::int16_t>(capped_product({slab_chunks, y.window, tap_pairs, 2 * kEntry}));
    lines =
        scratch.add<std::int16_t>(capped_product({y.window, slab_chunks, line_entries, kEntry}));
    line_rows = scratch.add<std::int64_t>(y.window);
    window_lines = scratch.add<const std::int16_t*>(y.window);
    sums = scratch.add<std::int32_t>(stretch_width * slab_chunks * kChunk);
  }

  void lay_out_lines() {
    if (twins) {
      entry_step = 2;
      pixel_entries = tap_entries = 1;
      run_entries = divide_up(stretch_width, 2) + tap_pairs - 1;
      return;
    }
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
  }

  /// The 16-bit values of one entry: for each channel of a chunk, two taps of the window's row.
  static constexpr std::int64_t kEntry = 2 * kChunk;
  /// In chunks.
  static constexpr std::int64_t kWidestSlab = 8;

  /// A window of one column is walked with the axes swapped, so that its taps make pairs.
  bool turned;
  AxisGeometry x;
  AxisGeometry y;
  /// The bytes from one input pixel to the next along these axes.
  std::int64_t x_step;
  std::int64_t y_step;

  int tasks;
  std::int64_t tap_pairs;
  /// Whether two neighbouring outputs read the same entries, the second with its weights moved by
  /// one tap. A window of odd width has room for that, and it halves the entries.
  bool twins;
  std::int64_t stretch_width = 0;
  std::int64_t stretches = 0;
  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t slab_chunks = 0;
  std::int64_t slabs = 0;
  std::int64_t item_slabs = 0;
  std::int64_t slab_ranges = 0;
  std::int64_t items = 0;

  /// A line holds one chunk of an input row as runs of entries, `entry_step` input pixels apart.
  /// From one output pixel or twins to the next, and from one pair of taps to the next, are so many
  /// entries.
  std::int64_t runs = 1;
  std::int64_t run_entries = 0;
  std::int64_t line_entries = 0;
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
