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
  /// Where the tokens start that are prefetched, a line for each line that is read. A processor's
  /// own prefetcher rests while a kernel computes, and does not find tokens that lie far apart.
  std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(data);
  /// Dense tokens are prefetched in the order of their addresses, which main memory serves fastest.
  bool is_dense = false;

  /// The bytes of kStreamStep channels.
  template <typename T>
  [[nodiscard]] HWY_INLINE std::int64_t step_bytes() const {
    return sizeof(T) == 1 ? block_stride : kStreamStep<T> * std::int64_t{sizeof(T)};
  }
};

HWY_INLINE void prefetch_line(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of an array.
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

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
/// whose lanes add up to a score.
template <typename T, int kRows, int kKeys>
HWY_INLINE void multiply_keys(const TokenStream& keys, std::int32_t first, const float* queries,
                              Floats (&sums)[kRows * kKeys]) {
  constexpr int kStep = kStreamStep<T>;

  const std::byte* tokens[kKeys];
  unrolled<kKeys>([&](int k) QFUSE_INLINE {
    tokens[k] = keys.data + std::min(first + k, keys.count - 1) * keys.stride;
  });
  unrolled<kRows * kKeys>([&](int i) QFUSE_INLINE { sums[i] = splat(0); });
  const float* const end = queries + keys.depth * kRows;
  std::int64_t offset = 0;
  std::uintptr_t ahead = keys.ahead + first * keys.stride;
  const std::int64_t ahead_by_key = keys.is_dense ? keys.step_bytes<T>() : keys.stride;
  const std::int64_t ahead_by_step = keys.step_bytes<T>() * (keys.is_dense ? kKeys : 1);
  const float* scales = keys.scales + first;
  do {
    unrolled<kKeys>([&](int k) QFUSE_INLINE { prefetch_line(ahead + k * ahead_by_key); });
    unrolled<kStep / kLanes>([&](int v) QFUSE_INLINE {
      Floats query[kRows];
      unrolled<kRows>([&](int r)
                          QFUSE_INLINE { query[r] = floats_at(queries + r * kStep + v * kLanes); });
      unrolled<kKeys>([&](int k) QFUSE_INLINE {
        const Floats x = load_streamed<T>(tokens[k] + offset, v, scales + k);
        unrolled<kRows>([&](int r) QFUSE_INLINE { add_product(x, query[r], sums[r * kKeys + k]); });
      });
    });
    offset += keys.step_bytes<T>();
    ahead += ahead_by_step;
    if constexpr (std::is_same_v<T, BlockByte>) scales += kKeySegment;
    queries += kRows * kStep;
  } while (queries != end);

  if constexpr (std::is_same_v<T, std::int8_t>) {
    unrolled<kRows * kKeys>(
        [&](int i) QFUSE_INLINE { sums[i] = hn::Mul(sums[i], splat(scales[i % kKeys])); });
  }
}

/// Replaces parts of scores that float32 is too coarse for by NaN.
template <int kRows>
HWY_INLINE void mark_large_parts(Floats (&parts)[kRows][2]) {
  constexpr float kLargestPart = 512;
  Floats squares[2] = {splat(0), splat(0)};
  unrolled<2 * kRows>([&](int i) QFUSE_INLINE {
    add_product(parts[i / 2][i % 2], parts[i / 2][i % 2], squares[i % 2]);
  });
  const Floats bound = splat(kLargestPart * kLargestPart);
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Le(hn::Add(squares[0], squares[1]), bound)))) return;
  unrolled<2 * kRows>([&](int i) QFUSE_INLINE {
    Floats& part = parts[i / 2][i % 2];
    part = hn::Or(part, hn::VecFromMask(kFloats, hn::Gt(hn::Mul(part, part), bound)));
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
    mark_large_parts(pairs);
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
    const std::int64_t offset = step * values.step_bytes<T>() + channel % kStep * sizeof(T);
    const std::byte* token = values.data + keys.first * values.stride + offset;
    std::uintptr_t ahead = values.ahead + keys.first * values.stride +
                           offset * (values.is_dense ? keys.end - keys.first : 1);
    const std::int64_t ahead_by_key =
        values.is_dense ? kWidth * values.step_bytes<T>() / kPerStep : values.stride;
    std::int64_t key = keys.first;
    do {
      Floats factors[kRows];
      unrolled<kRows>([&](int r)
                          QFUSE_INLINE { factors[r] = splat(weights[r * kKeySegment + key]); });
      unrolled<kWidth>([&](int v) QFUSE_INLINE {
        if (v * kLanes * sizeof(T) % kCacheLine == 0) prefetch_line(ahead + v * kLanes * sizeof(T));
        const Floats x =
            load_streamed<T>(token + v / kPerStep * values.step_bytes<T>(), v % kPerStep,
                             values.scales + (step + v / kPerStep) * kKeySegment + key);
        unrolled<kRows>([&](int r)
                            QFUSE_INLINE { add_product(x, factors[r], tile[r * kWidth + v]); });
      });
      token += values.stride;
      ahead += ahead_by_key;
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
