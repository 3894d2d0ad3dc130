// The two products of a few queries with a run of keys or values, for each Highway target.

#if defined(QFUSE_STREAM_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_STREAM_PRODUCTS_INL_H
#undef QFUSE_STREAM_PRODUCTS_INL_H
#else
#define QFUSE_STREAM_PRODUCTS_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "primitives/attention/heads-inl.h"

#include "primitives/attention/streams.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// The most rows that share each load of a key or value.
constexpr int kMostStreamRows = 4;

/// An int8 element whose scale changes from block to block, and so cannot wait for the sum.
enum class BlockByte : std::int8_t {};

/// The channels that a stream's depth is a multiple of.
template <typename T>
constexpr int kStreamStep = sizeof(T) == 1 ? kInputBlockSize : kRowPadding;

/// Consecutive tokens of one head.
struct TokenStream {
  const std::byte* data;
  std::int64_t stride;
  std::int64_t depth;
  std::int32_t count;
  DataType type;
  /// For int8, with `[blocks, kKeySegment]` scales.
  std::int64_t block_stride = 0;
  const float* scales = nullptr;
  bool has_blocks = false;
  /// Each line that is read prefetches the one that lies so many bytes further. A processor's own
  /// prefetcher rests while a kernel computes, and does not find tokens that lie far apart.
  std::uintptr_t ahead = 0;

  HWY_INLINE void prefetch(const std::byte* read) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it lies in another array, or in none.
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(read) + ahead), 0, 2);
  }

  /// The bytes of kStreamStep channels.
  template <typename T>
  [[nodiscard]] HWY_INLINE std::int64_t step_bytes() const {
    return sizeof(T) == 1 ? block_stride : kStreamStep<T> * std::int64_t{sizeof(T)};
  }
};

template <typename T>
HWY_INLINE Floats load_streamed(const std::byte* from, int vector, const float* scale) {
  if constexpr (std::is_same_v<T, BlockByte>) {
    return hn::Mul(load_streamed<std::int8_t>(from, vector, scale), splat(*scale));
  } else {
    return load_elements(reinterpret_cast<const T*>(from) + vector * kLanes);
  }
}

/// Adds the halves of each 128-bit block of two vectors, in units of T, and interleaves the sums.
template <typename T>
HWY_INLINE Floats fold_two(Floats a, Floats b) {
  const hn::Repartition<T, FloatTag> d;
  return hn::Add(
      hn::BitCast(kFloats, hn::InterleaveLower(d, hn::BitCast(d, a), hn::BitCast(d, b))),
      hn::BitCast(kFloats, hn::InterleaveUpper(d, hn::BitCast(d, a), hn::BitCast(d, b))));
}

template <typename D>
HWY_INLINE void store_sum_of_blocks(D d, hn::Vec<D> x, float* to) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(x, d, to);
  } else {
    const hn::Half<D> half;
    store_sum_of_blocks(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)), to);
  }
}

/// The products of `[steps, kRows, kStreamStep]` queries with kKeys keys, as `[row][key]` vectors
/// whose lanes add up to a score. One that float32 is too coarse for becomes NaN.
template <typename T, int kRows, int kKeys>
HWY_INLINE void multiply_keys(const TokenStream& keys, std::int32_t first, const float* queries,
                              Floats (&sums)[kRows * kKeys]) {
  constexpr int kStep = kStreamStep<T>;
  constexpr float kLargestPart = 512;
  const std::byte* tokens[kKeys];
  unrolled<kKeys>([&](int k) QFUSE_INLINE {
    tokens[k] = keys.data + std::min(first + k, keys.count - 1) * keys.stride;
  });
  unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE { sums[i] = splat(0); });
  const float* const end = queries + keys.depth * kRows;
  std::int64_t offset = 0;
  const float* scales = keys.scales + first;
  do {
    unrolled<kStep / kLanes * kKeys>([&](int i) QFUSE_INLINE {
      const int v = i / kKeys, k = i % kKeys;
      if (v == 0) keys.prefetch(tokens[k] + offset);
      const Floats x = load_streamed<T>(tokens[k] + offset, v, scales + k);
      unrolled<kRows>([&](int r) QFUSE_INLINE {
        add_product(x, floats_at(queries + r * kStep + v * kLanes), sums[r * kKeys + k]);
      });
    });
    offset += keys.step_bytes<T>();
    if constexpr (std::is_same_v<T, BlockByte>) scales += kKeySegment;
    queries += kRows * kStep;
  } while (queries != end);

  Floats squares = splat(0);
  unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE {
    if constexpr (std::is_same_v<T, std::int8_t>)
      sums[i] = hn::Mul(sums[i], splat(scales[i % kKeys]));
    squares = hn::MulAdd(sums[i], sums[i], squares);
  });
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Le(squares, splat(kLargestPart * kLargestPart))))) return;
  unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE {
    sums[i] =
        hn::Or(sums[i], hn::VecFromMask(kFloats, hn::Gt(hn::Abs(sums[i]), splat(kLargestPart))));
  });
}

