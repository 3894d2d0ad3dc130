// Our depthwise kernel for AVX-512 with VNNI. It loads 64 channels of a pixel at once, and
// interleaves four pixels in registers, so that one instruction takes four taps of 16 channels.

#include <algorithm>
#include <bit>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/depthwise/blocking.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/depthwise/direct.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/drivers/depthwise/weights-inl.h"
#include "primitives/product/epilogue/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3
constexpr int kPixels = DepthwiseBlocking::kDirectPixels;
constexpr int kWidest = DepthwiseBlocking::kDirectChunks;

/// What neighbouring outputs have in common.
enum class Sharing : std::uint8_t {
  kTwins,   ///< Two read the same four pixels.
  kHalves,  ///< One's last two pixels are the next one's first.
  kNothing,
};

/// One output row of some channels. Rows of the window that lie in the padding are left out.
struct DirectRow {
  const std::uint8_t* input;
  std::int64_t row_step;
  std::int64_t rows;
  const std::int16_t* weights;
  /// The input pixel of the first output's first tap.
  std::int64_t left;
  std::int64_t pixels;
  /// The outputs of a channel are 2 to this power.
  int multiplier_bits;
  std::uint8_t flip;
  std::uint8_t zero_point;
  /// Whether the sums go from the registers to the finisher, or else to `sums`.
  bool finishes;
  std::int32_t* sums;
};

/// Loads the channels of a pixel. Interleaving keeps to blocks of 128 bits, so the 32-bit lanes are
/// transposed first, and come out in order. `kPlain` is uint8 without a multiplier, where whole
/// chunks can be read.
template <int kWidth, bool kPlain>
class PixelLoader {
 public:
  HWY_INLINE PixelLoader(const DirectRow& row, std::int64_t channels)
      : flip_(hn::Set(kBytes, row.flip)),
        present_(hn::FirstN(kBytes, ((channels - 1) >> row.multiplier_bits) + 1)) {
    const Sums lanes = hn::Iota(kSums, 0);
    const Sums three = hn::Set(kSums, 3);
    const Sums transposed =
        hn::Or(hn::ShiftLeft<2>(hn::And(lanes, three)), hn::ShiftRight<2>(lanes));
    lanes_ = hn::ShiftRightSame(transposed, row.multiplier_bits);
    // Within its lane, each byte then takes the input channel of its output.
    const Bytes outputs = hn::BitCast(
        kBytes,
        hn::Add(hn::Mul(transposed, hn::Set(kSums, 0x04040404)), hn::Set(kSums, 0x03020100)));
    bytes_ = hn::Or(hn::And(hn::ShiftRightSame(outputs, row.multiplier_bits), hn::Set(kBytes, 3)),
                    hn::And(hn::Iota(kBytes, 0), hn::Set(kBytes, 12)));
  }

  HWY_INLINE Bytes operator()(const std::uint8_t* codes) const {
    const auto spread = [&](Bytes bytes) QFUSE_INLINE {
      return hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kSums, bytes),
                                                      hn::IndicesFromVec(kSums, lanes_)));
    };
    if constexpr (!kPlain) {
      return hn::TableLookupBytes(spread(hn::Xor(hn::MaskedLoad(present_, kBytes, codes), flip_)),
                                  bytes_);
    } else if constexpr (kWidth == kWidest) {
      return spread(hn::LoadU(kBytes, codes));
    } else if constexpr (kWidth == 2) {
      return spread(Bytes{_mm512_castsi256_si512(hn::LoadU(hn::Half<ByteTag>(), codes).raw)});
    } else {
      return spread(load_in_each_block(codes));
    }
  }

 private:
  Bytes flip_;
  hn::Mask<ByteTag> present_;
  Sums lanes_;
  Bytes bytes_;
};

/// Adds one set of four taps. `pixel_at(output, tap)` gives the channels under a tap.
template <Sharing kSharing, int kWidth, typename PixelAt>
HWY_INLINE void add_set(const PixelAt& pixel_at, const std::int16_t* weights,
                        std::int64_t chunk_weights, Tile<kPixels, kWidth>& tile) {
  constexpr int kShared = kSharing == Sharing::kTwins ? 2 : 1;
  const auto interleave = [&](int output, int tap, Pairs* halves) QFUSE_INLINE {
    const Bytes first = pixel_at(output, tap);
    const Bytes second = pixel_at(output, tap + 1);
    halves[0] = hn::BitCast(kPairs, hn::InterleaveLower(kBytes, first, second));
    halves[1] = hn::BitCast(kPairs, hn::InterleaveUpper(kBytes, first, second));
  };
  Pairs early[2];
  Pairs late[2];
  QFUSE_UNROLL
  for (int output = 0; output < kPixels; output += kShared) {
    if (output == 0 || kSharing == Sharing::kNothing) {
      interleave(output, 0, early);
    } else {
      early[0] = late[0];
      early[1] = late[1];
    }
    interleave(output, 2, late);
    QFUSE_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const Pairs entry = v % 2 == 0 ? hn::InterleaveLower(kPairs, early[v / 2], late[v / 2])
                                     : hn::InterleaveUpper(kPairs, early[v / 2], late[v / 2]);
      QFUSE_UNROLL
      for (int twin = 0; twin < kShared; ++twin) {
        tile.sums[(output + twin) * kWidth + v].add_dot(
            entry, hn::Load(kPairs, weights + v * chunk_weights + twin * kEntry));
      }
    }
  }
}

