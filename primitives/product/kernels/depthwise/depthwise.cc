// Our own depthwise kernel. It interleaves each input row once with itself, one tap to the right,
// so that a 16-bit multiply-add takes two taps of a channel at a time.

#include <algorithm>
#include <memory>
#include <string>

#include "lib/support/cpu.h"
#include "lib/support/simd.h"
#include "primitives/product/kernel_table.h"
#include "primitives/product/kernels/depthwise/blocking.h"
#include "primitives/product/weights/panel_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/kernels/depthwise/depthwise.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/kernels/chunk-inl.h"
#include "primitives/product/kernels/depthwise/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// One output row of one slab. Rows of the window that lie in the padding are left out.
struct RowProduct {
  const std::int16_t* const* lines;
  std::int64_t line_count;
  const std::int16_t* weights;
  std::int64_t chunk_weights;
  std::int64_t chunks;
  std::int64_t pixels;
  std::int32_t* sums;
};

/// Each template argument that is not 0 replaces what it names with a constant.
template <int kLines, int kTapPairs, int kTapEntries>
HWY_NOINLINE void multiply_row(const DepthwiseBlocking& b, const RowProduct& product) {
  const RowProduct p = product;
  constexpr bool kKnown = kLines > 0;
  const std::int64_t line_count = kKnown ? kLines : p.line_count;
  const std::int64_t tap_pairs = kTapPairs > 0 ? kTapPairs : b.tap_pairs;
  const std::int64_t pixel_step = (kTapPairs > 0 ? 1 : b.pixel_entries) * kEntry;
  const std::int64_t tap_step = (kTapPairs > 0 ? kTapEntries : b.tap_entries) * kEntry;
  const std::int64_t chunk_step = b.line_entries * kEntry;
  for_each_tile(0, p.pixels, [&]<int kPixels>(std::int64_t first) QFUSE_INLINE {
    for (std::int64_t chunk = 0; chunk < p.chunks; ++chunk) {
      Tile<kPixels> tile;
      const std::int16_t* weights = p.weights + chunk * p.chunk_weights;
      const auto add_line = [&](std::int64_t line, bool starts) QFUSE_INLINE {
        const std::int16_t* entries = p.lines[line] + chunk * chunk_step + first * pixel_step;
        for (std::int64_t tap = 0; tap < tap_pairs; ++tap, entries += tap_step, weights += kEntry) {
          tile.for_each([&](int pixel, int v, Accumulator& sum) QFUSE_INLINE {
            const Pairs taps = hn::Load(kPairs, weights + 2 * v * kLanes);
            const Pairs codes = hn::Load(kPairs, entries + pixel * pixel_step + 2 * v * kLanes);
            starts&& tap == 0 ? sum.start_with_products(taps, codes)
                              : sum.add_products(taps, codes);
          });
        }
      };
      if constexpr (kKnown) add_line(0, true);
      for (std::int64_t line = kKnown ? 1 : 0; line < line_count; ++line) add_line(line, false);
      tile.for_each([&](int pixel, int v, const Accumulator& sum) QFUSE_INLINE {
        hn::Store(sum.total(), kSums,
                  p.sums + ((first + pixel) * p.chunks + chunk) * kChunk + v * kLanes);
      });
    }
  });
}

// Windows 3 and 5 wide are nearly all there are.
HWY_INLINE void multiply(const DepthwiseBlocking& b, const RowProduct& p) {
  const auto is = [&](int pairs, int entries) {
    return b.pixel_entries == 1 && b.tap_pairs == pairs && b.tap_entries == entries;
  };
  if (is(2, 2))
    return p.line_count == 3 ? multiply_row<3, 2, 2>(b, p) : multiply_row<0, 2, 2>(b, p);
  if (is(2, 1) && p.line_count == 3) return multiply_row<3, 2, 1>(b, p);
  if (is(3, 2)) return multiply_row<0, 3, 2>(b, p);
  multiply_row<0, 0, 0>(b, p);
}

struct Item {
  std::int64_t image;
  std::int64_t first_y;
  std::int64_t end_y;
  std::int64_t first_x;
  std::int64_t width;
};

HWY_INLINE void widen_weights(const std::int8_t* packed, std::int64_t pairs, std::int64_t channels,
                              std::int16_t* weights) {
  for (; channels > 0; channels -= kChunk) {
    for (std::int64_t pair = 0; pair < pairs; ++pair, weights += kEntry) {
      for (int i = 0; i < kEntry; i += 2 * kLanes) {
        hn::Store(load_weight_pairs(packed + i), kPairs, weights + i);
      }
      packed += 2 * std::min(kChunk, channels);
    }
  }
}

