// Our own depthwise kernel. It interleaves each input row once with itself, one tap to the right,
// so that a 16-bit multiply-add takes two taps of a channel at a time.

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

#include "lib/cpu.h"
#include "lib/simd.h"
#include "primitives/product/depthwise_blocking.h"
#include "primitives/product/kernel.h"
#include "primitives/product/panel_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/depthwise.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kEntry = DepthwiseBlocking::kEntry;
using ByteTag = hn::Full128<std::uint8_t>;
using Bytes = hn::Vec<ByteTag>;
constexpr ByteTag kBytes;

/// Makes lines of entries out of input rows, for one chunk of output channels.
class LineMaker {
 public:
  LineMaker(const Problem& problem, const DepthwiseBlocking& blocking, const KernelCall& call,
            std::int64_t channel, std::int64_t first_x)
      : problem_(problem),
        blocking_(blocking),
        call_(call),
        multiplier_(problem.group_out_channels()),
        input_channel_(multiplier_ == 1 ? channel : channel / multiplier_),
        left_(first_x * problem.x.stride - problem.x.before) {
    if (multiplier_ == 1) return;
    for (std::int64_t i = 0, source = 0, used = channel % multiplier_; i < kChunk; ++i) {
      sources_[i] = static_cast<std::uint8_t>(source);
      if (++used == multiplier_) used = 0, ++source;
    }
  }

  /// `row` counts through the whole batch.
  void make(std::int64_t row, std::int16_t* line) const {
    const std::uint8_t* pixels =
        call_.input + row * problem_.x.input * problem_.channels + input_channel_;
    for (std::int64_t run = 0; run < blocking_.runs; ++run) {
      const std::int64_t x = left_ + run * 2 * problem_.x.dilation;
      std::int16_t* entries = line + run * blocking_.run_entries * kEntry;
      multiplier_ == 1 ? make_run<false>(pixels, x, entries) : make_run<true>(pixels, x, entries);
    }
  }

 private:
  template <bool kRepeatsChannels>
  HWY_INLINE void make_run(const std::uint8_t* pixels, std::int64_t x, std::int16_t* entry) const {
    const hn::CappedTag<std::int16_t, kChunk> words;
    const auto zero_point = hn::Set(words, static_cast<std::int16_t>(call_.input_zero_point));
    const Bytes padding = hn::Set(kBytes, static_cast<std::uint8_t>(call_.input_zero_point));
    const Bytes flip = hn::Set(kBytes, call_.input_flip);
    const Bytes sources = hn::LoadU(kBytes, sources_);
    const std::int64_t channels = problem_.channels;
    const std::int64_t width = problem_.x.input;
    const std::int64_t dilation = problem_.x.dilation;
    const std::int64_t step = blocking_.entry_step;
    const std::int64_t available = call_.input_end - pixels;

    const auto load = [&](const std::uint8_t* codes) QFUSE_INLINE {
      const Bytes bytes = hn::Xor(hn::LoadU(kBytes, codes), flip);
      if constexpr (kRepeatsChannels) return hn::TableLookupBytes(bytes, sources);
      return bytes;
    };
    const auto load_with_care = [&](std::int64_t at) QFUSE_INLINE {
      if (at < 0 || at >= width) return padding;
      if (HWY_LIKELY(at * channels + kChunk <= available)) return load(pixels + at * channels);
      std::uint8_t last[kChunk] = {};
      std::memcpy(last, pixels + at * channels, available - at * channels);
      return load(last);
    };
    const auto widen = [&](Bytes bytes, std::int16_t* out) QFUSE_INLINE {
      const auto store = [&](auto part, std::int16_t* to) QFUSE_INLINE {
        hn::Store(hn::Sub(hn::PromoteTo(words, part), zero_point), words, to);
      };
#if HWY_MAX_BYTES > 16
      store(bytes, out);
#else
      store(hn::LowerHalf(bytes), out);
      store(hn::UpperHalf(hn::Half<ByteTag>(), bytes), out + kChunk / 2);
#endif
    };
    const auto append = [&](Bytes first, Bytes second) QFUSE_INLINE {
      widen(hn::InterleaveLower(kBytes, first, second), entry);
      widen(hn::InterleaveUpper(kBytes, first, second), entry + kChunk);
      entry += kEntry;
    };

    const std::int64_t end = x + blocking_.run_entries * step;
    const bool ends_early = (width - 1) * channels + kChunk > available;
    const std::int64_t inner_end = std::min(end, width - dilation - (ends_early ? kChunk : 0));
    for (; x < 0 && x < end; x += step) append(load_with_care(x), load_with_care(x + dilation));
    for (; x < inner_end; x += step) {
      append(load(pixels + x * channels), load(pixels + (x + dilation) * channels));
    }
    for (; x < end; x += step) append(load_with_care(x), load_with_care(x + dilation));
  }

