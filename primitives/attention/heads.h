#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lib/tensor/checks.h"
#include "qfuse/attention.h"

namespace qfuse::detail {

/// One vector of one head.
struct Token {
  std::int64_t item;
  std::int64_t head;
  std::int64_t index;
};

/// A view that has passed its checks. Strides are in bytes, and 0 along an axis of size 1.
struct Heads {
  std::byte* data = nullptr;
  DataType type = DataType::kFloat32;
  std::array<std::int64_t, 4> shape{};
  std::array<std::int64_t, 3> strides{};
  std::int64_t block_stride = kInputBlockSize;
  std::byte* scales = nullptr;
  DataType scale_type = DataType::kFloat32;
  std::array<std::int64_t, 4> scale_strides{};
  std::int64_t scales_per_token = 0;
  std::int32_t zero_point = 0;

  [[nodiscard]] std::int64_t items() const { return shape[0]; }
  [[nodiscard]] std::int64_t heads() const { return shape[1]; }
  [[nodiscard]] std::int64_t tokens() const { return shape[2]; }
  [[nodiscard]] std::int64_t depth() const { return shape[3]; }
  [[nodiscard]] bool is_empty() const { return items() * heads() * tokens() * depth() == 0; }

  /// From a token's first byte to its last.
  [[nodiscard]] std::int64_t token_bytes() const {
    return depth() * static_cast<std::int64_t>(size_of(type)) +
           (depth() - 1) / kInputBlockSize * (block_stride - kInputBlockSize);
  }

  [[nodiscard]] std::byte* at(const Token& t) const {
    return data + t.item * strides[0] + t.head * strides[1] + t.index * strides[2];
  }
  [[nodiscard]] std::byte* scale_at(const Token& t, std::int64_t block) const {
    return scales + t.item * scale_strides[0] + t.head * scale_strides[1] +
           t.index * scale_strides[2] + block * scale_strides[3];
  }
};

/// Checks all that a view must satisfy alone. Scales are looked at if `has_scales` and it has 8
/// bits.
Heads check_heads(std::string_view name, const ConstHeadsView& view, DataTypes allowed,
                  bool has_scales = true);

/// Refuses a tensor whose elements, or scales, share memory with each other.
void check_writable(std::string_view name, const Heads& heads);
/// Refuses a tensor whose memory, from its first byte to its last, reaches into the other's.
void check_apart(std::string_view name, const Heads& written, std::string_view other_name,
                 const Heads& other);

/// Refuses a list that is misplaced, overwritten, or has a value outside `[low, high]`.
void check_positions(std::string_view name, std::span<const std::int64_t> values, std::int64_t low,
                     std::int64_t high, std::string_view rule, const Heads& written);

}  // namespace qfuse::detail