/// Does the `channels` from `first` on, in tiles of `kWidth` chunks.
template <Sharing kSharing, int kWidth, bool kPlain>
HWY_NOINLINE void multiply_channels(const DepthwiseBlocking& b, const DirectRow& of_row,
                                    const ByteFinisher& of_slab, std::int64_t first,
                                    std::int64_t channels) {
  constexpr bool kTwins = kSharing == Sharing::kTwins;
  const DirectRow row = of_row;
  const ByteFinisher finisher = of_slab;
  const PixelLoader<kWidth, kPlain> load(row, std::min(channels, kWidth * kChunk));
  const Bytes padding = hn::Set(kBytes, row.zero_point);
  const std::int64_t dilation = kTwins ? 1 : b.x.dilation;
  const std::int64_t stride = kTwins ? 1 : kSharing == Sharing::kHalves ? 2 * dilation : b.x.stride;
  const std::int64_t last_set = 4 * (b.tap_sets - 1) * dilation;
  const std::int64_t reach = (kPixels - (kTwins ? 2 : 1)) * stride + last_set + 3 * dilation;
  const std::int64_t pixel_step = b.x_step;
  const auto width = static_cast<std::uint64_t>(b.x.input);
  const std::int64_t chunk_weights = b.chunk_weights;
  const std::int64_t all_rows = row.rows * b.line_weights;
  const std::int64_t sum_stride = b.slab_chunks * kChunk;

  for (std::int64_t next = 0; next < row.pixels; next += kPixels) {
    // The last tile does some pixels again, rather than some too many.
    const std::int64_t pixel = std::max<std::int64_t>(std::min(next, row.pixels - kPixels), 0);
    const std::int64_t left = row.left + pixel * stride;
    for (std::int64_t channel = first; channel < first + channels; channel += kWidth * kChunk) {
      const std::int16_t* weights = row.weights + (channel >> 4) * chunk_weights;
      Tile<kPixels, kWidth> tile;
      tile.for_each([&](int /*pixel*/, int v, Accumulator& sum) QFUSE_INLINE {
        sum.start_with(zero_point_terms(weights + v * chunk_weights, all_rows));
      });
      const auto add_rows = [&](bool is_inner) QFUSE_INLINE {
        std::int64_t start = (channel >> row.multiplier_bits) + left * pixel_step;
        std::int64_t x = left;
        // One loop for rows and sets, since most rows are one set.
        for (const std::int16_t* const end = weights + all_rows; weights != end;) {
          const auto pixel_at = [&](int output, int tap) QFUSE_INLINE {
            const std::int64_t ahead = output * stride + tap * dilation;
            if (!is_inner && static_cast<std::uint64_t>(x + ahead) >= width) return padding;
            return load(row.input + (start + ahead * pixel_step));
          };
          add_set<kSharing>(pixel_at, weights + kEntry, chunk_weights, tile);
          const bool ends_row = x == left + last_set;
          x = ends_row ? left : x + 4 * dilation;
          start += ends_row ? row.row_step - last_set * pixel_step : 4 * dilation * pixel_step;
          weights += (kTwins ? 2 * kEntry : kEntry) + (ends_row ? kEntry : 0);
        }
      };
      left >= 0 && left + reach < b.x.input ? add_rows(true) : add_rows(false);
      if (row.finishes) {
        finisher.finish<kPixels, kWidth, false>(
            pixel, channel, [&](int r, int v) QFUSE_INLINE { return tile.at(r, v); });
      } else {
        tile.store(row.sums + pixel * sum_stride + channel, sum_stride);
      }
    }
  }
}

template <Sharing kSharing>
class DirectTask {
 public:
  DirectTask(const Problem& problem, const DepthwiseBlocking& blocking, const KernelCall& call,
             std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t index) {
    b_.for_each_slab(index, [&](const DepthwiseBlocking::Slab& slab) { run_slab(slab); });
  }

