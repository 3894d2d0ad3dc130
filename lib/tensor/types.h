#pragma once

#include <cstdint>
#include <limits>

#include "qfuse/tensor.h"

namespace qfuse::detail {

/// What the elements of a type stand for.
enum class TypeCategory : std::uint8_t {
  kByteCode,  ///< 8-bit codes.
  kWideCode,  ///< Codes wide enough for a sum of products.
  kReal,      ///< Real values, which have no quantization.
  kUnknown,   ///< No value of DataType.
};

// Without a default, so that the compiler demands a category for each new type.
constexpr TypeCategory category_of(DataType type) {
  switch (type) {
    case DataType::kUInt8:
    case DataType::kInt8:
      return TypeCategory::kByteCode;
    case DataType::kInt32:
      return TypeCategory::kWideCode;
    case DataType::kFloat32:
    case DataType::kBFloat16:
    case DataType::kFloat16:
      return TypeCategory::kReal;
  }
  return TypeCategory::kUnknown;
}

constexpr bool is_byte_code(DataType type) { return category_of(type) == TypeCategory::kByteCode; }
constexpr bool is_wide_code(DataType type) { return category_of(type) == TypeCategory::kWideCode; }
constexpr bool is_code(DataType type) { return is_byte_code(type) || is_wide_code(type); }
constexpr bool is_real(DataType type) { return category_of(type) == TypeCategory::kReal; }
constexpr bool is_half(DataType type) { return is_real(type) && size_of(type) == 2; }

/// Calls `work.template operator()<T>()` with the element of a real type.
template <typename Work>
[[gnu::always_inline]] inline void with_real_type(DataType type, const Work& work) {
  if (type == DataType::kBFloat16) return work.template operator()<BFloat16>();
  if (type == DataType::kFloat16) return work.template operator()<Float16>();
  work.template operator()<float>();
}

/// The smallest and the largest code of an integer type.
constexpr std::int32_t lowest_code(DataType type) {
  if (type == DataType::kUInt8) return 0;
  return type == DataType::kInt8 ? -128 : std::numeric_limits<std::int32_t>::min();
}

constexpr std::int32_t highest_code(DataType type) {
  if (type == DataType::kUInt8) return 255;
  return type == DataType::kInt8 ? 127 : std::numeric_limits<std::int32_t>::max();
}

}  // namespace qfuse::detail
