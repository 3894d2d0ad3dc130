// The last step of an epilogue with an 8-bit output, for each Highway target.

#if defined(QFUSE_STORE_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_STORE_CODES_INL_H
#undef QFUSE_STORE_CODES_INL_H
#else
#define QFUSE_STORE_CODES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/micro/chunk-inl.h"

// GCC 12 warns of the lanes that its own intrinsics for AVX-512 leave undefined.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

/// Whether the compiler knows it, so that a mask can be left out.
HWY_INLINE bool is_constantly(std::int64_t value, std::int64_t expected) {
  return __builtin_constant_p(value) != 0 && value == expected;
}

/// Rounds `kChunks` chunks of `kRows` rows, which must be within int32, and saturates them. The
/// portable form guards against overflow and packs singly, which takes twice the instructions.
template <int kRows, int kChunks, typename T>
HWY_INLINE void store_codes(const Floats* values, T* out, std::int64_t stride,
                            [[maybe_unused]] std::int64_t columns = kChunks * kChunk) {
  static_assert(kChunks == 1 ||
                (kIsWide ? 4 % kChunks == 0 : HWY_TARGET == HWY_AVX2 && kChunks == 2));
#if HWY_TARGET == HWY_AVX3
  constexpr int kCount = kRows * kChunks;
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  const auto words = [&](int i) QFUSE_INLINE {
    return _mm512_packs_epi32(_mm512_cvtps_epi32(values[std::min(i, kCount - 1)].raw),
                              _mm512_cvtps_epi32(values[std::min(i + 1, kCount - 1)].raw));
  };
  unrolled<(kCount + 3) / 4>([&](int four) QFUSE_INLINE {
    const __m512i first = words(4 * four);
    const __m512i second = 4 * four + 2 < kCount ? words(4 * four + 2) : first;
    const __m512i bytes =
        _mm512_permutexvar_epi32(order, std::is_signed_v<T> ? _mm512_packs_epi16(first, second)
                                                            : _mm512_packus_epi16(first, second));
    const auto put = [&](int i, auto part) QFUSE_INLINE {
      const int row = four * 4 / kChunks + i;
      if (row >= kRows) return;
      if (kChunks == 4 || is_constantly(columns, kChunks * kChunk)) {
        std::memcpy(out + row * stride, &part, sizeof(part));
      } else if constexpr (kChunks == 2) {
        _mm256_mask_storeu_epi8(out + row * stride, _bzhi_u32(~0U, columns & 63), part);
      } else if constexpr (kChunks == 1) {
        _mm_mask_storeu_epi8(out + row * stride, _bzhi_u32(~0U, columns & 63) & 0xFFFF, part);
      }
    };
    if constexpr (kChunks == 4) {
      put(0, bytes);
    } else if constexpr (kChunks == 2) {
      put(0, _mm512_castsi512_si256(bytes));
      put(1, _mm512_extracti32x8_epi32(bytes, 1));
    } else {
      put(0, _mm512_castsi512_si128(bytes));
      put(1, _mm512_extracti32x4_epi32(bytes, 1));
      put(2, _mm512_extracti32x4_epi32(bytes, 2));
      put(3, _mm512_extracti32x4_epi32(bytes, 3));
    }
  });
#elif HWY_TARGET == HWY_AVX2
  const auto words = [&](int chunk) QFUSE_INLINE {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(values[2 * chunk].raw),
                              _mm256_cvtps_epi32(values[2 * chunk + 1].raw));
  };
  unrolled<(kRows * kChunks + 1) / 2>([&](int pair) QFUSE_INLINE {
    const bool has_second = 2 * pair + 1 < kRows * kChunks;
    const __m256i first = words(2 * pair);
    const __m256i second = has_second ? words(2 * pair + 1) : first;
    const __m256i bytes = std::is_signed_v<T> ? _mm256_packs_epi16(first, second)
                                              : _mm256_packus_epi16(first, second);
    if constexpr (kChunks == 2) {
      const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
      return _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + pair * stride),
                                 _mm256_permutevar8x32_epi32(bytes, order));
    }
    const __m128i low = _mm256_castsi256_si128(bytes);
    const __m128i high = _mm256_extracti128_si256(bytes, 1);
    T* at = out + 2 * pair * stride;
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm_unpacklo_epi32(low, high));
    if (!has_second) return;
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at + stride), _mm_unpackhi_epi32(low, high));
  });
#else
  const hn::Rebind<T, SumTag> bytes;
  unrolled<kRows * kVectors>([&](int i) QFUSE_INLINE {
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(values[i])), bytes,
               out + i / kVectors * stride + i % kVectors * kLanes);
  });
#endif
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#pragma GCC diagnostic pop
#endif
