// Our depthwise kernel for AVX2 without VNNI. It cuts each weight into two signed halves of 4 bits.
// The 8-bit multiply-add cannot saturate with those, and 16 taps add up in 16 bits, so the input
// needs no widening and is read where it lies.

#include <algorithm>
#include <cstring>
#include <memory>

#include "lib/cpu/cpu.h"
#include "lib/cpu/simd.h"
#include "primitives/product/drivers/depthwise/blocking.h"
#include "primitives/product/drivers/task_kernel.h"
#include "primitives/product/kernel_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/drivers/depthwise/nibbles.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/epilogue/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2
/// A tile is two pixels of so many channels.
constexpr std::int64_t kGroup = 2 * kChunk;
/// 255 * 8 * 16 is below 2^15.
constexpr std::int64_t kPairsInWord = 8;
constexpr int kMostTaps = DepthwiseBlocking::kMostNibbleTaps;

/// The sums of 32 channels in 16 bits, in the order in which bytes interleave: those of the high
/// and of the low halves for the channels 0 to 7 and 16 to 23, and then the same for the others.
/// The weights of a pair of taps are four such vectors too.
struct HalfSums {
  // NOLINTNEXTLINE(modernize-use-equals-default): that one would not be for this target.
  HWY_INLINE HalfSums() {}

  template <bool kStarts>
  HWY_INLINE void add(Bytes first, Bytes second, const Pairs* weights) {
    unrolled<2>([&](int i) QFUSE_INLINE {
      const Pairs codes = hn::BitCast(kPairs, i == 0 ? hn::InterleaveLower(kBytes, first, second)
                                                     : hn::InterleaveUpper(kBytes, first, second));
      unrolled<2>([&](int half) QFUSE_INLINE {
        Accumulator& sum = sums.sums[2 * i + half];
        if constexpr (kStarts) {
          sum.start_with(hn::BitCast(kSums, multiply_bytes(codes, weights[2 * i + half])));
        } else {
          sum.add_to_halves(codes, weights[2 * i + half]);
        }
      });
    });
  }

  /// Of the channels from `8 * v` on.
  [[nodiscard]] HWY_INLINE Sums total(int v) const {
    const auto in_order = [&](int half) QFUSE_INLINE {
      return Pairs{_mm256_permute4x64_epi64(sums.sums[v % 2 * 2 + half].first.raw, 0xD8)};
    };
    const Pairs both = v < 2 ? hn::InterleaveLower(kPairs, in_order(0), in_order(1))
                             : hn::InterleaveUpper(kPairs, in_order(0), in_order(1));
    return Sums{_mm256_madd_epi16(both.raw, _mm256_set1_epi32(0x00010010))};
  }

  Tile<1, 4> sums;
};

/// Calls `visit(row, column, is_in_row)` for the first tap of each pair. The second is its right
/// neighbour, or else, in the last column of an odd width, the tap below it if there is one.
template <typename Visit>
HWY_INLINE void for_each_pair(const DepthwiseBlocking& b, const Visit& visit) {
  for (std::int64_t row = 0; row < b.y.window; ++row) {
    for (std::int64_t column = 0; column + 1 < b.x.window; column += 2) visit(row, column, true);
    if (b.x.window % 2 != 0 && row % 2 == 0) visit(row, b.x.window - 1, false);
  }
}

template <bool kFlips>
class NibbleTask {
 public:
  NibbleTask(const Problem& problem, const DepthwiseBlocking& blocking, const KernelCall& call,
             std::byte* scratch)
      : problem_(problem), b_(blocking), call_(call), scratch_(scratch) {}

  void run_item(std::int64_t index) {
    b_.for_each_slab(index, [&](const DepthwiseBlocking::Slab& slab) {
      split_weights(slab);
      std::memset(padding(), call_.input_zero_point ^ call_.input_flip, slab_bytes());
      for (std::int64_t y = slab.first_y; y < slab.end_y; ++y) run_row(slab, y);
    });
  }

