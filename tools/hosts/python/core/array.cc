#include "tools/hosts/python/core/array.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "qfuse/limits.h"
#include "tools/hosts/python/core/module.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {
namespace {

using tf_ops::refuse;

/// A copy of what Python gave, so that nothing can change it during a call.
struct OwnedQuantization {
  OwnedQuantization(nb::handle scale, nb::handle zero_point, nb::handle axis)
      : scales(to_one_or_many("scale", scale, quantization.scale)),
        zero_points(to_one_or_many("zero_point", zero_point, quantization.zero_point)) {
    if (!axis.is_none()) quantization.axis = to_axis(axis);
    quantization.scales = scales;
    quantization.zero_points = zero_points;
  }
  OwnedQuantization(const OwnedQuantization&) = delete;
  OwnedQuantization& operator=(const OwnedQuantization&) = delete;
  ~OwnedQuantization() = default;

  Quantization quantization;
  std::vector<float> scales;
  std::vector<std::int32_t> zero_points;
};

template <typename T>
nb::object from_numbers(T one, const std::vector<T>& many) {
  if (many.empty()) return nb::cast(one);
  nb::list items;
  for (const T value : many) items.append(value);
  return nb::tuple(items);
}

Quantization to_quantization(std::string_view tensor, nb::handle value) {
  if (value.is_none()) return {};
  OwnedQuantization* owned = nullptr;
  if (!nb::try_cast(value, owned)) {
    refuse_type(fmt::format("the quantization of {}", tensor), value, "a qfuse.Quantization");
  }
  return owned->quantization;
}

std::optional<DataType> type_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  if (format == "B") return DataType::kUInt8;
  if (format == "b") return DataType::kInt8;
  if (format == "f") return DataType::kFloat32;
  if (format == "e") return DataType::kFloat16;
  if ((format == "i" || format == "l") && buffer.itemsize == 4) return DataType::kInt32;
  return std::nullopt;
}

std::optional<DataType> type_of(nb::dlpack::dtype type) {
  if (type == nb::dtype<std::uint8_t>()) return DataType::kUInt8;
  if (type == nb::dtype<std::int8_t>()) return DataType::kInt8;
  if (type == nb::dtype<float>()) return DataType::kFloat32;
  if (type == nb::dtype<std::int32_t>()) return DataType::kInt32;
  if (type.bits != 16 || type.lanes != 1) return std::nullopt;
  const auto code = static_cast<nb::dlpack::dtype_code>(type.code);
  if (code == nb::dlpack::dtype_code::Float) return DataType::kFloat16;
  if (code == nb::dlpack::dtype_code::Bfloat) return DataType::kBFloat16;
  return std::nullopt;
}

bool is_flagged_as_copy(nb::handle capsule) {
  /// The start of DLPack's DLManagedTensorVersioned.
  struct Header {
    std::uint32_t major, minor;
    void *context, *deleter;
    std::uint64_t flags;
  };
  constexpr std::uint64_t kIsCopied = 2;
  constexpr const char* kName = "dltensor_versioned";
  return PyCapsule_IsValid(capsule.ptr(), kName) != 0 &&
         (static_cast<Header*>(PyCapsule_GetPointer(capsule.ptr(), kName))->flags & kIsCopied) != 0;
}

[[noreturn]] void refuse_copy(std::string_view name) {
  refuse(name, "hands out a copy of its elements, expected an array that lends its own memory");
}

template <std::size_t kSize>
std::byte* gather(const std::byte* from, std::span<const std::int64_t> shape,
                  const std::int64_t* strides, std::byte* to) {
  if (shape.size() <= 1) {
    const std::int64_t count = shape.empty() ? 1 : shape[0];
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i * kSize, from + i * strides[0], kSize);
    }
    return to + count * kSize;
  }
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    to = gather<kSize>(from + i * strides[0], shape.subspan(1), strides + 1, to);
  }
  return to;
}

}  // namespace

