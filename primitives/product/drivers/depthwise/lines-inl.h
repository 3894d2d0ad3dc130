// Gathers the input of our depthwise kernel, for each Highway target: lines of entries, as
// DepthwiseBlocking describes them. Those in 16 bits have the zero point taken off.

#if defined(QFUSE_DEPTHWISE_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_DEPTHWISE_LINES_INL_H
#undef QFUSE_DEPTHWISE_LINES_INL_H
#else
#define QFUSE_DEPTHWISE_LINES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "primitives/product/drivers/depthwise/blocking.h"
#include "primitives/product/drivers/depthwise/weights-inl.h"
#include "primitives/product/kernel.h"
#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Makes the lines of one slab out of input rows.
template <bool kDots>
class LineMaker {
 public:
  LineMaker(const Problem& problem, const DepthwiseBlocking& blocking, const KernelCall& call,
            std::int64_t channel, std::int64_t chunks, std::int64_t first_x)
      : problem_(problem),
        blocking_(blocking),
        call_(call),
        chunks_(chunks),
        left_(first_x * blocking.x.stride - blocking.x.before) {
    const std::int64_t multiplier = problem.group_out_channels();
    plain_ = multiplier == 1 && call.input_flip == 0;
    if (plain_) {
      for (std::int64_t i = 0; i < chunks; ++i) first_channels_[i] = channel + i * kChunk;
      return;
    }
    std::int64_t source = channel / multiplier;
    for (std::int64_t i = 0, used = channel % multiplier; i < chunks * kChunk; ++i) {
      if (i % kChunk == 0) first_channels_[i / kChunk] = source;
      sources_[i] = static_cast<std::uint8_t>(source - first_channels_[i / kChunk]);
      if (++used == multiplier) used = 0, ++source;
    }
  }

  void make(std::int64_t image, std::int64_t row, std::int16_t* lines) const {
    const DepthwiseBlocking& b = blocking_;
    const std::uint8_t* pixels =
        call_.input + image * b.x.input * b.y.input * problem_.channels + row * b.y_step;
    const bool ends_early =
        call_.input_end - pixels < (b.x.input - 1) * b.x_step + problem_.channels + kChunk &&
        (!plain_ || problem_.channels % kChunk != 0);
    for (std::int64_t run = 0; run < blocking_.runs; ++run) {
      const std::int64_t x = left_ + run * b.entry_taps * b.x.dilation;
      std::int16_t* entries = lines + run * blocking_.run_entries * kEntry;
      if (ends_early) {
        make_runs<false, true>(pixels, x, entries);
      } else if (plain_) {
        make_runs<true, false>(pixels, x, entries);
      } else {
        make_runs<false, false>(pixels, x, entries);
      }
    }
  }

 private:
  /// For each channel, two codes: in 16 bits each, or with VNNI as the bytes `a b a b`.
  struct TwoTaps {
    Pairs vectors[kVectors];
  };

  static HWY_INLINE TwoTaps interleave(Bytes a, Bytes b) {
#if HWY_TARGET == HWY_AVX3
    // In each byte of a lane, the lane's number.
    const __m512i channels = hn::Mul(hn::Iota(kSums, 0), hn::Set(kSums, 0x01010101)).raw;
    constexpr __mmask64 kFirst = kDots ? 0x5555555555555555 : 0x1111111111111111;
    return {Pairs{_mm512_mask_shuffle_epi8(_mm512_maskz_shuffle_epi8(kFirst, a.raw, channels),
                                           kFirst << (kDots ? 1 : 2), b.raw, channels)}};
#else
    const Bytes lower = hn::InterleaveLower(kBytes, a, b);
    const Bytes upper = hn::InterleaveUpper(kBytes, a, b);
    const auto pairs = [](Bytes bytes) QFUSE_INLINE { return hn::BitCast(kPairs, bytes); };
#if HWY_MAX_BYTES == 32
    // An index of 0x80 gives zero.
    const Bytes spread = hn::BitCast(
        kBytes,
        hn::Add(hn::Mul(hn::Iota(kSums, 0), hn::Set(kSums, kDots ? 0x02020202 : 0x00020002)),
                hn::Set(kSums, static_cast<std::int32_t>(kDots ? 0x01000100 : 0x80018000))));
    return {pairs(hn::TableLookupBytesOr0(lower, spread)),
            pairs(hn::TableLookupBytesOr0(upper, spread))};
#else
    const Bytes zero = hn::Zero(kBytes);
    return {pairs(hn::InterleaveLower(kBytes, lower, zero)),
            pairs(hn::InterleaveUpper(kBytes, lower, zero)),
            pairs(hn::InterleaveLower(kBytes, upper, zero)),
            pairs(hn::InterleaveUpper(kBytes, upper, zero))};
#endif
#endif
  }

