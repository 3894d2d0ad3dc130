#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/cache/packed_weights.h"
#include "lib/support/integers.h"
#include "primitives/product/epilogue/epilogue.h"
#include "primitives/product/weights/panel_layout.h"

namespace qfuse::detail {

/// What was taken off one weight so that its chain cannot overflow.
struct Remainder {
  static constexpr std::int64_t kDeepest = 1 << 16;

  /// This is the lowest byte, so that a mask leaves it ready to be multiplied.
  std::uint8_t magnitude;
  /// Within its panel.
  std::uint8_t column;
  std::uint16_t row;
};

/// The weights of our 8-bit kernel: panels as pack_quads() writes them. Without VNNI, chains that
/// could overflow are trimmed, and lists of remainders follow the panels. Each panel has kLists:
/// the positive remainders of its left half and of its right half, and then the negative ones.
class QuadLayout final : public WeightLayout {
 public:
  static constexpr int kLists = 4;

  struct Sizes {
    Sizes(const Problem& problem, bool trims)
        : groups(problem.groups),
          columns(problem.group_out_channels()),
          depth(problem.depth()),
          padded_depth(panel_depth(problem)),
          group_panels(divide_up(columns, kChunk)),
          chain(trims ? problem.chain : 0) {}

    [[nodiscard]] std::int64_t panels() const { return groups * group_panels; }
    [[nodiscard]] std::int64_t panel_bytes() const { return padded_depth * kChunk; }
    /// Where the index is: for each list the number of its first remainder, and then their count.
    [[nodiscard]] std::int64_t index_offset() const { return panels() * panel_bytes(); }
    [[nodiscard]] std::int64_t remainders_offset() const {
      return index_offset() + (panels() * kLists + 1) * std::int64_t{sizeof(std::uint32_t)};
    }

    friend bool operator==(const Sizes&, const Sizes&) = default;

    std::int64_t groups;
    std::int64_t columns;  ///< Of one group.
    std::int64_t depth;
    std::int64_t padded_depth;
    std::int64_t group_panels;
    int chain;  ///< 0 where nothing is trimmed.
  };

  explicit QuadLayout(const Sizes& sizes) : sizes_(sizes) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override;
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::size_t bytes() const override { return sizes_.remainders_offset(); }
  [[nodiscard]] std::size_t bytes_for(const std::int8_t* plain) const override;
  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override;
  void unpack(const std::byte* packed, std::int8_t* plain) const override;

 private:
  Sizes sizes_;
};

}  // namespace qfuse::detail
