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

void sum_columns(const ByteMatrix& weights, std::uint8_t flip, std::int64_t depth,
                 std::int64_t first, std::int64_t end, std::int32_t* __restrict sums) {
  const auto value = [flip](std::uint8_t byte) { return static_cast<std::int8_t>(byte ^ flip); };
  std::fill(sums + first, sums + end, 0);
  for (std::int64_t k = 0; k < depth && weights.column_step == 1; ++k) {
    const std::uint8_t* row = weights.from(k, 0).data;
    for (std::int64_t i = first; i < end; ++i) sums[i] += value(row[i]);
  }
  for (std::int64_t i = first; i < end && weights.column_step != 1; ++i) {
    const std::uint8_t* column = weights.from(0, i).data;
    for (std::int64_t k = 0; k < depth; ++k) sums[i] += value(column[k]);
  }
}

}  // namespace qfuse::detail