  /// `kPlain` is uint8 input without a depth multiplier. `kEndsEarly` is for the last rows of the
  /// input, where a whole chunk cannot be read at every pixel.
  template <bool kPlain, bool kEndsEarly>
  HWY_NOINLINE void make_runs(const std::uint8_t* pixels, std::int64_t first_x,
                              std::int16_t* entries) const {
    const Pairs zero_point = hn::Set(kPairs, static_cast<std::int16_t>(call_.input_zero_point));
    const Bytes padding = hn::Set(kBytes, static_cast<std::uint8_t>(call_.input_zero_point));
    const Bytes flip = hn::Set(kBytes, call_.input_flip);
    const std::int64_t pixel_step = blocking_.x_step;
    const std::int64_t width = blocking_.x.input;
    const std::int64_t dilation = blocking_.x.dilation;
    const std::int64_t step = blocking_.entry_step;
    const std::int64_t end = first_x + blocking_.run_entries * step;
    const std::int64_t inner_end = std::min(end, width - (kDots ? 3 : 1) * dilation);
    const std::int64_t line_size = blocking_.line_entries * kEntry;
    const std::int64_t chunks = chunks_;

    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      const std::uint8_t* codes = pixels + first_channels_[chunk];
      const Bytes sources = hn::LoadDup128(kBytes, plain_ ? kInOrder : sources_ + chunk * kChunk);
      const auto load = [&](std::int64_t x) QFUSE_INLINE {
        const std::uint8_t* at = codes + x * pixel_step;
        alignas(16) std::uint8_t last[kChunk];
        if (kEndsEarly && call_.input_end - at < kChunk) {
          std::memset(last, 0, kChunk);
          std::memcpy(last, at, call_.input_end - at);
          at = last;
        }
        const Bytes bytes = load_in_each_block(at);
        return kPlain ? bytes : hn::TableLookupBytes(hn::Xor(bytes, flip), sources);
      };
      const auto load_or_pad = [&](std::int64_t x)
                                   QFUSE_INLINE { return x < 0 || x >= width ? padding : load(x); };
      std::int16_t* entry = entries + chunk * line_size;
      std::int64_t x = first_x;
      // Only an entry of bytes has room for the later taps.
      const auto append = [&](const TwoTaps& taps, const TwoTaps& later) QFUSE_INLINE {
        unrolled<kVectors>([&](int v) QFUSE_INLINE {
          hn::Store(kDots ? hn::OddEven(later.vectors[v], taps.vectors[v])
                          : hn::Sub(taps.vectors[v], zero_point),
                    kPairs, entry + 2 * v * kLanes);
        });
        x += step;
        entry += kEntry;
      };
      const auto taps_from = [&](std::int64_t at, const auto& get)
                                 QFUSE_INLINE { return interleave(get(at), get(at + dilation)); };
      const auto append_until = [&](std::int64_t last, const auto& get) QFUSE_INLINE {
        while (x < last) append(taps_from(x, get), taps_from(x + (kDots ? 2 * dilation : 0), get));
      };
      // NOLINTBEGIN(bugprone-infinite-loop): append() moves x.
      if (kDots && step == 2 * dilation) {
        // An entry's later taps are the first of the next.
        TwoTaps taps = taps_from(x, load_or_pad);
        const auto slide_until = [&](std::int64_t last, const auto& get) QFUSE_INLINE {
          while (x < last) {
            const TwoTaps later = taps_from(x + step, get);
            append(taps, later);
            taps = later;
          }
        };
        slide_until(std::min(-step, end), load_or_pad);
        slide_until(inner_end, load);
        slide_until(end, load_or_pad);
        continue;
      }
      append_until(std::min<std::int64_t>(0, end), load_or_pad);
      if (!kDots && step == dilation && x < inner_end) {
        // Each pixel is in two entries, one after the other.
        Bytes first = load(x);
        while (x < inner_end) {
          const Bytes second = load(x + step);
          const TwoTaps taps = interleave(first, second);
          append(taps, taps);
          first = second;
        }
      }
      // NOLINTEND(bugprone-infinite-loop)
      append_until(inner_end, load);
      append_until(end, load_or_pad);
    }
  }

  alignas(16) static constexpr std::uint8_t kInOrder[kChunk] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                                8, 9, 10, 11, 12, 13, 14, 15};

  /// For each chunk, the first input channel it reads, and how far after that each output's lies.
  alignas(16) std::uint8_t sources_[DepthwiseBlocking::kWidestSlab * kChunk];
  std::int64_t first_channels_[DepthwiseBlocking::kWidestSlab];
  const Problem& problem_;
  const DepthwiseBlocking& blocking_;
  const KernelCall& call_;
  std::int64_t chunks_;
  std::int64_t left_;
  bool plain_;
};

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
