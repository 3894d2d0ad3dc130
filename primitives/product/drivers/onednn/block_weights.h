#pragma once

#include <cstdint>

#include "lib/cache/packed_weights.h"
#include "primitives/product/weights/block_panels.h"

namespace qfuse::detail {

/// Weights in blocks as oneDNN's matmul takes them: signed codes `[depth, columns]`, then float32
/// scales `[blocks, columns]`, then any zero points like the codes. Zeros pad both sizes.
class DnnlBlockLayout final : public WeightLayout {
 public:
  explicit DnnlBlockLayout(const BlockPanels& panels) : panels_(panels) {}

  [[nodiscard]] std::int64_t depth() const {
    return round_up(panels_.depth, std::max(panels_.format.size(), kLeastDepth));
  }
  [[nodiscard]] std::int64_t columns() const { return round_up(panels_.columns, kChunk); }
  [[nodiscard]] std::int64_t blocks() const { return depth() / panels_.format.size(); }
  [[nodiscard]] std::int64_t scales_offset() const { return depth() * row_bytes(); }
  [[nodiscard]] std::int64_t zero_points_offset() const {
    return scales_offset() + blocks() * columns() * 4;
  }

  [[nodiscard]] bool same_as(const WeightLayout& other) const override {
    return dynamic_cast<const DnnlBlockLayout*>(&other) != nullptr;
  }
  [[nodiscard]] std::string description() const override { return "onednn-blocks"; }
  [[nodiscard]] std::size_t bytes() const override;
  void pack(const Executor& executor, const std::int8_t* plain, std::byte* packed) const override;
  void unpack(const std::byte* packed, std::int8_t* plain) const override;

 private:
  static constexpr std::int64_t kLeastDepth = 32;

  [[nodiscard]] std::int64_t row_bytes() const { return columns() * panels_.format.bits / 8; }
  /// Calls `code(bit in the panels, bit here)` for each code and zero point,
  /// and `scale(byte in the panels, byte here)` for each scale.
  template <typename Code, typename Scale>
  void for_each_pair(const Code& code, const Scale& scale) const;

  BlockPanels panels_;
};

}  // namespace qfuse::detail
