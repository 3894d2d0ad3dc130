#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lib/support/integers.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/weights/block_format.h"

namespace qfuse::detail {

/// The plain order of weights in blocks, which is also the one that our own kernel reads.
///
/// A panel has kChunk columns, or what is left, and a record for each block of the depth. A record
/// is the columns' scales, their zero points, and lines of codes. A line has four bytes for each
/// column, which hold four neighbouring codes. With 4 bits, their high halves hold the next four.
struct BlockPanels {
  /// Whole vectors are loaded from a last, narrow panel too.
  static constexpr std::int64_t kSlack = 64;

  /// One column's part of a record.
  struct Place {
    std::int64_t scale = 0;
    std::int64_t zero_point = 0;
    std::int64_t first_line = 0;
    std::int64_t line_step = 0;
  };

  [[nodiscard]] std::int64_t blocks() const { return divide_up(depth, format.size()); }
  [[nodiscard]] std::int64_t lines() const { return format.size() * format.bits / 32; }
  /// Each of these two is for one column.
  [[nodiscard]] std::int64_t header_bytes() const {
    return bytes_of(format.scales) + bytes_of(format.zero_points);
  }
  [[nodiscard]] std::int64_t record_bytes() const { return header_bytes() + 4 * lines(); }
  [[nodiscard]] std::int64_t bytes() const { return columns * blocks() * record_bytes() + kSlack; }

  /// Of the panel whose first column is `first`.
  [[nodiscard]] std::int64_t width(std::int64_t first) const {
    return std::min(kChunk, columns - first);
  }
  [[nodiscard]] std::int64_t record_at(std::int64_t first, std::int64_t block) const {
    return (first * blocks() + block * width(first)) * record_bytes();
  }

  [[nodiscard]] Place place_of(std::int64_t column, std::int64_t block) const {
    const std::int64_t lane = column % kChunk;
    const std::int64_t lanes = width(column - lane);
    const std::int64_t record = record_at(column - lane, block);
    return {record + lane * bytes_of(format.scales),
            record + lanes * bytes_of(format.scales) + lane * bytes_of(format.zero_points),
            record + lanes * header_bytes() + 4 * lane, 4 * lanes};
  }

  BlockFormat format;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
};

}  // namespace qfuse::detail