 private:
  [[nodiscard]] std::int64_t pairs() const { return divide_up(b_.x.window * b_.y.window, 2); }
  [[nodiscard]] std::int64_t slab_bytes() const { return b_.slab_chunks * kChunk; }
  [[nodiscard]] std::uint8_t* padding() const { return b_.pixels.in(scratch_); }

  // For each group: what takes off the zero point's share, and then the pairs of taps.
  HWY_NOINLINE void split_weights(const DepthwiseBlocking::Slab& slab) const {
    const hn::Repartition<std::int8_t, SumTag> signed_bytes;
    const Bytes zero_point = hn::Set(kBytes, static_cast<std::uint8_t>(call_.input_zero_point));
    const std::int64_t row_pairs = divide_up(b_.x.window, 2);
    std::int16_t* to = b_.weights.in(scratch_);
    for (std::int64_t group = 0; group < slab.channels; group += kGroup) {
      const auto load = [&](std::int64_t chunk, std::int64_t row,
                            std::int64_t column) QFUSE_INLINE {
        if (chunk >= slab.channels || row == b_.y.window) return hn::Zero(kPairs);
        const std::int64_t before =
            (slab.channel + chunk) * b_.y.window * row_pairs +
            (row * row_pairs + column / 2) * std::min(kChunk, slab.channels - chunk);
        return hn::BitCast(
            kPairs,
            hn::LoadU(signed_bytes,
                      reinterpret_cast<const std::int8_t*>(call_.weights.packed) + 2 * before));
      };
      auto* const terms_at = reinterpret_cast<std::int32_t*>(to);
      to += 2 * kGroup;
      Tile<1, 4> terms;
      for_each_pair(b_, [&](std::int64_t row, std::int64_t column, bool is_in_row) QFUSE_INLINE {
        Pairs chunks[2];
        unrolled<2>([&](int i) QFUSE_INLINE {
          chunks[i] = load(group + i * kChunk, row, column);
          if (!is_in_row)
            chunks[i] =
                hn::Or(chunks[i], hn::ShiftLeft<8>(load(group + i * kChunk, row + 1, column)));
        });
        Pairs halves[4];
        unrolled<2>([&](int i) QFUSE_INLINE {
          const auto whole = hn::BitCast(
              signed_bytes, i == 0 ? hn::ConcatLowerLower(kPairs, chunks[1], chunks[0])
                                   : hn::ConcatUpperUpper(kPairs, chunks[1], chunks[0]));
          const auto eight = hn::Set(signed_bytes, 8);
          const auto low =
              hn::Sub(hn::Xor(hn::And(whole, hn::Set(signed_bytes, 15)), eight), eight);
          halves[2 * i] =
              hn::BitCast(kPairs, hn::Sub(hn::ShiftRight<4>(whole), hn::BroadcastSignBit(low)));
          halves[2 * i + 1] = hn::BitCast(kPairs, low);
        });
        HalfSums share;
        share.add<true>(zero_point, zero_point, halves);
        unrolled<4>([&](int v) QFUSE_INLINE {
          hn::Store(halves[v], kPairs, to + v * kChunk);
          terms.sums[v].add(hn::Neg(share.total(v)));
        });
        to += 2 * kGroup;
      });
      terms.store(terms_at, 0);
    }
  }