Array::Array(std::string_view name, nb::handle array, nb::handle quantization, Rows rows) {
  read(name, array, rows);
  view.quantization = to_quantization(name, quantization);
}

Array::Array(std::string_view name, nb::handle numbers, DataType type) {
  const auto hold = [&](auto value) {
    std::memcpy(scalar_.data(), &value, sizeof(value));
    view = {scalar_.data(), type};
  };
  if (type == DataType::kFloat32 && (PyFloat_Check(numbers.ptr()) || PyLong_Check(numbers.ptr()))) {
    hold(to_real(name, numbers));
  } else if (type == DataType::kInt32 && PyLong_Check(numbers.ptr())) {
    hold(to_int(name, numbers, std::numeric_limits<int>::min()));
  } else {
    const bool is_ready =
        PyObject_GetBuffer(numbers.ptr(), &buffer_, PyBUF_ND | PyBUF_FORMAT) == 0 &&
        type_of(buffer_) == type;
    PyErr_Clear();
    PyBuffer_Release(&buffer_);
    object = is_ready ? nb::borrow(numbers)
                      : helper("as_numbers")(nb::str(name.data(), name.size()), numbers,
                                             from_type(type));
    read(name, object, Rows::kDense);
  }
}

Array::Array(const Output& output, const Shape& shape) {
  static const nb::handle empty = nb::object(nb::module_::import_("numpy").attr("empty")).release();
  const bool has_type = !output.dtype.is_none();
  const DataType type = has_type ? to_type("dtype", output.dtype) : output.usual_type;
  object =
      output.out.is_none() ? empty(from_shape(shape), from_type(type)) : nb::borrow(output.out);
  if (!take_strides(borrow(output.name, object, true), output.rows)) {
    refuse(output.name, "is not contiguous or not aligned, expected an array in C order");
  }
  // Neither protocol has to own up to a copy, but two that exist at once differ in their address.
  static const nb::handle ndarray =
      nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  if (!object.type().is(ndarray) && !PyCapsule_CheckExact(object.ptr()) &&
      view.shape.elements() > 0) {
    Array again;
    again.borrow(output.name, object, true);
    if (again.view.data != view.data) refuse_copy(output.name);
  }
  if (has_type && view.type != type) {
    refuse("out", "is {}, but dtype is {}", to_string(view.type), to_string(type));
  }
  view.quantization = to_quantization("output", output.quantization);
}

void Array::read(std::string_view name, nb::handle array, Rows rows) {
  const Strides strides = borrow(name, array, false);
  if (take_strides(strides, rows)) return;
  // A broadcast array can be far larger than its memory.
  const std::size_t size = size_of(view.type);
  if (view.shape.elements() > limits::kMaxBufferBytes / static_cast<std::int64_t>(size)) {
    refuse(name,
           "has shape {} and is not contiguous, and its copy would pass the limit of {} bytes",
           to_string(view.shape), limits::kMaxBufferBytes);
  }
  copy_.resize(view.shape.elements() * size);
  const WithoutGil released;
  (size == 1   ? gather<1>
   : size == 2 ? gather<2>
               : gather<4>)(static_cast<const std::byte*>(view.data),
                            {view.shape.begin(), view.shape.end()}, strides.data(), copy_.data());
  view.data = copy_.data();
}

