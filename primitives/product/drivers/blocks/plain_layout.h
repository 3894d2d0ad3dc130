#pragma once

#include <cstring>

#include "lib/cache/packed_weights.h"
#include "primitives/product/weights/block_panels.h"

namespace qfuse::detail {

/// BlockPanels, which an op has from the start.
class PlainBlockLayout final : public WeightLayout {
 public:
  explicit PlainBlockLayout(const BlockPanels& panels) : bytes_(panels.bytes()) {}

  [[nodiscard]] bool same_as(const WeightLayout& other) const override { return other.is_plain(); }
  [[nodiscard]] std::string description() const override { return "blocks"; }
  [[nodiscard]] std::size_t bytes() const override { return bytes_; }
  [[nodiscard]] bool is_plain() const override { return true; }
  void pack(const Executor& /*executor*/, const std::int8_t* plain,
            std::byte* packed) const override {
    std::memcpy(packed, plain, bytes_);
  }
  void unpack(const std::byte* packed, std::int8_t* plain) const override {
    std::memcpy(plain, packed, bytes_);
  }

 private:
  std::size_t bytes_;
};

}  // namespace qfuse::detail
