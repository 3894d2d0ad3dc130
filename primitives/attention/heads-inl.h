// Reads and writes tokens and masks as floats, and the arithmetic that attention's kernels share,
// for each Highway target.

#if defined(QFUSE_HEADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_HEADS_INL_H
#undef QFUSE_HEADS_INL_H
#else
#define QFUSE_HEADS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "primitives/attention/job.h"
#include "primitives/elementwise/reals-inl.h"
#include "primitives/product/epilogue/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

static_assert(kRowPadding == kChunk);

HWY_INLINE Floats floats_at(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void put(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

/// A fused multiply-add whose sum GCC cannot move from register to register. It keeps its place
/// too, or GCC would load so far ahead that it spills.
HWY_INLINE void add_product(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  Floats result = sum;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(result.raw) : "v"(a.raw), "v"(b.raw));
  sum = result;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <typename T>
HWY_INLINE Floats load_elements(const T* from) {
  if constexpr (sizeof(T) == 1) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kSums, hn::LoadU(hn::Rebind<T, SumTag>(), from)));
  } else {
    return load_reals(kFloats, from);
  }
}

/// Calls `use(i, vector)` on `count` elements. The last vector is filled up with zeros.
template <typename T, typename Use>
HWY_INLINE void for_each_vector(const void* data, std::int64_t count, const Use& use) {
  const T* from = static_cast<const T*>(data);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) use(i, load_elements(from + i));
  if (i == count) return;
  T rest[kLanes] = {};
  std::memcpy(rest, from + i, (count - i) * sizeof(T));
  use(i, load_elements(rest));
}

HWY_INLINE float read_scale(const std::byte* from, DataType type) {
  const hn::CappedTag<float, 1> one;
  return type == DataType::kFloat32
             ? *reinterpret_cast<const float*>(from)
             : hn::GetLane(load_reals(one, reinterpret_cast<const Float16*>(from)));
}

/// Writes whole vectors.
HWY_NOINLINE inline void widen_floats(const void* from, DataType type, std::int64_t count,
                                      float* to) {
  const auto store = [to](std::int64_t i, Floats x) QFUSE_INLINE { put(x, to + i); };
  if (type == DataType::kFloat32) return for_each_vector<float>(from, count, store);
  if (type == DataType::kFloat16) return for_each_vector<Float16>(from, count, store);
  for_each_vector<BFloat16>(from, count, store);
}

/// Writes a token's floats, and their padding.
HWY_NOINLINE inline void copy_token(const Heads& heads, const Token& token, float* to) {
  const std::byte* from = heads.at(token);
  const std::int64_t depth = heads.depth();
  if (is_real(heads.type)) {
    widen_floats(from, heads.type, depth, to);
  } else {
    const Floats zero_point = splat(static_cast<float>(heads.zero_point));
    for (std::int64_t block = 0; block * kInputBlockSize < depth; ++block) {
      const Floats scale = splat(read_scale(heads.scale_at(token, block), heads.scale_type));
      const std::int64_t first = block * kInputBlockSize;
      const std::int64_t count = std::min(kInputBlockSize, depth - first);
      const auto store = [&](std::int64_t i, Floats x) QFUSE_INLINE {
        put(hn::Mul(hn::Sub(x, zero_point), scale), to + first + i);
      };
      const std::byte* bytes = from + block * heads.block_stride;
      heads.type == DataType::kInt8 ? for_each_vector<std::int8_t>(bytes, count, store)
                                    : for_each_vector<std::uint8_t>(bytes, count, store);
    }
  }
  std::fill(to + depth, to + round_up(depth, kRowPadding), 0.F);
}

HWY_INLINE bool is_padded_float(const Heads& heads) {
  return heads.type == DataType::kFloat32 && heads.depth() % kRowPadding == 0;
}

/// A token's padded floats: where they are, or else in `room`.
HWY_INLINE const float* read_token(const Heads& heads, const Token& token, float* room) {
  if (is_padded_float(heads)) {
    return reinterpret_cast<const float*>(heads.at(token));
  }
  copy_token(heads, token, room);
  return room;
}

template <typename T>
HWY_INLINE void narrow_floats(const float* from, std::int64_t count, void* data) {
  T* to = static_cast<T*>(data);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store_reals(floats_at(from + i), kFloats, to + i);
  if (i == count) return;
  T rest[kLanes];
  store_reals(floats_at(from + i), kFloats, rest);
  std::memcpy(to + i, rest, (count - i) * sizeof(T));
}

/// Stores padded floats as a token of a float type.
HWY_NOINLINE inline void write_token(const float* from, const Heads& heads, const Token& token) {
  std::byte* to = heads.at(token);
  if (heads.type == DataType::kFloat32) return narrow_floats<float>(from, heads.depth(), to);
  if (heads.type == DataType::kFloat16) return narrow_floats<Float16>(from, heads.depth(), to);
  narrow_floats<BFloat16>(from, heads.depth(), to);
}

