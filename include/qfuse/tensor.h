#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "qfuse/export.h"

namespace qfuse {

/// TensorFlow's quint8, qint8 and qint32 are the three integer types.
enum class DataType : std::uint8_t { kUInt8, kInt8, kInt32, kFloat32, kBFloat16, kFloat16 };

/// The bits of a 16-bit float.
struct BFloat16 {
  std::uint16_t bits;
};
struct Float16 {
  std::uint16_t bits;
};

[[nodiscard]] constexpr std::size_t size_of(DataType type) noexcept {
  switch (type) {
    case DataType::kUInt8:
    case DataType::kInt8:
      return 1;
    case DataType::kBFloat16:
    case DataType::kFloat16:
      return 2;
    case DataType::kInt32:
    case DataType::kFloat32:
      break;
  }
  return 4;
}

template <typename T>
concept Element = std::same_as<T, std::uint8_t> || std::same_as<T, std::int8_t> ||
                  std::same_as<T, std::int32_t> || std::same_as<T, float> ||
                  std::same_as<T, BFloat16> || std::same_as<T, Float16>;

template <Element T>
inline constexpr DataType kDataTypeOf = std::same_as<T, std::uint8_t>   ? DataType::kUInt8
                                        : std::same_as<T, std::int8_t>  ? DataType::kInt8
                                        : std::same_as<T, std::int32_t> ? DataType::kInt32
                                        : std::same_as<T, BFloat16>     ? DataType::kBFloat16
                                        : std::same_as<T, Float16>      ? DataType::kFloat16
                                                                        : DataType::kFloat32;

/// Dimensions, outermost first. A scalar has none. Up to rank 8 a shape allocates nothing.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  explicit Shape(std::span<const std::int64_t> dims) {
    if (dims.size() > few_.size()) {
      many_.assign(dims.begin(), dims.end());
    } else {
      few_count_ = dims.size();
      std::copy(dims.begin(), dims.end(), few_.begin());
    }
  }

  [[nodiscard]] int rank() const noexcept { return static_cast<int>(end() - begin()); }
  [[nodiscard]] const std::int64_t* begin() const noexcept {
    return many_.empty() ? few_.data() : many_.data();
  }
  [[nodiscard]] const std::int64_t* end() const noexcept {
    return begin() + (many_.empty() ? few_count_ : many_.size());
  }
  std::int64_t operator[](int axis) const noexcept { return begin()[axis]; }
  std::int64_t& operator[](int axis) noexcept {
    return (many_.empty() ? few_.data() : many_.data())[axis];
  }
  /// The product of the dimensions. Meaningful for shapes within qfuse/limits.h.
  [[nodiscard]] std::int64_t elements() const noexcept {
    std::uint64_t product = 1;
    for (const std::int64_t dim : *this) product *= static_cast<std::uint64_t>(dim);
    return static_cast<std::int64_t>(product);
  }
  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, 8> few_{};
  std::size_t few_count_ = 0;
  std::vector<std::int64_t> many_;
};

/// Code q stands for `scale * (q - zero_point)`. Float tensors ignore this.
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;
  /// One value per index along `axis`, borrowed. Each replaces its scalar when it is not empty.
  /// A matmul also takes that many for each matrix of a batch.
  std::span<const float> scales{};
  std::span<const std::int32_t> zero_points{};
  /// Negative values count from the end. The default is the output channels of weights, and the
  /// last axis of any other tensor.
  std::optional<int> axis{};
};

/// Which elements share a scale. A row is the last axis, and a block is kInputBlockSize
/// neighbours in a row, or what is left at its end. Only a MatMul takes kUnquantized, and then
/// multiplies float input in float32.
enum class Granularity : std::uint8_t { kPerTensor, kPerRow, kPerBlock, kUnquantized };

inline constexpr std::int64_t kInputBlockSize = 32;

/// What a plan is made for: a tensor without its data and its quantization.
struct TensorSpec {
  DataType type = DataType::kFloat32;
  Shape shape{};
  std::int64_t row_stride = 0;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

/// A borrowed row-major tensor, aligned to its element size. Images are NHWC.
template <typename Void>
struct BasicTensorView {
  Void* data = nullptr;
  DataType type = DataType::kFloat32;
  Shape shape{};
  Quantization quantization{};
  /// Elements from the start of one row (the last axis) to the next; 0 means dense. An op refuses
  /// rows with gaps unless it says that it takes them.
  std::int64_t row_stride = 0;

  [[nodiscard]] TensorSpec spec() const { return {type, shape, row_stride}; }

  template <std::same_as<const void> Const>
  operator BasicTensorView<Const>() const {
    return {data, type, shape, quantization, row_stride};
  }
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

/// A view of `data`, typed by the pointer.
template <typename T>
  requires Element<std::remove_const_t<T>>
[[nodiscard]] auto view(T* data, Shape shape, const Quantization& quantization = {}) {
  using View = std::conditional_t<std::is_const_v<T>, ConstTensorView, TensorView>;
  return View{data, kDataTypeOf<std::remove_const_t<T>>, std::move(shape), quantization};
}

/// An interval of real values.
struct Range {
  float min = 0;
  float max = 0;

  friend bool operator==(const Range&, const Range&) = default;
};

/// "uint8", "int8", "int32", "float32", "bfloat16" or "float16".
[[nodiscard]] QFUSE_API const char* to_string(DataType type) noexcept;
/// As "[1, 56, 56, 144]".
[[nodiscard]] QFUSE_API std::string to_string(const Shape& shape);

}  // namespace qfuse