  // For the tile whose first output is (y, x).
  HWY_NOINLINE void find_taps(const DepthwiseBlocking::Slab& slab, std::int64_t y, std::int64_t x) {
    const std::int64_t top = y * b_.y.stride - b_.y.before;
    const std::int64_t left = x * b_.x.stride - b_.x.before;
    const std::uint8_t* image = call_.input + slab.image * b_.y.input * b_.y_step + slab.channel;
    const std::uint8_t* const last_whole = call_.input_end - round_up(slab.channels, kGroup);
    int count = 0;
    const auto add = [&](std::int64_t row, std::int64_t column) QFUSE_INLINE {
      const std::int64_t in_y = top + row * b_.y.dilation;
      const bool has_row = row < b_.y.window && in_y >= 0 && in_y < b_.y.input;
      for (std::int64_t pixel = 0; pixel < 2; ++pixel, ++count) {
        const std::int64_t in_x = left + pixel * b_.x.stride + column * b_.x.dilation;
        steps_[count] = has_row ? 2 * b_.x.stride * b_.x_step : 0;
        taps_[count] = has_row && in_x >= 0 && in_x < b_.x.input
                           ? image + in_y * b_.y_step + in_x * b_.x_step
                           : padding();
        // Whole vectors would pass the end of the input at its last pixel.
        if (taps_[count] != padding() && taps_[count] > last_whole)
          taps_[count] = static_cast<std::uint8_t*>(
              std::memcpy(padding() + slab_bytes(), taps_[count], slab.channels));
      }
    };
    for_each_pair(b_, [&](std::int64_t row, std::int64_t column, bool is_in_row) QFUSE_INLINE {
      add(row, column);
      add(is_in_row ? row : row + 1, is_in_row ? column + 1 : column);
    });
  }

  template <bool kStarts>
  static HWY_INLINE void add_pair(const std::uint8_t* const* taps, std::int64_t channel,
                                  const std::int16_t* weights, HalfSums* tile) {
    Pairs halves[4];
    unrolled<4>([&](int v)
                    QFUSE_INLINE { halves[v] = held(hn::Load(kPairs, weights + v * kChunk)); });
    const auto load = [&](int tap) QFUSE_INLINE {
      const Bytes codes = hn::LoadU(kBytes, taps[tap] + channel);
      return hn::BitCast(
          kBytes, held(hn::BitCast(kPairs, kFlips ? hn::Xor(codes, hn::Set(kBytes, 128)) : codes)));
    };
    unrolled<2>([&](int pixel) QFUSE_INLINE {
      tile[pixel].add<kStarts>(load(pixel), load(2 + pixel), halves);
    });
  }

  /// Calls `use(sum_at)` on one tile, and moves `weights` on to the next group.
  template <typename Use>
  HWY_INLINE void multiply(std::int64_t channel, std::int64_t pairs, const std::int16_t*& weights,
                           const Use& use) const {
    alignas(32) std::int32_t so_far[2][kGroup];
    const std::int32_t* starts[2];
    starts[0] = starts[1] = reinterpret_cast<const std::int32_t*>(weights);
    weights += 2 * kGroup;
    for (const std::uint8_t* const* taps = taps_;; pairs -= kPairsInWord) {
      const std::uint8_t* const* const end = taps + 4 * std::min(pairs, kPairsInWord);
      HalfSums tile[2]{HalfSums(), HalfSums()};
      add_pair<true>(taps, channel, weights, tile);
      while (weights += 2 * kGroup, (taps += 4) != end)
        add_pair<false>(taps, channel, weights, tile);
      const auto sum_at = [&](int pixel, int v) QFUSE_INLINE {
        return hn::Add(tile[pixel].total(v), hn::Load(kSums, starts[pixel] + v * kLanes));
      };
      if (pairs <= kPairsInWord) return use(sum_at);
      unrolled<8>([&](int i) QFUSE_INLINE {
        hn::Store(sum_at(i / 4, i % 4), kSums, so_far[i / 4] + i % 4 * kLanes);
      });
      starts[0] = so_far[0];
      starts[1] = so_far[1];
    }
  }

