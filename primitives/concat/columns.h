#pragma once

#include <cstddef>
#include <cstdint>

#include "primitives/quantize/convert.h"

namespace qfuse::detail {

/// Some columns of concat's output, in bytes. A position counts their bytes alone, row by row.
struct Columns {
  std::byte* first;
  std::int64_t width;
  std::int64_t stride;

  /// Writes whole rows from `row` on. At `from` they are `from_stride` apart. The width is not 0.
  void write_rows(const std::byte* from, std::int64_t from_stride, std::int64_t row,
                  std::int64_t rows) const;

  /// Writes `bytes` bytes from `position` on.
  void write(const std::byte* from, std::int64_t position, std::int64_t bytes) const;

  /// Converts and writes the elements `[begin, end)` of `input`.
  void write_converted(const TensorConversion& conversion, const std::byte* input,
                       std::int64_t begin, std::int64_t end) const;
};

/// Converts `count` elements with the fastest kernel that can.
void convert_piece(const TensorConversion& conversion, const std::byte* from, std::byte* to,
                   std::int64_t count);

}  // namespace qfuse::detail
