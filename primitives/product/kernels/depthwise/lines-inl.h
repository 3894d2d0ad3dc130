// Gathers the input of our depthwise kernel, for each Highway target: lines of entries, as
// DepthwiseBlocking describes them, with the zero point taken off.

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

#include "primitives/product/kernel.h"
#include "primitives/product/kernels/chunk-inl.h"
#include "primitives/product/kernels/depthwise/blocking.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

constexpr std::int64_t kEntry = DepthwiseBlocking::kEntry;

/// Makes the lines of one slab out of input rows.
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
      const std::int64_t x = left_ + run * 2 * b.x.dilation;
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
  // Spreads interleaved bytes over 16 bits each. An index of 0x80 gives zero.
  alignas(64) static constexpr std::uint8_t kSpread[2 * kChunk] = {
      0, 0x80, 1, 0x80, 2,  0x80, 3,  0x80, 4,  0x80, 5,  0x80, 6,  0x80, 7,  0x80,
      8, 0x80, 9, 0x80, 10, 0x80, 11, 0x80, 12, 0x80, 13, 0x80, 14, 0x80, 15, 0x80};

  static HWY_INLINE void store_entry(Bytes first, Bytes second, Pairs zero_point,
                                     std::int16_t* entry) {
    const auto store = [&](Bytes spread, int v) QFUSE_INLINE {
      hn::Store(hn::Sub(hn::BitCast(kPairs, spread), zero_point), kPairs, entry + 2 * v * kLanes);
    };
    const Bytes lower = hn::InterleaveLower(kBytes, first, second);
    const Bytes upper = hn::InterleaveUpper(kBytes, first, second);
#if HWY_MAX_BYTES == 16
    store(hn::InterleaveLower(kBytes, lower, hn::Zero(kBytes)), 0);
    store(hn::InterleaveUpper(kBytes, lower, hn::Zero(kBytes)), 1);
    store(hn::InterleaveLower(kBytes, upper, hn::Zero(kBytes)), 2);
    store(hn::InterleaveUpper(kBytes, upper, hn::Zero(kBytes)), 3);
#elif HWY_MAX_BYTES == 32
    store(hn::TableLookupBytesOr0(lower, hn::Load(kBytes, kSpread)), 0);
    store(hn::TableLookupBytesOr0(upper, hn::Load(kBytes, kSpread)), 1);
#else
    const auto spread = hn::Load(hn::Half<ByteTag>(), kSpread);
    store(hn::TableLookupBytesOr0(hn::ConcatLowerLower(kBytes, upper, lower),
                                  hn::Combine(kBytes, spread, spread)),
          0);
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
    const std::int64_t inner_end = std::min(end, width - dilation);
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
      for (; x < 0 && x < end; x += step, entry += kEntry) {
        store_entry(padding, load_or_pad(x + dilation), zero_point, entry);
      }
      if (step == dilation && x < inner_end) {
        // Each pixel is in two entries, one after the other.
        Bytes first = load(x);
        for (; x < inner_end; x += step, entry += kEntry) {
          const Bytes second = load(x + step);
          store_entry(first, second, zero_point, entry);
          first = second;
        }
      }
      for (; x < inner_end; x += step, entry += kEntry) {
        store_entry(load(x), load(x + dilation), zero_point, entry);
      }
      for (; x < end; x += step, entry += kEntry) {
        store_entry(load_or_pad(x), padding, zero_point, entry);
      }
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