  HWY_NOINLINE void run_row(const DepthwiseBlocking::Slab& of_item, std::int64_t y) {
    const DepthwiseBlocking::Slab slab = of_item;
    const std::int64_t first = (slab.image * b_.y.output + y) * b_.x.output + slab.first_x;
    const ByteFinisher finisher(call_.epilogue, first, slab.channel);
    const bool is_usual =
        call_.epilogue.is_plain_requantization() && !problem_.has_residual && slab.pixels > 1;
    const std::int64_t finished = is_usual ? slab.channels / kChunk * kChunk : 0;
    std::int32_t* const sums = b_.sums.in(scratch_);
    const std::int64_t stride = slab_bytes();
    const std::int64_t all_pairs = pairs();
    // From a tile between these, the next one's taps follow by steps.
    const std::int64_t first_inner = divide_up(b_.x.before, b_.x.stride) - slab.first_x;
    const std::int64_t inner_end =
        std::min((b_.x.input + b_.x.before - b_.x.span()) / b_.x.stride - slab.first_x,
                 slab.pixels) -
        1;
    for (std::int64_t next = 0; next < slab.pixels; next += 2) {
      // The last tile does a pixel again, rather than one too many.
      const std::int64_t pixel = std::max<std::int64_t>(std::min(next, slab.pixels - 2), 0);
      if (next > 0 && next - 2 >= first_inner && next < inner_end) {
        for (std::int64_t i = 0; i < 4 * all_pairs; i += 4)
          unrolled<4>([&](int each) QFUSE_INLINE { taps_[i + each] += steps_[i + each]; });
      } else {
        find_taps(of_item, y, slab.first_x + pixel);
      }
      const std::int16_t* weights = b_.weights.in(scratch_);
      for (std::int64_t channel = 0; channel < slab.channels; channel += kGroup) {
        multiply(channel, all_pairs, weights, [&](const auto& sum_at) QFUSE_INLINE {
          if (channel + kGroup <= finished)
            return finisher.finish<2, 2, false>(pixel, channel, sum_at);
          if (channel < finished) finisher.finish<2, 1, false>(pixel, channel, sum_at);
          if (finished == slab.channels) return;
          std::int32_t* const to = opaque(sums + pixel * stride + channel);
          unrolled<8>([&](int i) QFUSE_INLINE {
            hn::Store(sum_at(i / 4, i % 4), kSums, to + i / 4 * stride + i % 4 * kLanes);
          });
        });
      }
    }
    if (finished == slab.channels) return;
    finish(call_.epilogue, {sums + finished, stride, first, slab.pixels, slab.channel + finished,
                            slab.channels - finished});
  }

  const Problem& problem_;
  const DepthwiseBlocking& b_;
  const KernelCall& call_;
  std::byte* scratch_;
  /// For each tap and each pixel of the tile: its input, and the step to the next tile's.
  alignas(32) const std::uint8_t* taps_[2 * kMostTaps];
  alignas(32) std::int64_t steps_[2 * kMostTaps];
};
#endif

TaskRunner<DepthwiseBlocking> nibble_runner([[maybe_unused]] bool flips) {
#if HWY_TARGET == HWY_AVX2
  if (flips) return run_task<NibbleTask<true>>;
  return run_task<NibbleTask<false>>;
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

HWY_EXPORT(nibble_runner);

// With fewer channels, a vector would pass the end of the input at more than its last pixel.
bool nibbles_are_able(const Problem& p, const Cpu& cpu) {
  return cpu.runs_avx2() && p.is_depthwise() && p.group_out_channels() == 1 &&
         p.channels >= kChunk && p.x.window > 1 && p.depth() <= DepthwiseBlocking::kMostNibbleTaps;
}

Estimate estimate_nibbles(const Problem& p, const Cpu& cpu) {
  return {DepthwiseBlocking::cycles(p, cpu, DepthwiseBlocking::Method::kNibbles)};
}

std::shared_ptr<Kernel> make_nibbles(const ContextState& context, const Problem& p) {
  const DepthwiseBlocking blocking(p, context.cpu(), DepthwiseBlocking::Method::kNibbles);
  const TaskRunner<DepthwiseBlocking> runner =
      HWY_DYNAMIC_DISPATCH(nibble_runner)(p.input_type == DataType::kInt8);
  if (runner == nullptr) return nullptr;
  return make_task_kernel(p, blocking, runner, highway_implementation("depthwise"),
                          blocking.layout());
}

}  // namespace

constinit const KernelRow kDepthwiseNibbles{.name = "depthwise-nibbles",
                                            .backend = KernelRow::Backend::kHighway,
                                            .layout = "depthwise-panels",
                                            .able = nibbles_are_able,
                                            .estimate = estimate_nibbles,
                                            .make = make_nibbles};

}  // namespace qfuse::detail
#endif
