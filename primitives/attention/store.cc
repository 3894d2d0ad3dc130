#include "primitives/attention/store.h"

#include <cmath>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/attention/store.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/attention/heads-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

/// Stores the scale for values up to `largest`, and returns it as it will be read.
float store_scale(float largest, DataType type, std::byte* to) {
  const hn::CappedTag<float, 1> one;
  const float wanted =
      std::isfinite(largest) ? largest / 127 : std::numeric_limits<float>::quiet_NaN();
  if (type == DataType::kFloat32) return *reinterpret_cast<float*>(to) = wanted;
  auto* half = reinterpret_cast<Float16*>(to);
  store_reals(hn::Set(one, wanted), one, half);
  // A subnormal scale is coarse. Rounded down, it would clip the largest values.
  if (read_scale(to, type) * 127.5F < largest) ++half->bits;
  return read_scale(to, type);
}

void store_token(const Heads& tokens, const Token& from, const Heads& cache, const Token& to,
                 float* room) {
  const std::int64_t depth = cache.depth();
  if (tokens.type == cache.type) {
    std::memcpy(cache.at(to), tokens.at(from), depth * size_of(cache.type));
    return;
  }
  const float* floats = read_token(tokens, from, room);
  if (is_real(cache.type)) return write_token(floats, cache, to);

  const hn::Rebind<std::int8_t, SumTag> bytes;
  float scale = 0;
  for (std::int64_t block = 0; block * kInputBlockSize < depth; ++block) {
    const float* values = floats + block * kInputBlockSize;
    const std::int64_t count = std::min(kInputBlockSize, depth - block * kInputBlockSize);
    if (block < cache.scales_per_token) {
      scale = store_scale(largest_magnitude(values, cache.scales_per_token == 1 ? depth : count),
                          cache.scale_type, cache.scale_at(to, block));
    }
    std::int8_t rounded[kInputBlockSize] = {};
    for (std::int64_t i = 0; i < count && scale > 0 && std::isfinite(scale); i += kLanes) {
      const Floats steps =
          hn::Clamp(hn::Div(floats_at(values + i), splat(scale)), splat(-127), splat(127));
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(steps)), bytes, rounded + i);
    }
    std::memcpy(cache.at(to) + block * cache.block_stride, rounded, count);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(store_token);

void store_in_cache(const Heads& tokens, const Token& from, const Heads& cache, const Token& to,
                    float* room) {
  HWY_DYNAMIC_DISPATCH(store_token)(tokens, from, cache, to, room);
}

}  // namespace qfuse::detail
#endif
