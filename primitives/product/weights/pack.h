#pragma once

#include <cstdint>

#include "primitives/product/weights/byte_matrix.h"

namespace qfuse::detail {

/// An op packs once, so it wakes threads only for a good deal of work.
inline constexpr std::int64_t kPackedBytesPerTask = 256 << 10;

/// `[depth, columns]` weights to pack. `(byte ^ flip)` as int8 is a weight's value.
struct PackSource {
  ByteMatrix matrix{};
  std::uint8_t flip = 0;
  std::int64_t depth = 0;
  /// The panels' depth. The rows past `depth` are zeros.
  std::int64_t padded_depth = 0;
  std::int64_t columns = 0;
};

/// Writes panels of kChunk columns, one after the other. A panel has `padded_depth / 2` rows, each
/// with two neighbouring weights of each column. The last is only as wide as it needs to be.
void pack_pairs(const PackSource& source, std::int8_t* panels);

/// The same with four neighbouring weights, and with zeros to fill the last panel.
void pack_quads(const PackSource& source, std::int8_t* panels);

}  // namespace qfuse::detail
