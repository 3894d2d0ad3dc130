#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "lib/support/buffer.h"
#include "primitives/product/weights/block_panels.h"
#include "primitives/product/weights/gguf_types.h"
#include "qfuse/block_weights.h"

namespace qfuse::detail {

/// A host's BlockWeights, checked and still borrowed.
class BlockSource {
 public:
  /// Errors blame `name`, or its fields as "name.field".
  BlockSource(std::string_view name, const BlockWeights& weights);

  /// The layout that holds these alone.
  [[nodiscard]] const BlockPanels& panels() const { return panels_; }

  /// A hash of all that copy_to() reads.
  [[nodiscard]] std::uint64_t hash(std::uint64_t seed) const;

  /// Writes column i to the column `first + i * step` of `layout`, which has the same format.
  void copy_to(const BlockPanels& layout, std::int64_t first, std::int64_t step,
               std::byte* data) const;

 private:
  void copy_block(std::int64_t column, std::int64_t block, const BlockPanels::Place& place,
                  std::byte* data) const;

  const BlockWeights& weights_;
  /// Null for kMatMulNBits.
  const GgufType* gguf_;
  BlockPanels panels_;
};

/// Memory for a layout, with its slack cleared.
Buffer make_room(const BlockPanels& layout);

/// Puts int8 weights `[depth, columns]` in blocks without scales. `zero_points` may be empty.
Buffer to_blocks(const BlockPanels& layout, const std::int8_t* plain,
                 std::span<const std::int32_t> zero_points);

}  // namespace qfuse::detail
