#include "primitives/product/drivers/depthwise/blocking.h"

#include <numeric>

#include "lib/support/integers.h"
#include "primitives/product/weights/panel_layout.h"

namespace qfuse::detail {
namespace {

double cycles_of_nibbles(const Problem& p, const Cpu& cpu) {
  const double pairs = real(divide_up(p.depth(), 2));
  const double widenings = real(divide_up(p.depth(), 16));
  const double vectors = real(round_up(p.out_channels, 2 * kChunk)) / 8;
  const double for_each_pixel =
      vectors * (cycles_of(cpu, pairs + widenings, 2.5 * pairs + 3 * widenings) +
                 8 * cycles_per_output(p, cpu, 6)) +
      2 * pairs;
  // The tiles at the ends of a row look for their taps one by one.
  return real(p.rows()) * (for_each_pixel + 40 * pairs / real(p.x.output));
}

}  // namespace

double DepthwiseBlocking::cycles(const Problem& p, const Cpu& cpu, Method method) {
  if (method == Method::kNibbles) return cycles_of_nibbles(p, cpu);
  const bool swaps = p.x.window == 1 && p.y.window > 1;
  const AxisGeometry& along = swaps ? p.y : p.x;
  const AxisGeometry& down = swaps ? p.x : p.y;
  const double sets = real(divide_up(along.window, method == Method::kWordLines ? 2 : 4));
  const double multiplications = real(down.window) * sets;
  // Neighbouring outputs share their entries, unless a stride keeps them apart.
  const double entries = std::min(real(along.stride) / (along.dilation == 1 ? 2 : 1), sets);
  // Lines are made once for each row of the input, and pass through memory.
  const double making = method == Method::kDirect
                            ? entries * 2.5 * real(down.window)
                            : entries * 9 * real(std::min(down.stride, down.window));
  const double others = making + (method == Method::kWordLines ? 2 : 1) * multiplications;
  // The direct kernel takes two chunks as fast as one.
  const double outputs =
      real(p.rows()) *
      real(round_up(p.out_channels, method == Method::kDirect ? 2 * kChunk : kChunk));
  return outputs * (cycles_of(cpu, multiplications, others) * 4 / cpu.vector_bytes +
                    cycles_per_output(p, cpu, 6));
}

DepthwiseBlocking::DepthwiseBlocking(const Problem& problem, const Cpu& cpu, Method method)
    : TaskBlocking(Effort(problem, cycles(problem, cpu, method))),
      turned(problem.x.window == 1 && problem.y.window > 1),
      x(turned ? problem.y : problem.x),
      y(turned ? problem.x : problem.y),
      x_step(problem.channels * (turned ? problem.x.input : 1)),
      y_step(problem.channels * (turned ? 1 : problem.x.input)),
      out_channels(problem.out_channels),
      entry_taps(method == Method::kWordLines || method == Method::kNibbles ? 2 : 4),
      tap_sets(divide_up(x.window, entry_taps)),
      twins(method != Method::kNibbles && x.stride == 1 && x.dilation == 1 &&
            x.window % entry_taps != 0 && x.window > 1),
      line_weights((tap_sets * (twins ? 2 : 1) + (entry_taps == 4 ? 1 : 0)) * kEntry),
      chunk_weights(capped_product({y.window, line_weights}) + kEntry) {
  const std::int64_t chunks = divide_up(out_channels, kChunk);
  if (method >= Method::kDirect) {
    // A slab's weights take under half the first-level cache.
    constexpr std::int64_t kCachedWeights = 160 * kEntry;
    const std::int64_t tiles =
        std::max<std::int64_t>(kCachedWeights / chunk_weights / kDirectChunks, 1);
    slab_chunks = round_up(balanced(chunks, tiles * kDirectChunks, kDirectChunks), kDirectChunks);
    stretch_width = std::min(balanced(x.output, 112, kDirectPixels), x.output);
  } else {
    size_slabs_for_lines();
  }
  stretches = divide_up(x.output, stretch_width);
  cut_into_items(problem);

  weights = scratch.add<std::int16_t>(capped_product({slab_chunks, chunk_weights}));
  lines = scratch.add<std::int16_t>(capped_product({y.window, slab_chunks, line_entries, kEntry}));
  line_rows = scratch.add<std::int64_t>(y.window);
  window_lines = scratch.add<const std::int16_t*>(y.window);
  sums = scratch.add<std::int32_t>(round_up(stretch_width, kDirectPixels) * slab_chunks * kChunk);
  pixels = scratch.add<std::uint8_t>(2 * slab_chunks * kChunk);
}

std::shared_ptr<const WeightLayout> DepthwiseBlocking::layout() const {
  return std::make_shared<PanelLayout>(
      PanelLayout::Sizes{.columns = out_channels,
                         .runs = y.window,
                         .run_length = x.window,
                         .padded_run_length = round_up(x.window, 2)});
}

void DepthwiseBlocking::size_slabs_for_lines() {
  // The lines under the window fit the first-level cache. Within that, a slab should be wide
  // enough to use whole cache lines of the input and the output.
  constexpr std::int64_t kCachedEntries = 360;
  const std::int64_t chunks = divide_up(out_channels, kChunk);
  stretch_width = balanced(x.output, chunks <= 2 ? 56 : 28, 4);
  stretch_width = std::min(stretch_width, x.output);
  lay_out_lines();
  line_entries = runs * run_entries;
  const std::int64_t fitting = kCachedEntries / (y.window * line_entries);
  slab_chunks = balanced(chunks, std::clamp<std::int64_t>(fitting, 1, kWidestSlab), 1);
}

void DepthwiseBlocking::lay_out_lines() {
  if (twins) {
    entry_step = 2;
    pixel_entries = 1;
    tap_entries = entry_taps / 2;
    run_entries = divide_up(stretch_width, 2) + (tap_sets - 1) * tap_entries;
    return;
  }
  // One run of entries serves all taps, unless they are so far apart that one run each is less.
  entry_step = std::gcd(x.stride, entry_taps * x.dilation);
  pixel_entries = x.stride / entry_step;
  tap_entries = entry_taps * x.dilation / entry_step;
  run_entries = (stretch_width - 1) * pixel_entries + (tap_sets - 1) * tap_entries + 1;
  if (run_entries > stretch_width * tap_sets) {
    runs = tap_sets;
    entry_step = x.stride;
    pixel_entries = 1;
    tap_entries = run_entries = stretch_width;
  }
}

void DepthwiseBlocking::cut_into_items(const Problem& problem) {
  // A band's input and output wait in the second-level cache for the next slab.
  constexpr std::int64_t kBandBytes = 256 << 10;
  constexpr std::int64_t kLeastBandRows = 7;
  // Tasks that share a band take whole cache lines of each pixel.
  constexpr std::int64_t kChunksInLine = kCacheLine / kChunk;
  const std::int64_t chunks = divide_up(out_channels, kChunk);
  const std::int64_t row_bytes =
      capped_product({stretch_width, problem.out_channels, 1 + x.stride * y.stride});
  // A band also prepares the weights, and the input rows that it shares with the one before.
  const double overhead =
      0.5 + 0.3 * static_cast<double>(std::max<std::int64_t>(y.span() - y.stride, 0));
  const Division item =
      divide(effort, problem.batch * stretches,
             {y.output, 1, std::max(kLeastBandRows, kBandBytes / row_bytes), overhead},
             {chunks, kChunksInLine, chunks, 1});
  band_rows = item.rows;
  bands = divide_up(y.output, band_rows);
  if (item.columns < chunks) slab_chunks = std::min(slab_chunks, item.columns);
  slabs = divide_up(chunks, slab_chunks);
  item_slabs = divide_up(slabs, divide_up(chunks, item.columns));
  slab_ranges = divide_up(slabs, item_slabs);
  items = problem.batch * bands * stretches * slab_ranges;
}

}  // namespace qfuse::detail
