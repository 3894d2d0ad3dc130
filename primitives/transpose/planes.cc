#include "primitives/transpose/planes.h"

#include <algorithm>
#include <cstring>

// clang-format off
#include "lib/cpu/simd.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "primitives/transpose/planes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "primitives/product/micro/chunk-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {
namespace {

template <std::int64_t kElementBytes>
HWY_INLINE void move_elements(const Plane plane, const std::byte* input, std::byte* output) {
  const std::int64_t bytes = kElementBytes != 0 ? kElementBytes : plane.element_bytes;
  for (std::int64_t column = 0; column < plane.columns.size; ++column) {
    const std::byte* const from = input + column * plane.columns.input_stride;
    std::byte* const to = output + column * plane.columns.output_stride;
    for (std::int64_t row = 0; row < plane.rows.size; ++row)
      std::memcpy(to + row * plane.rows.output_stride, from + row * plane.rows.input_stride, bytes);
  }
}

/// Transposes as many rows and columns as fill 16 bytes. From `rows` on it repeats the last row. It
/// writes its lines in order, so with a short stride each overwrites what the last had too much.
template <typename T, bool kWhole>
HWY_INLINE void move_square(const std::byte* from, std::int64_t from_stride, std::int64_t rows,
                            std::byte* to, std::int64_t to_stride, std::int64_t columns) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<std::uint8_t> d;
  hn::Vec<decltype(d)> lines[kSide];
  unrolled<kSide>([&](std::int64_t row) QFUSE_INLINE {
    const std::byte* const line = from + (kWhole ? row : std::min(row, rows - 1)) * from_stride;
    lines[row] = hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(line));
  });
  transpose<T>(lines);
  unrolled<kSide>([&](int column) QFUSE_INLINE {
    if (kWhole || column < columns)
      hn::StoreU(lines[column], d, reinterpret_cast<std::uint8_t*>(to + column * to_stride));
  });
}

template <typename T>
HWY_NOINLINE void move_thin_square(const std::byte* from, std::int64_t from_stride,
                                   std::int64_t rows, std::byte* to, std::int64_t to_stride,
                                   std::int64_t columns) {
  move_square<T, false>(from, from_stride, rows, to, to_stride, columns);
}

template <typename T>
HWY_NOINLINE void move_squares(const Plane plane, const std::byte* input, std::byte* output) {
  constexpr std::int64_t kSize = sizeof(T);
  constexpr std::int64_t kSide = 16 / kSize;
  const std::int64_t rows = plane.rows.size;
  const std::int64_t columns = plane.columns.size;
  const std::int64_t from_stride = plane.rows.input_stride;
  const std::int64_t to_stride = plane.columns.output_stride;
  Plane rest = plane;
  if (plane.columns.input_stride != kSize || plane.rows.output_stride != kSize) {
    // Neither side has whole vectors.
  } else if (rows >= kSide && columns >= kSide) {
    // The last square of each axis overlaps the one before.
    for (std::int64_t left = 0; left < columns; left += kSide) {
      const std::int64_t column = std::min(left, columns - kSide);
      for (std::int64_t top = 0; top < rows; top += kSide) {
        const std::int64_t row = std::min(top, rows - kSide);
        move_square<T, true>(input + row * from_stride + column * kSize, from_stride, kSide,
                             output + column * to_stride + row * kSize, to_stride, kSide);
      }
    }
    return;
  } else if (rows < kSide && to_stride == rows * kSize) {
    // A square's last line reaches into the columns that follow, so some must be left.
    const std::int64_t least = kSide - 1 + (kSide + rows - 1) / rows;
    for (; rest.columns.size >= least; rest.columns.size -= kSide) {
      move_thin_square<T>(input, from_stride, rows, output, to_stride, kSide);
      input += kSide * kSize;
      output += kSide * to_stride;
    }
  } else if (columns < kSide && from_stride == columns * kSize) {
    const std::int64_t least = kSide - 1 + (kSide + columns - 1) / columns;
    for (; rest.rows.size >= least; rest.rows.size -= kSide) {
      move_thin_square<T>(input, from_stride, kSide, output, to_stride, columns);
      input += kSide * from_stride;
      output += kSide * kSize;
    }
  }
  move_elements<kSize>(rest, input, output);
}

void move_any_plane(const Plane& plane, const std::byte* input, std::byte* output) {
  switch (plane.element_bytes) {
    case 1:
      return move_squares<std::uint8_t>(plane, input, output);
    case 2:
      return move_squares<std::uint16_t>(plane, input, output);
    case 4:
      return move_squares<std::uint32_t>(plane, input, output);
    case 8:
      return move_elements<8>(plane, input, output);
    case 16:
      return move_elements<16>(plane, input, output);
    case 32:
      return move_elements<32>(plane, input, output);
    case 64:
      return move_elements<64>(plane, input, output);
    default:
      return move_elements<0>(plane, input, output);
  }
}

}  // namespace
}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qfuse::detail {

HWY_EXPORT(move_any_plane);

void move_plane(const Plane& plane, const std::byte* input, std::byte* output) {
  HWY_DYNAMIC_DISPATCH(move_any_plane)(plane, input, output);
}

}  // namespace qfuse::detail
#endif