  const Problem& problem_;
  const DepthwiseBlocking& blocking_;
  const KernelCall& call_;
  std::int64_t multiplier_;
  std::int64_t input_channel_;
  std::int64_t left_;
  /// With a depth multiplier, the input channel that each output channel of the chunk reads.
  std::uint8_t sources_[kChunk] = {};
};

/// One output row of one chunk. Rows of the window that lie in the padding are left out.
struct RowProduct {
  const std::int16_t* const* lines;
  std::int64_t line_count;
  const std::int16_t* weights;
  std::int64_t tap_pairs;
  std::int64_t pixel_step;
  std::int64_t tap_step;
  std::int64_t pixels;
  std::int32_t* sums;
};

/// With `kTapPairs` above 0, the steps are known too: those of a dense window of that size.
template <int kTapPairs, int kTapEntries>
HWY_NOINLINE void multiply_row(const RowProduct& product) {
  const RowProduct p = product;
  const std::int64_t tap_pairs = kTapPairs > 0 ? kTapPairs : p.tap_pairs;
  const std::int64_t pixel_step = kTapPairs > 0 ? kEntry : p.pixel_step;
  const std::int64_t tap_step = kTapPairs > 0 ? kTapEntries * kEntry : p.tap_step;
  for_each_tile(0, p.pixels, [&]<int kPixels>(std::int64_t first) QFUSE_INLINE {
    Tile<kPixels> tile;
    const std::int16_t* weights = p.weights;
    for (std::int64_t line = 0; line < p.line_count; ++line) {
      const std::int16_t* entries = p.lines[line] + first * pixel_step;
      for (std::int64_t tap = 0; tap < tap_pairs; ++tap, entries += tap_step, weights += kEntry) {
        QFUSE_UNROLL
        for (int i = 0; i < kPixels * kVectors; ++i) {
          const int v = i / kPixels;
          const int pixel = i % kPixels;
          tile.sums[pixel][v].add_products(
              hn::Load(kPairs, weights + 2 * v * kLanes),
              hn::Load(kPairs, entries + pixel * pixel_step + 2 * v * kLanes));
        }
      }
    }
    QFUSE_UNROLL
    for (int i = 0; i < kPixels * kVectors; ++i) {
      hn::Store(tile.sums[i / kVectors][i % kVectors].total(), kSums,
                p.sums + first * kChunk + i * kLanes);
    }
  });
}

auto* choose_multiply(const DepthwiseBlocking& b) {
  if (b.pixel_entries == 1 && b.tap_pairs == 2 && b.tap_entries == 2) return &multiply_row<2, 2>;
  if (b.pixel_entries == 1 && b.tap_pairs == 2 && b.tap_entries == 1) return &multiply_row<2, 1>;
  return &multiply_row<0, 0>;
}

struct Item {
  std::int64_t image;
  std::int64_t first_y;
  std::int64_t end_y;
  std::int64_t first_x;
  std::int64_t width;
};