 private:
  void run_slab(const DepthwiseBlocking::Slab& slab) const {
    const AxisGeometry& y = b_.y;
    std::int16_t* weights = b_.weights.in(scratch_);
    spread_weights<true>(b_, call_, slab.channel, slab.channels, weights);
    DirectRow row{};
    row.row_step = y.dilation * b_.y_step;
    row.left = slab.first_x * b_.x.stride - b_.x.before;
    row.pixels = slab.pixels;
    row.multiplier_bits = std::countr_zero<std::uint64_t>(problem_.group_out_channels());
    row.flip = call_.input_flip;
    row.zero_point = static_cast<std::uint8_t>(call_.input_zero_point);
    row.sums = b_.sums.in(scratch_);
    for (std::int64_t out_y = slab.first_y; out_y < slab.end_y; ++out_y) {
      std::int64_t top = out_y * y.stride - y.before;
      row.rows = y.window;
      row.weights = weights;
      for (; row.rows > 0 && top < 0; --row.rows, top += y.dilation) row.weights += b_.line_weights;
      while (row.rows > 0 && top + (row.rows - 1) * y.dilation >= y.input) --row.rows;
      row.input = call_.input + (slab.image * y.input + (row.rows > 0 ? top : 0)) * b_.y_step +
                  (slab.channel >> row.multiplier_bits);
      run_row(row, slab, (slab.image * y.output + out_y) * b_.x.output + slab.first_x);
    }
  }

  void run_row(DirectRow& row, const DepthwiseBlocking::Slab& slab, std::int64_t pixel) const {
    constexpr std::int64_t kWide = kWidest * kChunk;
    const ByteFinisher finisher(call_.epilogue, pixel, slab.channel);
    const bool is_plain = row.flip == 0 && row.multiplier_bits == 0;
    // Whether a whole vector can be read at any channel of these rows.
    const bool has_room =
        call_.input_end - row.input >= (row.rows - 1) * row.row_step + b_.y_step + kWide;
    const bool is_usual = call_.epilogue.is_plain_requantization() && !problem_.has_residual &&
                          slab.pixels >= kPixels;
    std::int64_t done = 0;
    const auto take = [&]<int kWidth>(std::int64_t channels) QFUSE_INLINE {
      if (channels == 0) return;
      const bool is_whole = channels % (kWidth * kChunk) == 0;
      row.finishes = is_usual && is_whole;
      (is_plain && (is_whole || has_room)
           ? multiply_channels<kSharing, kWidth, true>
           : multiply_channels<kSharing, kWidth, false>)(b_, row, finisher, done, channels);
      if (!row.finishes) {
        finish(call_.epilogue, {row.sums + done, b_.slab_chunks * kChunk, pixel, slab.pixels,
                                slab.channel + done, channels});
      }
      done += channels;
    };
    take.template operator()<kWidest>(slab.channels / kWide * kWide);
    if (slab.channels - done > 3 * kChunk) take.template operator()<kWidest>(slab.channels - done);
    if (slab.channels - done > kChunk) {
      take.template operator()<2>(std::min(slab.channels - done, 2 * kChunk));
    }
    take.template operator()<1>(slab.channels - done);
  }

  const Problem& problem_;
  const DepthwiseBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
};
#endif

TaskRunner<DepthwiseBlocking> direct_runner([[maybe_unused]] const DepthwiseBlocking& b) {
#if HWY_TARGET == HWY_AVX3
  if (b.twins) return run_task<DirectTask<Sharing::kTwins>>;
  if (b.x.stride == 2 * b.x.dilation) return run_task<DirectTask<Sharing::kHalves>>;
  return run_task<DirectTask<Sharing::kNothing>>;
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {
namespace {

HWY_EXPORT(direct_runner);

bool direct_is_able(const Problem& p, const Cpu& cpu) {
  const auto multiplier = static_cast<std::uint64_t>(p.group_out_channels());
  return cpu.runs_dots && !cpu.runs_avx2() && p.is_depthwise() && p.x.window > 1 &&
         std::has_single_bit(multiplier) && multiplier <= kChunk;
}

Estimate estimate_direct(const Problem& p, const Cpu& cpu) {
  return {DepthwiseBlocking::cycles(p, cpu, DepthwiseBlocking::Method::kDirect)};
}

std::shared_ptr<Kernel> make_direct(const ContextState& context, const Problem& p) {
  const DepthwiseBlocking blocking(p, context.cpu(), DepthwiseBlocking::Method::kDirect);
  const TaskRunner<DepthwiseBlocking> runner = HWY_DYNAMIC_DISPATCH(direct_runner)(blocking);
  if (runner == nullptr) return nullptr;
  return make_task_kernel(p, blocking, runner, highway_implementation("depthwise", true),
                          blocking.layout());
}

}  // namespace

constinit const KernelRow kDepthwiseDirect{.name = "depthwise-direct",
                                           .backend = KernelRow::Backend::kHighway,
                                           .layout = "depthwise-panels",
                                           .able = direct_is_able,
                                           .estimate = estimate_direct,
                                           .make = make_direct};

}  // namespace qfuse::detail
#endif
