#pragma once

#include <cstdint>

namespace qfuse::detail {

/// 8-bit codes with any step along either axis.
struct ByteMatrix {
  const std::uint8_t* data = nullptr;
  std::int64_t row_step = 0;
  std::int64_t column_step = 1;

  [[nodiscard]] std::uint8_t at(std::int64_t row, std::int64_t column) const {
    return data[row * row_step + column * column_step];
  }
  [[nodiscard]] ByteMatrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

/// XOR with this turns an int8 code into the uint8 code 128 above it, and back.
inline constexpr std::uint8_t kSignBit = 0x80;

/// Writes `rows` dense rows of `columns` bytes.
void copy_dense(const ByteMatrix& source, std::int64_t rows, std::int64_t columns, void* dense);

/// Adds up the columns from `first` to `end` as int8, each byte after an exclusive or with `flip`.
void sum_columns(const ByteMatrix& weights, std::uint8_t flip, std::int64_t depth,
                 std::int64_t first, std::int64_t end, std::int32_t* __restrict sums);

}  // namespace qfuse::detail
