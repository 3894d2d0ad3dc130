#include "primitives/product/kernel.h"

#include <algorithm>

#include "lib/support/integers.h"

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

int useful_threads(const Problem& p, std::int64_t speed) {
  // About 15 microseconds of multiply-adds. An output costs as much again as 16 of them, and one of
  // a depthwise kernel 3. Reading a weight costs as much as one, however fast it is multiplied.
  constexpr std::int64_t kLeastWork = 1'000'000;
  const std::int64_t depth = p.depth() * (p.is_depthwise() ? 3 : 1);
  const auto threads_at = [&](std::int64_t rate) {
    const std::int64_t work = capped_product({p.rows(), p.out_channels, depth / rate + 16}) +
                              p.out_channels * (depth + 16);
    return work / kLeastWork;
  };
  // A second thread is quicker to call than a whole team, and pays from a quarter of that time.
  const std::int64_t threads =
      std::max(threads_at(speed), std::min<std::int64_t>(threads_at(divide_up(speed, 4)), 2));
  return static_cast<int>(std::clamp<std::int64_t>(threads, 1, p.threads));
}

}  // namespace qfuse::detail
