#include "primitives/product/weights/byte_matrix.h"

#include <algorithm>
#include <cstring>

namespace qfuse::detail {

void copy_dense(const ByteMatrix& source, std::int64_t rows, std::int64_t columns, void* dense) {
  auto* out = static_cast<std::uint8_t*>(dense);
  if (columns == 0) return;
  if (source.column_step == 1) {
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(out + row * columns, source.from(row, 0).data, columns);
    }
    return;
  }
  // In tiles, so that a transposition uses each cache line of either side whole. They are narrow
  // because lines that lie a power of two apart compete for one set of the cache.
  constexpr std::int64_t kTileRows = 64;
  constexpr std::int64_t kTileColumns = 8;
  const ByteMatrix in = source;
  for (std::int64_t top = 0; top < rows; top += kTileRows) {
    const std::int64_t bottom = std::min(rows, top + kTileRows);
    for (std::int64_t left = 0; left < columns; left += kTileColumns) {
      const std::int64_t width = std::min(columns - left, kTileColumns);
      for (std::int64_t row = top; row < bottom; ++row) {
        for (std::int64_t i = 0; i < width; ++i)
          out[row * columns + left + i] = in.at(row, left + i);
      }
    }
  }
}

}  // namespace qfuse::detail