void run_chunk(const Problem& problem, const DepthwiseBlocking& b, const KernelCall& call,
               std::byte* scratch, const Item& item, std::int64_t channel) {
  const AxisGeometry& y = problem.y;
  const std::int64_t channels = std::min(kChunk, problem.out_channels - channel);
  const std::int64_t row_weights = b.tap_pairs * kEntry;
  std::int16_t* weights = b.weights.in(scratch);
  const auto* packed = reinterpret_cast<const std::int8_t*>(call.packed_weights) +
                       channel * y.window * b.tap_pairs * 2;
  for (std::int64_t pair = 0; pair < y.window * b.tap_pairs; ++pair) {
    for (int i = 0; i < kEntry; i += 2 * kLanes) {
      hn::Store(load_weight_pairs(packed + pair * 2 * channels + i), kPairs,
                weights + pair * kEntry + i);
    }
  }

  const LineMaker maker(problem, b, call, channel, item.first_x);
  const auto multiply = choose_multiply(b);
  std::int64_t* line_rows = b.line_rows.in(scratch);
  const std::int16_t** window_lines = b.window_lines.in(scratch);
  std::int32_t* sums = b.sums.in(scratch);
  std::fill_n(line_rows, y.window, -1);

  // Output rows one dilation apart have input rows in common, and the lines are a ring of them.
  const std::int64_t ring_step = y.stride % y.window;
  for (std::int64_t start = item.first_y; start < std::min(item.end_y, item.first_y + y.dilation);
       ++start) {
    std::int64_t ring = 0;
    std::int64_t waiting = 0;
    for (std::int64_t out_y = start; out_y < item.end_y; out_y += y.dilation) {
      std::int64_t count = 0;
      std::int64_t skipped = 0;
      std::int64_t in_y = out_y * y.stride - y.before;
      for (std::int64_t i = 0; i < y.window && in_y < y.input; ++i, in_y += y.dilation) {
        if (in_y < 0) {
          ++skipped;
          continue;
        }
        const std::int64_t slot = ring + i - (ring + i >= y.window ? y.window : 0);
        std::int16_t* line = b.lines.in(scratch) + slot * b.runs * b.run_entries * kEntry;
        if (line_rows[slot] != in_y) maker.make(item.image * y.input + in_y, line);
        line_rows[slot] = in_y;
        window_lines[count++] = line;
      }
      ring += ring_step - (ring + ring_step >= y.window ? y.window : 0);
      multiply({window_lines, count, weights + skipped * row_weights, b.tap_pairs,
                b.pixel_entries * kEntry, b.tap_entries * kEntry, item.width,
                sums + waiting * item.width * kChunk});
      if (++waiting < b.strip_rows && out_y + 1 < item.end_y) continue;
      const std::int64_t first_row = item.image * y.output + out_y + 1 - waiting;
      finish(call.epilogue, {sums, kChunk, first_row * problem.x.output + item.first_x,
                             waiting * item.width, channel, channels});
      waiting = 0;
    }
  }
}

void run_depthwise_item(const Problem& problem, const DepthwiseBlocking& b, const KernelCall& call,
                        std::byte* scratch, std::int64_t index) {
  const std::int64_t first_channel = index % b.channel_ranges * b.item_channels;
  index /= b.channel_ranges;
  const std::int64_t first_x = index % b.stretches * b.stretch_width;
  index /= b.stretches;
  const std::int64_t first_y = index % b.bands * b.band_rows;
  const Item item{.image = index / b.bands,
                  .first_y = first_y,
                  .end_y = std::min(first_y + b.band_rows, problem.y.output),
                  .first_x = first_x,
                  .width = std::min(b.stretch_width, problem.x.output - first_x)};
  const std::int64_t end = std::min(first_channel + b.item_channels, problem.out_channels);
  for (std::int64_t channel = first_channel; channel < end; channel += kChunk) {
    run_chunk(problem, b, call, scratch, item, channel);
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

}  // namespace

std::shared_ptr<const Kernel> make_depthwise_kernel(const Problem& problem) {
  return std::make_shared<DepthwiseKernel>(problem);
}

}  // namespace qfuse::detail
#endif
