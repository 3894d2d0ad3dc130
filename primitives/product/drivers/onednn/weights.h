#pragma once

#include <cstddef>
#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>

#include "lib/cache/packed_weights.h"
#include "lib/onednn/bridge.h"
#include "primitives/product/drivers/onednn/traps.h"
#include "primitives/product/weights/byte_matrix.h"

namespace qfuse::detail {

/// The Kernel::layout_id of a solution.
std::uint32_t layout_id(const Solution& solution);

/// All that oneDNN tells of a blocked layout.
std::string describe_memory(const dnnl::memory::desc& layout);

/// Weights rearranged by a ChannelPlan, then reordered by oneDNN into the layout it asked for.
class DnnlWeightLayout final : public WeightLayout {
 public:
  explicit DnnlWeightLayout(const Solution& solution);

  [[nodiscard]] bool same_as(const WeightLayout& other) const override;
  [[nodiscard]] std::string description() const override;
  [[nodiscard]] std::size_t bytes() const override { return packed_.get_size(); }
  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override;
  void unpack(const std::byte* packed, std::int8_t* plain) const override;

  [[nodiscard]] const dnnl::memory::desc& descriptor() const { return packed_; }

  /// The two steps of pack(), for weights that come with a call. The second may be needless.
  [[nodiscard]] bool needs_reorder() const { return rearranged_ != packed_; }
  [[nodiscard]] std::size_t rearranged_bytes() const { return rearranged_.get_size(); }
  /// Does the columns from `first` to `end` of each group, and leaves any padding as it is.
  void rearrange(const ByteMatrix& plain, std::uint8_t flip, std::int64_t first, std::int64_t end,
                 std::int8_t* rearranged) const;
  [[nodiscard]] DnnlPrimitive make_reorder(const Executor& executor) const;
  void reorder(const Executor& executor, const DnnlPrimitive& primitive,
               const std::int8_t* rearranged, std::byte* packed, std::byte* scratchpad) const;

 private:
  ChannelPlan plan_;
  /// The plain weights are `[taps, channels, plan_.groups, columns]`.
  std::int64_t taps_;
  std::int64_t channels_;
  std::int64_t columns_;
  bool by_columns_;
  dnnl::memory::desc rearranged_;
  dnnl::memory::desc packed_;
  /// oneDNN does not tell which sums follow the weights, but this decides it. Empty without any.
  std::string sums_for_;
};

}  // namespace qfuse::detail
