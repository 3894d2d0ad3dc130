#include "tools/hosts/onnxruntime/run/transpose.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "tools/hosts/onnxruntime/run/ranges.h"

namespace qfuse::ort {
namespace {

// A block of both matrices stays in the first-level cache.
constexpr std::int64_t kBlockSide = 64;
constexpr std::int64_t kTransposedBytesPerTask = 32 << 10;

/// A square of as many elements as fill 16 bytes.
template <typename T>
class Square {
 public:
  static constexpr std::int64_t kSide = 16 / sizeof(T);

  Square(const T* from, std::int64_t stride, std::int64_t rows) {
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < kSide; ++row) {
      std::memcpy(&lines_[row], from + std::min(row, rows - 1) * stride, sizeof(Line));
    }
  }

  /// With a stride below kSide, each line overwrites what the one before had too much.
  void store_turned(T* to, std::int64_t stride) {
    // Each round of interleaving moves one bit of the row's number to the column's.
#pragma GCC unroll 4
    for (std::int64_t span = 1; span < kSide; span *= 2)
      interleave(std::make_index_sequence<kSide>());
#pragma GCC unroll 16
    for (std::int64_t row = 0; row < kSide; ++row)
      std::memcpy(to + row * stride, &lines_[row], sizeof(Line));
  }

 private:
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias of a dependent type.
  typedef T Line __attribute__((vector_size(16)));

  template <std::size_t... kLane>
  [[gnu::always_inline]] void interleave(std::index_sequence<kLane...> /*lanes*/) {
    Line next[kSide];
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kSide / 2; ++i) {
      const Line a = lines_[i];
      const Line b = lines_[i + kSide / 2];
      next[2 * i] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSide)...);
      next[2 * i + 1] =
          __builtin_shufflevector(a, b, (kSide / 2 + kLane / 2 + kLane % 2 * kSide)...);
    }
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kSide; ++i) lines_[i] = next[i];
  }

  Line lines_[kSide];
};

// `from` and `to` are the corners of a block of `rows` by `columns`.
template <typename T>
void transpose_block(const T* from, T* to, const Matrices& whole, std::int64_t rows,
                     std::int64_t columns) {
  constexpr std::int64_t kSide = Square<T>::kSide;
  if (columns < kSide) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = 0; row < rows; ++row) {
        std::memcpy(to + column * whole.rows + row, from + row * whole.columns + column, sizeof(T));
      }
    }
    return;
  }
  // The last square of each axis overlaps the one before.
  for (std::int64_t left = 0; left < columns; left += kSide) {
    const std::int64_t column = std::min(left, columns - kSide);
    if (rows < kSide) {
      std::array<T, kSide * kSide> packed;
      Square<T>(from + column, whole.columns, rows).store_turned(packed.data(), rows);
      std::memcpy(to + column * rows, packed.data(), kSide * rows * sizeof(T));
      continue;
    }
    for (std::int64_t top = 0; top < rows; top += kSide) {
      const std::int64_t row = std::min(top, rows - kSide);
      Square<T>(from + row * whole.columns + column, whole.columns, kSide)
          .store_turned(to + column * whole.rows + row, whole.rows);
    }
  }
}

template <typename T>
void transpose_as(const T* from, T* to, const Matrices& whole) {
  // The last block of each axis takes the rest too.
  const std::int64_t down = std::max<std::int64_t>(whole.rows / kBlockSide, 1);
  const std::int64_t across = std::max<std::int64_t>(whole.columns / kBlockSide, 1);
  const std::int64_t block_bytes =
      whole.rows / down * (whole.columns / across) * std::int64_t{sizeof(T)};
  in_ranges(whole.count * down * across, kTransposedBytesPerTask / block_bytes,
            [&](std::int64_t block, std::int64_t end) {
              for (; block < end; ++block) {
                const std::int64_t first = block / down / across * whole.rows * whole.columns;
                // Along the shorter axis first, whose lines then are read or written whole.
                const std::int64_t y = down < across ? block % down : block / across % down;
                const std::int64_t x = down < across ? block / down % across : block % across;
                transpose_block(from + first + (y * whole.columns + x) * kBlockSide,
                                to + first + (x * whole.rows + y) * kBlockSide, whole,
                                y == down - 1 ? whole.rows - y * kBlockSide : kBlockSide,
                                x == across - 1 ? whole.columns - x * kBlockSide : kBlockSide);
              }
            });
}

}  // namespace

void transpose(const void* from, void* to, std::size_t element_bytes, const Matrices& matrices) {
  if (element_bytes == 1)
    return transpose_as(static_cast<const std::uint8_t*>(from), static_cast<std::uint8_t*>(to),
                        matrices);
  transpose_as(static_cast<const std::uint32_t*>(from), static_cast<std::uint32_t*>(to), matrices);
}

}  // namespace qfuse::ort