/// Writes `[kRows, kKeySegment]` scores.
template <typename T, int kRows>
HWY_NOINLINE void score_stream(const TokenStream& given, const float* queries, float* scores) {
  constexpr int kKeys = kIsWide || kRows < 4 ? 4 : 2;
  const TokenStream keys = given;

  for (std::int32_t first = 0; first < keys.count; first += 4) {
    Floats pairs[kRows][2];
    unrolled<4 / kKeys>([&](int part) QFUSE_INLINE {
      Floats sums[kRows * kKeys];
      multiply_keys<T, kRows, kKeys>(keys, first + part * kKeys, queries, sums);
      unrolled<kRows * kKeys / 2>([&](int i) QFUSE_INLINE {
        pairs[i / (kKeys / 2)][part + i % (kKeys / 2)] =
            fold_two<float>(sums[2 * i], sums[2 * i + 1]);
      });
    });
    unrolled<kRows>([&](int r) QFUSE_INLINE {
      store_sum_of_blocks(kFloats, fold_two<std::uint64_t>(pairs[r][0], pairs[r][1]),
                          scores + r * kKeySegment + first);
    });
  }
}

/// Adds some keys' weighted values to `[kRows, sum_stride]` sums, from `channel` on.
template <typename T, int kRows, int kWidth>
HWY_INLINE void sum_channels(const TokenStream& values, KeyRange keys, const float* weights,
                             std::int64_t channel, float* sums, std::int64_t sum_stride) {
  constexpr int kStep = kStreamStep<T>;
  constexpr int kPerStep = kStep / kLanes;
  for (; channel + kWidth * kLanes <= values.depth; channel += kWidth * kLanes) {
    const auto sum_at = [&](int i) QFUSE_INLINE {
      return sums + i / kWidth * sum_stride + channel + i % kWidth * kLanes;
    };
    Floats tile[kRows * kWidth];
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { tile[i] = floats_at(sum_at(i)); });
    const std::int64_t step = channel / kStep;
    const std::byte* token = values.data + keys.first * values.stride +
                             step * values.step_bytes<T>() + channel % kStep * sizeof(T);
    std::int64_t key = keys.first;
    do {
      Floats factors[kRows];
      unrolled<kRows>([&](int r)
                          QFUSE_INLINE { factors[r] = splat(weights[r * kKeySegment + key]); });
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        if (v * kLanes * sizeof(T) % kCacheLine == 0)
          values.prefetch(token + v * kLanes * sizeof(T));
        const Floats x =
            load_streamed<T>(token + v / kPerStep * values.step_bytes<T>(), v % kPerStep,
                             values.scales + (step + v / kPerStep) * kKeySegment + key);
        unrolled<kRows>([&](int r)
                            QFUSE_INLINE { add_product(x, factors[r], tile[r * kWidth + v]); });
      });
      token += values.stride;
    } while (++key < keys.end);
    unrolled<kRows * kWidth>([&](int i) QFUSE_INLINE { put(tile[i], sum_at(i)); });
  }
  if constexpr (kWidth * kLanes > kStep) {
    sum_channels<T, kRows, kWidth / 2>(values, keys, weights, channel, sums, sum_stride);
  }
}

/// The weights of int8 values with one scale each must include that scale.
template <typename T, int kRows>
HWY_NOINLINE void sum_stream(const TokenStream& given, const float* weights, float* sums,
                             std::int64_t sum_stride) {
  constexpr int kWidth = kRows == 1 ? 8 : kIsWide || kRows < 4 ? 4 : 2;
  // So few that they stay in the first cache for all the channels, whatever their stride.
  constexpr std::int32_t kKeys = sizeof(T) == 1 ? 32 : 16;
  const TokenStream values = given;

  for (std::int32_t first = 0; first < values.count; first += kKeys) {
    sum_channels<T, kRows, kWidth>(values, {first, std::min(first + kKeys, values.count)}, weights,
                                   0, sums, sum_stride);
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
