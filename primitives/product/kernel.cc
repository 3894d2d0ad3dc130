#include "primitives/product/kernel.h"

#include <algorithm>

namespace qfuse::detail {

void TransposedRows::copy(const std::uint8_t* input, std::int64_t depth, std::int64_t first,
                          std::int64_t count, std::uint8_t* dense) const {
  const std::int64_t end = first_row + first + count;
  for (std::int64_t row = first_row + first; row < end;) {
    const std::int64_t rows = std::min(end - row, matrix_rows - row % matrix_rows);
    const ByteMatrix matrix{input + row / matrix_rows * depth * stride, 1, stride};
    copy_dense(matrix.from(row % matrix_rows, 0), rows, depth, dense);
    dense += rows * depth;
    row += rows;
  }
}

}  // namespace qfuse::detail
