#include "primitives/product/weights/pack.h"

#include <algorithm>
#include <type_traits>

#include "lib/cpu/simd.h"
#include "lib/support/buffer.h"
#include "primitives/product/epilogue/epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/product/weights/pack.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

constexpr hn::Full128<std::uint8_t> kBlock;
using Block = hn::Vec<hn::Full128<std::uint8_t>>;

/// Loads `kCount` blocks, transposes them, and stores them.
template <typename T, int kCount>
HWY_INLINE void move_blocks(const std::uint8_t* from, std::int64_t from_step, Block flip,
                            std::uint8_t* to, std::int64_t to_step) {
  Block blocks[kCount];
  unrolled<kCount>([&](int i) QFUSE_INLINE {
    blocks[i] = hn::Xor(hn::LoadU(kBlock, from + i * from_step), flip);
  });
  transpose<T>(blocks);
  unrolled<kCount>([&](int i) QFUSE_INLINE { hn::StoreU(blocks[i], kBlock, to + i * to_step); });
}

/// Packs the first `columns`, which are whole panels. Returns the depth that it has done.
template <typename Run>
HWY_INLINE std::int64_t pack_whole_blocks(const PackSource& s, std::int64_t columns,
                                          std::uint8_t* panels) {
  constexpr int kRun = sizeof(Run);
  const ByteMatrix in = s.matrix;
  const Block flip = hn::Set(kBlock, s.flip);
  const std::int64_t panel_depth = s.padded_depth;
  if (in.column_step == 1) {
    // Row by row, to use each cache line whole. The CPU does not fetch ahead over such strides.
    constexpr std::int64_t kRowsAhead = 16;
    const std::int64_t depth = s.depth / kRun * kRun;
    for (std::int64_t k = 0; k < depth; k += kRun) {
      for (std::int64_t column = 0; column < columns; column += kChunk) {
        const std::uint8_t* from = in.data + k * in.row_step + column;
        for (int i = 0; i < kRun && column % kCacheLine == 0; ++i) {
          __builtin_prefetch(from + (kRowsAhead + i) * in.row_step, 0, 2);
        }
        move_blocks<std::uint8_t, kRun>(from, in.row_step, flip,
                                        panels + column * panel_depth + k * kChunk, 16);
      }
    }
    return depth;
  }
  // Transposed weights have their runs side by side already.
  const std::int64_t depth = in.row_step == 1 ? s.depth / 16 * 16 : 0;
  for (std::int64_t column = 0; column < columns; column += 16 / kRun) {
    std::uint8_t* to = panels + column / kChunk * kChunk * panel_depth + column % kChunk * kRun;
    for (std::int64_t k = 0; k < depth; k += 16) {
      move_blocks<Run, 16 / kRun>(in.data + column * in.column_step + k, in.column_step, flip,
                                  to + k * kChunk, kRun * kChunk);
    }
  }
  return depth;
}

template <typename Run>
HWY_INLINE void pack(const PackSource& source, std::int8_t* panels, bool fills_last) {
  constexpr int kRun = sizeof(Run);
  const PackSource s = source;
  const std::int64_t whole = s.columns / kChunk * kChunk;
  const std::int64_t done =
      pack_whole_blocks<Run>(s, whole, reinterpret_cast<std::uint8_t*>(panels));
  for (std::int64_t first = done < s.padded_depth ? 0 : whole; first < s.columns; first += kChunk) {
    const std::int64_t columns = std::min(kChunk, s.columns - first);
    const std::int64_t width = fills_last ? kChunk : columns;
    for (std::int64_t k = first < whole ? done : 0; k < s.padded_depth; ++k) {
      std::int8_t* out = panels + first * s.padded_depth + k / kRun * kRun * width + k % kRun;
      for (std::int64_t i = 0; i < width; ++i) {
        const bool exists = k < s.depth && i < columns;
        out[kRun * i] = static_cast<std::int8_t>(exists ? s.matrix.at(k, first + i) ^ s.flip : 0);
      }
    }
  }
}

void pack_in_pairs(const PackSource& source, std::int8_t* panels) {
  pack<std::uint16_t>(source, panels, false);
}

void pack_in_quads(const PackSource& source, std::int8_t* panels) {
  pack<std::uint32_t>(source, panels, true);
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(pack_in_pairs);
HWY_EXPORT(pack_in_quads);

void pack_pairs(const PackSource& source, std::int8_t* panels) {
  HWY_DYNAMIC_DISPATCH(pack_in_pairs)(source, panels);
}

void pack_quads(const PackSource& source, std::int8_t* panels) {
  HWY_DYNAMIC_DISPATCH(pack_in_quads)(source, panels);
}

}  // namespace qfuse::detail
#endif
