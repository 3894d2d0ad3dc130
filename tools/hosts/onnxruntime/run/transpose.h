#pragma once

#include <cstddef>
#include <cstdint>

namespace qfuse::ort {

struct Matrices {
  std::int64_t count;
  std::int64_t rows;
  std::int64_t columns;
};

/// Turns each `[rows, columns]` into `[columns, rows]`. An element has 1 or 4 bytes.
void transpose(const void* from, void* to, std::size_t element_bytes, const Matrices& matrices);

}  // namespace qfuse::ort