/// A query's bias for some keys, with kHidden where the mask says so, and in one vector after them.
HWY_NOINLINE inline void read_bias(const AttentionJob& job, const Token& query, KeyRange keys,
                                   float* to) {
  const std::int64_t count = keys.end - keys.first;
  if (job.bias) {
    widen_floats(job.bias->at(query) + keys.first * size_of(job.bias->type), job.bias->type, count,
                 to);
  }
  if (job.mask) {
    const bool has_bias = job.bias.has_value();
    for_each_vector<std::uint8_t>(job.mask->at(query) + keys.first, count,
                                  [&](std::int64_t i, Floats x) QFUSE_INLINE {
                                    put(hn::IfThenElse(hn::Eq(x, splat(0)), splat(kHidden),
                                                       has_bias ? floats_at(to + i) : splat(0)),
                                        to + i);
                                  });
  } else if (!job.bias) {
    std::fill_n(to, count, 0.F);
  }
  put(splat(kHidden), to + count);
}

/// Adds a bias to scores. What is hidden stays so even if its score is not a number.
HWY_INLINE Floats with_bias(Floats scores, Floats bias, Floats largest_bias) {
  const Floats term = hn::Mul(hn::Sub(bias, largest_bias), splat(kLog2OfE));
  return hn::IfThenElse(hn::Lt(term, splat(kAbsorbingBias)), splat(kHidden), hn::Add(scores, term));
}

/// Adding this rounds a float to a whole number, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23F;

/// `2^(x - n)` within 4e-6, where `shift` is `kRounder - n` for a whole n, and x is below n + 1. It
/// is exact for a whole x, and is 0 for NaN and where it would be below 2^-80.
template <bool kReproducible>
HWY_INLINE Floats shifted_weight(Floats x, Floats shift) {
  const Floats biased = hn::Add(x, shift);
  const Floats rest = hn::Sub(x, hn::Sub(biased, shift));
  Floats series = splat(0.00958285F);
  for (const float term : {0.05590643F, 0.24024099F, 0.69312419F, 1.F}) {
    series = multiply_add<kReproducible>(series, rest, splat(term));
  }
  const Sums bits =
      hn::Add(hn::BitCast(kSums, series), hn::ShiftLeft<23>(hn::BitCast(kSums, biased)));
  return hn::IfThenElseZero(hn::Gt(biased, splat(kRounder - 80)), hn::BitCast(kFloats, bits));
}

template <bool kReproducible>
HWY_INLINE Floats weight_of(Floats x) {
  return shifted_weight<kReproducible>(x, splat(kRounder));
}

/// Replaces scores by `cap * tanh(score / cap)`, for a cap in natural units. NaN stays.
HWY_NOINLINE inline void cap_scores(float* scores, std::int64_t count, float cap) {
  const Floats inverse = splat(std::min(1 / cap / kLog2OfE, 1e30F));
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const Floats score = floats_at(scores + i);
    const Floats x = hn::Min(hn::Abs(hn::Mul(score, inverse)), splat(20));
    const Floats small = exponential<true>(hn::Mul(x, splat(-2)));
    const Floats tanh = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
    const Floats far = hn::CopySign(hn::Mul(hn::Mul(tanh, splat(cap)), splat(kLog2OfE)), score);
    // Near 0 that difference loses its digits, and the Taylor series takes over.
    Floats series = splat(62.F / 2835);
    for (const float term : {-17.F / 315, 2.F / 15, -1.F / 3, 1.F}) {
      series = multiply_add<true>(series, hn::Mul(x, x), splat(term));
    }
    const auto is_far = hn::And(hn::Gt(x, splat(0.25F)), hn::Eq(score, score));
    put(hn::IfThenElse(is_far, far, hn::Mul(score, series)), scores + i);
  }
}

HWY_INLINE float largest_lane(Floats x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }

/// Magnitudes as integers, whose order puts NaN above infinity.
HWY_INLINE Sums magnitude_bits(Floats x) { return hn::BitCast(kSums, hn::Abs(x)); }

/// Of padded floats. It is NaN if one is.
HWY_INLINE float largest_magnitude(const float* row, std::int64_t count) {
  Sums largest = hn::Zero(kSums);
  for (std::int64_t i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, magnitude_bits(floats_at(row + i)));
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kSums, largest)));
}

template <typename D>
HWY_INLINE float add_halves(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<D> half;
    return add_halves(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

/// Calls `use(chunk, first lane in it)` for each vector of a padded row.
template <typename Use>
HWY_INLINE void for_each_padded(std::int64_t count, const Use& use) {
  for (std::int64_t chunk = 0; chunk * kChunk < count; ++chunk) {
    unrolled<kVectors>([&](int v) QFUSE_INLINE { use(chunk, v * kLanes); });
  }
}

/// The squares of padded floats, which add_halves() then adds in the same order on every target.
template <typename Visit>
HWY_INLINE Floats squares_by_lane(const float* row, std::int64_t count, const Visit& visit) {
  Floats sums[kVectors];
  unrolled<kVectors>([&](int v) QFUSE_INLINE { sums[v] = splat(0); });
  for (std::int64_t i = 0; i < count; i += kChunk) {
    unrolled<kVectors>([&](int v) QFUSE_INLINE {
      const Floats x = floats_at(row + i + v * kLanes);
      sums[v] = multiply_add<true>(x, x, sums[v]);
      visit(x);
    });
  }
  for (int half = kVectors / 2; half > 0; half /= 2) {
    for (int v = 0; v < half; ++v) sums[v] = hn::Add(sums[v], sums[v + half]);
  }
  return sums[0];
}

HWY_INLINE float sum_of_squares(const float* row, std::int64_t count) {
  return add_halves(kFloats, squares_by_lane(row, count, [](Floats /*x*/) QFUSE_INLINE {}));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