Array::Strides Array::borrow(std::string_view name, nb::handle array, bool writes) {
  constexpr std::string_view kExpected =
      "a CPU array of uint8, int8, int32, float32, float16 or bfloat16";
  Strides strides;
  strides[0] = 0;
  // NumPy answers the buffer protocol several times as fast as DLPack.
  if (PyObject_CheckBuffer(array.ptr()) != 0 &&
      PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) {
    const std::optional<DataType> type = type_of(buffer_);
    if (!type || buffer_.ndim > std::ssize(strides)) refuse_type(name, array, kExpected);
    if (writes && buffer_.readonly != 0) refuse(name, "is read-only");
    view = {buffer_.buf, *type, Shape(std::span(buffer_.shape, buffer_.ndim))};
    std::int64_t dense = buffer_.itemsize;
    for (int axis = buffer_.ndim - 1; axis >= 0; dense *= buffer_.shape[axis--]) {
      strides[axis] = buffer_.strides != nullptr ? buffer_.strides[axis] : dense;
    }
    return strides;
  }
  PyErr_Clear();
  // NumPy lends ml_dtypes' bfloat16 through neither protocol.
  if (PyObject_CheckBuffer(array.ptr()) != 0) {
    if (const nb::object bits = helper("bfloat16_as_float16")(array); !bits.is_none()) {
      strides = borrow(name, bits, writes);
      view.type = DataType::kBFloat16;
      return strides;
    }
  }
  const bool is_ready = !writes || PyCapsule_CheckExact(array.ptr());
  const nb::object lent = is_ready ? nb::borrow(array) : helper("export_without_copy")(array);
  if (writes && is_flagged_as_copy(lent)) refuse_copy(name);
  if (nb::ndarray<> writable; writes && nb::try_cast(lent, writable, false)) {
    tensor_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(lent, tensor_, false) || !tensor_.is_valid()) {
    refuse_type(name, array, kExpected);
  } else if (writes) {
    refuse(name, "is read-only");
  }
  const std::optional<DataType> type = tensor_.is_valid() ? type_of(tensor_.dtype()) : std::nullopt;
  if (!type || tensor_.device_type() != nb::device::cpu::value || tensor_.ndim() > strides.size()) {
    refuse_type(name, array, kExpected);
  }
  view = {const_cast<void*>(tensor_.data()), *type,
          Shape(std::span(tensor_.shape_ptr(), tensor_.ndim()))};
  for (std::size_t axis = 0; axis < tensor_.ndim(); ++axis) {
    strides[axis] = tensor_.stride(axis) * static_cast<std::int64_t>(size_of(*type));
  }
  return strides;
}

bool Array::take_strides(const Strides& strides, Rows rows) {
  const Shape& shape = view.shape;
  if (shape.elements() == 0) return true;
  const auto size = static_cast<std::int64_t>(size_of(view.type));
  if (reinterpret_cast<std::uintptr_t>(view.data) % size != 0) return false;
  if (rows == Rows::kAnyOuterStrides && shape.rank() <= 4) return take_outer_strides(strides);
  std::int64_t row_stride = 0;
  std::int64_t expected = size;
  // Only the innermost axis of rows that has more than one may have gaps.
  bool may_have_gaps = rows == Rows::kAnyStride;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (axis < shape.rank() - 1 && std::exchange(may_have_gaps, false) &&
        strides[axis] > expected && strides[axis] % size == 0) {
      expected = strides[axis];
      row_stride = expected / size;
    }
    if (strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  view.row_stride = row_stride;
  return true;
}

bool Array::take_outer_strides(const Strides& strides) {
  const int rank = view.shape.rank();
  const auto size = static_cast<std::int64_t>(size_of(view.type));
  std::array<std::int64_t, 3> outer{};
  for (int axis = 0; axis < rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = strides[axis];
    if (axis == rank - 1 ? stride != size : stride < 0 || stride % size != 0) return false;
    if (axis < rank - 1) outer[4 - rank + axis] = stride / size;
  }
  outer_strides = outer;
  return true;
}

void bind_quantization(nb::module_& module) {
  nb::class_<OwnedQuantization>(module, "Quantization")
      .def(nb::init<nb::handle, nb::handle, nb::handle>(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), kInCall)
      .def(
          "_fields",
          [](const OwnedQuantization& self) {
            const Quantization& q = self.quantization;
            return nb::make_tuple(from_numbers(q.scale, self.scales),
                                  from_numbers(q.zero_point, self.zero_points),
                                  q.axis ? nb::cast(*q.axis) : nb::none());
          },
          kInCall);
}

}  // namespace qfuse::python
