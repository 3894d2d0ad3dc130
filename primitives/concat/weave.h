#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// Joins thin pieces in a buffer, where a move may be wider than the piece that it is for.

namespace qfuse::detail {

/// Rows of 1 to kWidestThinPiece bytes, without gaps. kWeaveOverread more bytes must be readable.
struct ThinPiece {
  const std::byte* data;
  std::int64_t width;
};

inline constexpr std::int64_t kWidestThinPiece = 16;
inline constexpr std::int64_t kWeaveOverread = 32;
/// The rows in the buffer take up to this. It must have kWidestThinPiece more bytes.
inline constexpr std::int64_t kWovenBytes = std::int64_t{18} << 10;

/// Whether so many pieces, of `width` bytes in all, are woven several rows at a time and without
/// gaps.
constexpr bool weaves_densely(std::int64_t pieces, std::int64_t width) {
  return pieces <= kWidestThinPiece / width * 3;
}

/// The distance between the rows of the buffer. A gap takes what a move of 16 bytes spills.
constexpr std::int64_t woven_stride(std::int64_t pieces, std::int64_t width) {
  return weaves_densely(pieces, width) ? width : (width + 30) / 16 * 16;
}

/// The rows that the buffer holds. A transposition writes 32 at a time.
constexpr std::int64_t most_woven_rows(std::int64_t stride) {
  return kWovenBytes / stride / 32 * 32;
}

/// Writes `rows` rows of the pieces side by side.
void weave(std::span<const ThinPiece> pieces, std::int64_t width, std::int64_t rows,
           std::byte* buffer);

}  // namespace qfuse::detail
