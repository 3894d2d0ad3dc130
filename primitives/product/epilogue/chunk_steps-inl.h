// The steps of an epilogue that read or write a chunk of a tensor, for each Highway target.

#if defined(QFUSE_CHUNK_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_CHUNK_STEPS_INL_H
#undef QFUSE_CHUNK_STEPS_INL_H
#else
#define QFUSE_CHUNK_STEPS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "primitives/elementwise/reals-inl.h"
#include "primitives/product/epilogue/activations-inl.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/epilogue/store_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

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
  if constexpr (!std::is_integral_v<Out>) {
    for (int v = 0; v < kVectors; ++v) store_reals(values[v], kFloats, out + v * kLanes);
  } else if constexpr (std::is_same_v<Out, std::int32_t>) {
    for (int v = 0; v < kVectors; ++v)
      hn::StoreU(hn::NearestInt(values[v]), kSums, out + v * kLanes);
  } else {
    store_codes<1, 1>(values, out, 0);
  }
}

template <typename T, bool kReproducible>
HWY_INLINE void add_residual(const Epilogue& e, std::int64_t index, std::int64_t count,
                             Floats (&values)[kVectors]) {
  const T* residual = static_cast<const T*>(e.residual.data) + index;
  T part[kChunk];
  if (count < kChunk) {
    std::memset(part, 0, sizeof(part));
    copy_part_of_chunk(residual, count, part);
    residual = part;
  }
  for (int v = 0; v < kVectors; ++v) {
    Floats real;
    if constexpr (!std::is_integral_v<T>) {
      real = load_reals(kFloats, residual + v * kLanes);
    } else {
      const auto loaded = hn::LoadU(hn::Rebind<T, SumTag>(), residual + v * kLanes);
      real = hn::ConvertTo(kFloats, hn::PromoteTo(kSums, loaded));
    }
    values[v] = multiply_add<kReproducible>(real, splat(e.parameters.residual_scale), values[v]);
  }
}

template <bool kReproducible>
HWY_INLINE void add_byte_residual(const Epilogue& e, std::int64_t index, std::int64_t count,
                                  Floats (&values)[kVectors]) {
  if (e.residual.type == DataType::kUInt8) {
    add_residual<std::uint8_t, kReproducible>(e, index, count, values);
  } else {
    add_residual<std::int8_t, kReproducible>(e, index, count, values);
  }
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
