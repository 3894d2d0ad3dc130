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
/// is the columns' scales, their zero points or minima, and lines of codes. A line has four bytes
/// for each column, which hold four neighbouring codes. With 4 bits, their high halves hold the
/// next four, and code_lines.h has the rule for any bits. The factors of sub-blocks come before the
/// lines of each 32 codes, since a CPU fetches best what is read in order.
struct BlockPanels {
  /// Whole vectors are loaded from a last, narrow panel too.
  static constexpr std::int64_t kSlack = 64;

  /// One column's part of a record.
  struct Place {
    std::int64_t scale = 0;
    /// Or the minimum, since no format has both.
    std::int64_t zero_point = 0;
    std::int64_t first_factor = 0;
    std::int64_t first_line = 0;
    std::int64_t line_step = 0;
  };

  [[nodiscard]] std::int64_t blocks() const { return divide_up(depth, format.size()); }
  /// Each of these is for one column: of a record, or else of 32 weights.
  [[nodiscard]] constexpr std::int64_t lines() const { return format.size() * format.bits / 32; }
  [[nodiscard]] constexpr std::int64_t header_bytes() const {
    return bytes_of(format.scales) + bytes_of(format.zero_points) + bytes_of(format.minima);
  }
  [[nodiscard]] constexpr std::int64_t factors() const {
    return std::int64_t{format.sub_blocks} * (format.has_minima() ? 2 : 1);
  }
  [[nodiscard]] constexpr std::int64_t record_bytes() const {
    return header_bytes() + factors() + 4 * lines();
  }
  [[nodiscard]] constexpr std::int64_t factors_of_32() const {
    return factors() * 32 >> format.log2_size;
  }
  [[nodiscard]] constexpr std::int64_t bytes_of_32() const {
    return factors_of_32() + 4 * std::int64_t{format.bits};
  }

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
    const std::int64_t scale_bytes = bytes_of(format.scales);
    const std::int64_t body = record + lanes * header_bytes();
    return {record + lane * scale_bytes,
            record + lanes * scale_bytes + lane * (header_bytes() - scale_bytes), body + lane,
            body + lanes * factors_of_32() + 4 * lane, 4 * lanes};
  }

  BlockFormat format;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
};

}  // namespace qfuse::detail
