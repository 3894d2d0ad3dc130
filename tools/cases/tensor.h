#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/tensor.h"
#include "tools/cases/json.h"

namespace qfuse::cases {

/// TensorFlow's types. Unlike the library, it tells qint32 from int32.
enum class Dtype : std::uint8_t { kQUInt8, kQInt8, kQInt32, kFloat32, kInt32 };

const char* to_string(Dtype dtype);
DataType data_type(Dtype dtype);
Dtype dtype_of(DataType type);

/// The number of elements, or nothing if that is above `limit`. No dimension may be negative.
std::optional<std::int64_t> elements_up_to(std::int64_t limit, const Shape& shape);

/// A tensor that owns its elements.
class Tensor {
 public:
  /// All zeros.
  Tensor(Dtype dtype, Shape shape);

  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::int64_t size() const { return shape_.elements(); }
  [[nodiscard]] TensorView view();

  [[nodiscard]] double at(std::int64_t index) const;
  /// `value` must be one that the type holds.
  void set(std::int64_t index, double value);
  /// One element as JSON.
  [[nodiscard]] std::string text_at(std::int64_t index) const;

 private:
  Dtype dtype_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

// Each of these throws an Error that blames `name` if the JSON is not what it reads.

Dtype read_dtype(std::string_view name, const Json& json);
float read_float(std::string_view name, double value);
std::int64_t read_integer(std::string_view name, double value);
std::vector<std::int64_t> read_integers(std::string_view name, std::span<const double> values);
Tensor read_tensor(std::string_view name, const Json& json);

}  // namespace qfuse::cases
