#include "primitives/product/epilogue.h"

#include <cstring>
#include <limits>
#include <type_traits>

#include "lib/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/epilogue.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "primitives/product/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

using FloatTag = hn::RebindToFloat<SumTag>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;

// Abramowitz and Stegun 7.1.26, whose error in erf is at most 1.5e-7.
HWY_INLINE Floats gelu(Floats x) {
  const auto constant = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  // Beyond this the tail is 0 in float32. The bound keeps infinity times 0 away.
  const Floats distance = hn::Min(hn::Abs(x), constant(16));
  const Floats z = hn::Mul(distance, constant(0.70710678F));
  const Floats t = hn::Div(constant(1), hn::MulAdd(z, constant(0.3275911F), constant(1)));
  Floats series = constant(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.F}) {
    series = hn::MulAdd(series, t, constant(term));
  }
  const Floats tail = hn::Mul(series, hn::Exp(kFloats, hn::Neg(hn::Mul(z, z))));
  return hn::NegMulAdd(hn::Mul(distance, constant(0.5F)), tail, hn::Max(x, constant(0)));
}

HWY_INLINE Floats hard_swish(Floats x) {
  const Floats bounded = hn::Max(x, hn::Set(kFloats, -3));
  const Floats gate = hn::MulAdd(bounded, hn::Set(kFloats, 1.F / 6), hn::Set(kFloats, 0.5F));
  return hn::Mul(bounded, hn::Clamp(gate, hn::Zero(kFloats), hn::Set(kFloats, 1)));
}

// Two fixed-size moves that may overlap, because a call to memcpy costs more than a whole chunk.
template <typename T>
HWY_INLINE void copy_part_of_chunk(const T* from, std::int64_t count, T* to) {
  const auto both_ends = [&](std::int64_t size) {
    std::memcpy(to, from, size * sizeof(T));
    std::memcpy(to + count - size, from + count - size, size * sizeof(T));
  };
  if (count >= 8) return both_ends(8);
  if (count >= 4) return both_ends(4);
  if (count >= 2) return both_ends(2);
  *to = *from;
}

// 8-bit values saturate, provided that they are within int32.
template <typename Out>
HWY_INLINE void store_chunk(const Floats (&values)[kVectors], Out* out) {
  if constexpr (std::is_same_v<Out, float>) {
    for (int v = 0; v < kVectors; ++v) hn::StoreU(values[v], kFloats, out + v * kLanes);
  } else if constexpr (std::is_same_v<Out, std::int32_t>) {
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(hn::NearestInt(values[v]), kSums, out + v * kLanes);
  } else {
#if HWY_TARGET == HWY_AVX2
    // Half the instructions of the portable form, which guards against overflow and packs singly.
    const __m256i words =
        _mm256_packs_epi32(_mm256_cvtps_epi32(values[0].raw), _mm256_cvtps_epi32(values[1].raw));
    const __m128i low = _mm256_castsi256_si128(words);
    const __m128i high = _mm256_extracti128_si256(words, 1);
    const __m128i bytes =
        std::is_signed_v<Out> ? _mm_packs_epi16(low, high) : _mm_packus_epi16(low, high);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_shuffle_epi32(bytes, 0b11'01'10'00));
#else
    const hn::Rebind<Out, SumTag> bytes;
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(values[v])), bytes, out + v * kLanes);
    }
#endif
  }
}

template <typename T>
HWY_INLINE void add_residual(const Epilogue& e, std::int64_t index, std::int64_t count,
                             Floats (&values)[kVectors]) {
  const T* residual = static_cast<const T*>(e.residual) + index;
  T part[kChunk];
  if (count < kChunk) {
    std::memset(part, 0, sizeof(part));
    copy_part_of_chunk(residual, count, part);
    residual = part;
  }
  for (int v = 0; v < kVectors; ++v) {
    const auto loaded = hn::LoadU(hn::Rebind<T, SumTag>(), residual + v * kLanes);
    Floats real;
    if constexpr (std::is_same_v<T, float>) {
      real = loaded;
    } else {
      real = hn::ConvertTo(kFloats, hn::PromoteTo(kSums, loaded));
    }
    values[v] = hn::MulAdd(real, hn::Set(kFloats, e.residual_scale), values[v]);
  }
}

/// Calls `compute(sums, row, out)` for each row of the chunk at `first`, to fill a whole chunk.
template <typename Out, typename Compute>
HWY_INLINE void for_each_row(const Epilogue& e, const SumBlock& block, std::int64_t first,
                             const Compute& compute) {
  const std::int64_t count = block.columns - first;
  const std::int32_t* sums = block.sums + first;
  Out* out = static_cast<Out*>(e.output) + block.row * e.output_stride + block.column + first;
  const std::int64_t end = block.row + block.rows;
  if (count >= kChunk) {
#pragma GCC unroll 2
    for (std::int64_t row = block.row; row < end; ++row) {
      compute(sums, row, out);
      sums += block.stride;
      out += e.output_stride;
    }
    return;
  }
  for (std::int64_t row = block.row; row < end; ++row) {
    Out chunk[kChunk];
    compute(sums, row, chunk);
    copy_part_of_chunk(chunk, count, out);
    sums += block.stride;
    out += e.output_stride;
  }
}

