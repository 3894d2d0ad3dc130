#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/cache/packed_weights.h"
#include "lib/support/integers.h"

namespace qfuse::detail {

/// The weights of our depthwise and narrow kernels: int8, in panels of 16 columns as pack_pairs()
/// writes them. A group's last panel is only as wide as it needs to be. Kernels read it at full
/// width all the same, and discard the surplus columns.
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
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::size_t bytes() const override;
  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override;
  void unpack(const std::byte* packed, std::int8_t* plain) const override;

 private:
  /// Calls `visit(plain offset, packed offset, width)` for each run of each panel.
  template <typename Visit>
  void for_each_run(const Executor& executor, const Visit& visit) const;

  Sizes sizes_;
};

}  // namespace qfuse::detail
