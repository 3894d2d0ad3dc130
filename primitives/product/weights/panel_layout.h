#pragma once

#include <cstddef>
#include <cstdint>

#include "lib/runtime/packed_weights.h"
#include "primitives/product/weights/byte_matrix.h"

namespace qfuse::detail {

/// Writes `padded_depth / 2` rows of `columns` pairs: source rows 2i and 2i + 1, interleaved, with
/// zeros past `depth`. `columns` is at most kChunk.
void pack_panel(const ByteMatrix& source, std::uint8_t flip, std::int64_t depth,
                std::int64_t padded_depth, std::int64_t columns, std::int8_t* panel);

/// The weights of our own kernels: int8, in panels of 16 columns as pack_panel() writes them.
/// A group's last panel is only as wide as it needs to be. Kernels read it at full width all the
/// same, and discard the surplus columns.
class PanelLayout final : public WeightLayout {
 public:
  struct Sizes {
    std::int64_t groups = 1;
    std::int64_t columns = 0;  ///< Of one group.
    /// The depth is made of runs, and no pair reaches from one into the next.
    std::int64_t runs = 1;
    std::int64_t run_length = 0;
    std::int64_t padded_run_length = 0;

    friend bool operator==(const Sizes&, const Sizes&) = default;
  };

  /// What a kernel may read past the last panel.
  static constexpr std::int64_t kSlack = 32;

  explicit PanelLayout(const Sizes& sizes) : sizes_(sizes) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override;
  [[nodiscard]] std::size_t bytes() const override;
  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override;
  void unpack(const std::byte* packed, std::int8_t* plain) const override;

 private:
  /// Calls `visit(plain offset, packed offset, width)` for each run of each panel.
  template <typename Visit>
  void for_each_run(const Visit& visit) const;

  Sizes sizes_;
};

}  // namespace qfuse::detail