HWY_INLINE void apply_general_steps(const Epilogue& e, std::int64_t row, std::int64_t channel,
                                    std::int64_t count, Floats (&values)[kVectors]) {
  if (e.residual != nullptr) {
    const std::int64_t index = row * e.residual_stride + channel;
    if (e.residual_type == DataType::kUInt8) {
      add_residual<std::uint8_t>(e, index, count, values);
    } else if (e.residual_type == DataType::kInt8) {
      add_residual<std::int8_t>(e, index, count, values);
    } else {
      add_residual<float>(e, index, count, values);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    if (e.activation.kind == Activation::Kind::kClip) {
      values[v] = hn::Clamp(values[v], hn::Set(kFloats, e.activation.low),
                            hn::Set(kFloats, e.activation.high));
    } else {
      values[v] =
          e.activation.kind == Activation::Kind::kGelu ? gelu(values[v]) : hard_swish(values[v]);
    }
    if (e.rescale != nullptr) {
      values[v] = hn::MulAdd(values[v], hn::LoadU(kFloats, e.rescale + channel + v * kLanes),
                             hn::LoadU(kFloats, e.zero_point + channel + v * kLanes));
    }
  }
}

template <typename Out, Epilogue::Mode kMode>
HWY_NOINLINE void finish_in_float(const Epilogue& epilogue, const SumBlock& sum_block) {
  // Copies, so that a store of bytes cannot alias them and force a reload.
  const Epilogue e = epilogue;
  const SumBlock block = sum_block;
  constexpr bool kGeneral = kMode == Epilogue::Mode::kGeneral;
  using Limits = std::numeric_limits<Out>;
  const Floats low =
      hn::Set(kFloats, kGeneral ? static_cast<float>(Limits::lowest()) : e.activation.low);
  const Floats high =
      hn::Set(kFloats, kGeneral ? static_cast<float>(Limits::max()) : e.activation.high);
  for (std::int64_t first = 0; first < block.columns; first += kChunk) {
    const std::int64_t channel = block.column + first;
    Floats multiplier[kVectors];
    Floats offset[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      multiplier[v] = hn::LoadU(kFloats, e.multiplier + channel + v * kLanes);
      offset[v] = hn::LoadU(kFloats, e.offset + channel + v * kLanes);
    }
    for_each_row<Out>(
        e, block, first, [&](const std::int32_t* sums, std::int64_t row, Out* out) QFUSE_INLINE {
          Floats values[kVectors];
          for (int v = 0; v < kVectors; ++v) {
            const Floats sum = hn::ConvertTo(kFloats, hn::LoadU(kSums, sums + v * kLanes));
            values[v] = hn::MulAdd(sum, multiplier[v], offset[v]);
          }
          if constexpr (kGeneral) {
            apply_general_steps(e, row, channel, block.columns - first, values);
          }
          if constexpr (kMode == Epilogue::Mode::kLinear || (kGeneral && sizeof(Out) == 1)) {
            for (Floats& value : values) value = hn::Clamp(value, low, high);
          }
          store_chunk(values, out);
        });
  }
}

HWY_NOINLINE void finish_in_integers(const Epilogue& e, const SumBlock& block) {
  for (std::int64_t first = 0; first < block.columns; first += kChunk) {
    for_each_row<std::int32_t>(
        e, block, first,
        [&](const std::int32_t* sums, std::int64_t /*row*/, std::int32_t* out) QFUSE_INLINE {
          for (int lane = 0; lane < kChunk; lane += kLanes) {
            const auto of_channel = [&](const std::int32_t* array) QFUSE_INLINE {
              return hn::LoadU(kSums, array + block.column + first + lane);
            };
            Sums sum = hn::LoadU(kSums, sums + lane);
            if (e.mode == Epilogue::Mode::kInteger) {
              const Sums shift = of_channel(e.shift);
              sum = hn::Add(sum, hn::And(hn::Xor(sum, shift), of_channel(e.tie)));
              sum = hn::Add(hn::Clamp(sum, of_channel(e.lowest), of_channel(e.highest)), shift);
            }
            hn::StoreU(sum, kSums, out + lane);
          }
        });
  }
}

template <typename Out>
HWY_INLINE void finish_as(const Epilogue& e, const SumBlock& block) {
  if (e.mode == Epilogue::Mode::kGeneral)
    return finish_in_float<Out, Epilogue::Mode::kGeneral>(e, block);
  if constexpr (std::is_same_v<Out, std::int32_t>) {
    finish_in_integers(e, block);
  } else if (e.mode == Epilogue::Mode::kScale) {
    finish_in_float<Out, Epilogue::Mode::kScale>(e, block);
  } else {
    finish_in_float<Out, Epilogue::Mode::kLinear>(e, block);
  }
}

void finish_block(const Epilogue& e, const SumBlock& block) {
  switch (e.output_type) {
    case DataType::kUInt8:
      return finish_as<std::uint8_t>(e, block);
    case DataType::kInt8:
      return finish_as<std::int8_t>(e, block);
    case DataType::kInt32:
      return finish_as<std::int32_t>(e, block);
    case DataType::kFloat32:
      return finish_as<float>(e, block);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(finish_block);

void finish(const Epilogue& epilogue, const SumBlock& block) {
  HWY_DYNAMIC_DISPATCH(finish_block)(epilogue, block);
}

}  // namespace qfuse::detail
#endif
