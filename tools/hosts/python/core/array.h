#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "qfuse/tensor.h"
#include "tools/hosts/python/core/arguments.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {

/// Whether an op takes rows with gaps between them, as matmul does, or even a stride for each of
/// up to three outer axes, as attention does.
enum class Rows : std::uint8_t { kDense, kAnyStride, kAnyOuterStrides };

/// A Python array that is borrowed for one call. Its view may be used without the GIL, but it must
/// be made and destroyed with it.
class Array {
 public:
  /// An array to read. It is copied only if the op cannot take its strides.
  Array(std::string_view name, nb::handle array, nb::handle quantization = nb::none(),
        Rows rows = Rows::kDense);
  /// The same for parameters, which may also be numbers, lists, or arrays of another type.
  Array(std::string_view name, nb::handle numbers, DataType type);

  struct Output {
    /// The caller's array, or None for a new one.
    nb::handle out;
    nb::handle dtype = nb::none();
    /// For a new array if `dtype` is None.
    DataType usual_type;
    nb::handle quantization = nb::none();
    Rows rows = Rows::kDense;
    std::string_view name = "out";
  };
  /// An array to write. The op itself checks the shape of the caller's.
  Array(const Output& output, const Shape& shape);

  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() = default;

  TensorView view;
  nb::object object;
  /// For Rows::kAnyOuterStrides, in elements, as if the rank were 4. A dense copy has none.
  std::optional<std::array<std::int64_t, 3>> outer_strides;

 private:
  struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { PyBuffer_Release(this); }
  };
  /// In bytes. NumPy has at most so many dimensions.
  using Strides = std::array<std::int64_t, 64>;

  Array() = default;

  void read(std::string_view name, nb::handle array, Rows rows);
  /// Sets the view's data, type and shape.
  Strides borrow(std::string_view name, nb::handle array, bool writes);
  /// Sets the row stride. False if the op cannot take these strides.
  bool take_strides(const Strides& strides, Rows rows);
  bool take_outer_strides(const Strides& strides);

  Buffer buffer_;
  nb::ndarray<nb::ro> tensor_;
  std::vector<std::byte> copy_;
  alignas(float) std::array<std::byte, 4> scalar_{};
};

/// For an argument that may be None.
class OptionalArray {
 public:
  OptionalArray(std::string_view name, nb::handle array, nb::handle quantization = nb::none(),
                Rows rows = Rows::kDense) {
    if (!array.is_none()) array_.emplace(name, array, quantization, rows);
  }

  [[nodiscard]] std::optional<ConstTensorView> view() const {
    if (!array_) return std::nullopt;
    return array_->view;
  }

 private:
  std::optional<Array> array_;
};

/// Returns the numbers of a vector. For a single number it sets `one`, and returns none.
template <typename T>
std::vector<T> to_one_or_many(std::string_view name, nb::handle numbers, T& one) {
  const Array array(name, numbers, kDataTypeOf<T>);
  const Shape& shape = array.view.shape;
  if (shape.rank() > 1 || shape.elements() == 0) {
    tf_ops::refuse(name, "has shape {}, expected a number or a vector of them", to_string(shape));
  }
  const auto* values = static_cast<const T*>(array.view.data);
  if (shape.rank() == 1) return std::vector(values, values + shape[0]);
  one = *values;
  return {};
}

/// Adds the class Quantization.
void bind_quantization(nb::module_& module);

}  // namespace qfuse::python