void run_slab(const Problem& problem, const DepthwiseBlocking& b, const KernelCall& call,
              std::byte* scratch, const Item& item, std::int64_t channel) {
  const AxisGeometry& y = problem.y;
  const std::int64_t channels = std::min(b.slab_chunks * kChunk, problem.out_channels - channel);
  const std::int64_t chunks = divide_up(channels, kChunk);
  const std::int64_t pairs = y.window * b.tap_pairs;
  std::int16_t* weights = b.weights.in(scratch);
  widen_weights(reinterpret_cast<const std::int8_t*>(call.weights.packed) + channel * pairs * 2,
                pairs, channels, weights);

  const LineMaker maker(problem, b, call, channel, chunks, item.first_x);
  std::int64_t* line_rows = b.line_rows.in(scratch);
  const std::int16_t** window_lines = b.window_lines.in(scratch);
  std::int32_t* sums = b.sums.in(scratch);
  std::fill_n(line_rows, y.window, -1);

  // Output rows one dilation apart have input rows in common, and the lines are a ring of them.
  const std::int64_t ring_step = y.stride % y.window;
  const auto wrap = [&](std::int64_t slot) { return slot >= y.window ? slot - y.window : slot; };
  const std::int64_t last_start = std::min(item.end_y, item.first_y + y.dilation);
  for (std::int64_t start = item.first_y; start < last_start; ++start) {
    std::int64_t ring = 0;
    for (std::int64_t out_y = start; out_y < item.end_y; out_y += y.dilation) {
      std::int64_t count = 0;
      std::int64_t skipped = 0;
      std::int64_t in_y = out_y * y.stride - y.before;
      for (std::int64_t i = 0; i < y.window && in_y < y.input; ++i, in_y += y.dilation) {
        if (in_y < 0) {
          ++skipped;
          continue;
        }
        const std::int64_t slot = wrap(ring + i);
        std::int16_t* lines = b.lines.in(scratch) + slot * chunks * b.line_entries * kEntry;
        if (line_rows[slot] != in_y) maker.make(item.image * y.input + in_y, lines);
        line_rows[slot] = in_y;
        window_lines[count++] = lines;
      }
      ring = wrap(ring + ring_step);
      multiply(b, {window_lines, count, weights + skipped * b.tap_pairs * kEntry, pairs * kEntry,
                   chunks, item.width, sums});
      const std::int64_t pixel = (item.image * y.output + out_y) * problem.x.output + item.first_x;
      finish(call.epilogue, {sums, chunks * kChunk, pixel, item.width, channel, channels});
    }
  }
}

void run_depthwise_item(const Problem& problem, const DepthwiseBlocking& b, const KernelCall& call,
                        std::byte* scratch, std::int64_t index) {
  const std::int64_t first_slab = index % b.slab_ranges * b.item_slabs;
  index /= b.slab_ranges;
  const std::int64_t first_x = index % b.stretches * b.stretch_width;
  index /= b.stretches;
  const std::int64_t first_y = index % b.bands * b.band_rows;
  const Item item{.image = index / b.bands,
                  .first_y = first_y,
                  .end_y = std::min(first_y + b.band_rows, problem.y.output),
                  .first_x = first_x,
                  .width = std::min(b.stretch_width, problem.x.output - first_x)};
  for (std::int64_t slab = first_slab; slab < std::min(first_slab + b.item_slabs, b.slabs);
       ++slab) {
    run_slab(problem, b, call, scratch, item, slab * b.slab_chunks * kChunk);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(run_depthwise_item);

class DepthwiseKernel final : public Kernel {
 public:
  explicit DepthwiseKernel(const Problem& p)
      : Kernel(p),
        blocking_(p),
        task_scratch_(scratch.add<std::byte>(blocking_.tasks * blocking_.scratch.bytes())) {
    implementation = std::string("depthwise via highway:") + highway_target_name();
    layout = std::make_shared<PanelLayout>(
        PanelLayout::Sizes{.columns = p.out_channels,
                           .runs = p.y.window,
                           .run_length = p.x.window,
                           .padded_run_length = 2 * blocking_.tap_pairs});
  }

  void run(const Executor& executor, const KernelCall& call) const override {
    executor.for_each(blocking_.tasks, blocking_.items, [&](int task, std::int64_t item) {
      std::byte* own = task_scratch_.in(call.workspace) + task * blocking_.scratch.bytes();
      HWY_DYNAMIC_DISPATCH(run_depthwise_item)(problem, blocking_, call, own, item);
    });
  }

 private:
  DepthwiseBlocking blocking_;
  ScratchPart<std::byte> task_scratch_;
};

bool able(const Problem& p, const Cpu& /*cpu*/) { return p.is_depthwise(); }

std::shared_ptr<Kernel> make(const ContextState& /*context*/, const Problem& p) {
  return std::make_shared<DepthwiseKernel>(p);
}

}  // namespace

constinit const KernelRow kDepthwise{
    .name = "depthwise",
    .backend = KernelRow::Backend::kHighway,
    .layout = "depthwise-panels",
    .able = able,
    .exact = always_exact,
    .cost = [](const Problem& /*problem*/, const Cpu& /*cpu*/) { return 0.5F; },
    .make = make};

}  // namespace qfuse::detail
#endif
