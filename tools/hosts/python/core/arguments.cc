#include "tools/hosts/python/core/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <exception>
#include <limits>

#include "qfuse/error.h"
#include "tools/hosts/python/core/interpreter.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::python {
namespace {

using tf_ops::refuse;

nb::str from_text(std::string_view text) {
  // A message may quote a path, which need not be UTF-8.
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size.
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

bool is_sequence(nb::handle value) {
  return PySequence_Check(value.ptr()) != 0 && !nb::isinstance<nb::str>(value);
}

/// Also NumPy's integers, but not its arrays of them.
bool is_integer(nb::handle value) { return PyIndex_Check(value.ptr()) != 0 && !is_sequence(value); }

}  // namespace

nb::object helper(const char* name) { return nb::module_::import_("qfuse._arguments").attr(name); }

void refuse_type(std::string_view name, nb::handle value, std::string_view expected) {
  PyErr_Clear();
  const nb::object error = helper("wrong_type")(from_text(name), value, from_text(expected));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::tuple to_tuple(std::string_view name, nb::handle value, std::string_view expected) {
  PyObject* items = is_sequence(value) ? PySequence_Tuple(value.ptr()) : nullptr;
  if (items == nullptr) refuse_type(name, value, expected);
  return nb::steal<nb::tuple>(items);
}

std::int64_t to_integer(std::string_view name, nb::handle value) {
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) refuse_type(name, value, "an integer");
  int overflow = 0;
  const std::int64_t integer = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) refuse(name, "has more than 64 bits");
  return integer;
}

int to_int(std::string_view name, nb::handle value, int least) {
  constexpr int kMost = std::numeric_limits<int>::max();
  const std::int64_t integer = to_integer(name, value);
  if (integer < least || integer > kMost) {
    refuse(name, "is {}, expected {} to {}", integer, least, kMost);
  }
  return static_cast<int>(integer);
}

int to_axis(nb::handle value) { return to_int("axis", value, std::numeric_limits<int>::min()); }

std::size_t to_count(std::string_view name, nb::handle value) {
  const std::int64_t count = to_integer(name, value);
  if (count < 0) refuse(name, "is {}, expected 0 or more", count);
  return count;
}

std::vector<std::int64_t> to_integers(std::string_view name, nb::handle value) {
  const nb::tuple items = to_tuple(name, value, "a sequence of integers");
  std::vector<std::int64_t> integers;
  integers.reserve(items.size());
  for (const nb::handle item : items) integers.push_back(to_integer(name, item));
  return integers;
}

float to_real(std::string_view name, nb::handle value) {
  const double real = PyFloat_AsDouble(value.ptr());
  if (real == -1 && PyErr_Occurred() != nullptr) refuse_type(name, value, "a number");
  return static_cast<float>(real);
}

bool to_flag(std::string_view name, nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  const int truth = PyNumber_Check(value.ptr()) != 0 ? PyObject_IsTrue(value.ptr()) : -1;
  if (truth < 0) refuse_type(name, value, "True or False");
  return truth != 0;
}

std::string to_text(std::string_view name, nb::handle value) {
  if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) refuse_type(name, value, "a string");
  return {text, static_cast<std::size_t>(size)};
}

std::size_t to_index(std::string_view name, nb::handle value,
                     std::initializer_list<std::string_view> names) {
  const std::string text = to_text(name, value);
  const auto* found = std::ranges::find(names, text);
  if (found == names.end()) {
    refuse(name, "is \"{}\", expected {}", text,
           fmt::format("{}", fmt::join(names.begin(), names.end(), " or ")));
  }
  return found - names.begin();
}

DataType to_type(std::string_view name, nb::handle value) {
  // Maps each usual spelling to the number of its DataType.
  static const nb::handle spellings = helper("TYPE_NUMBERS").release();
  PyObject* number = PyDict_GetItem(spellings.ptr(), value.ptr());
  return static_cast<DataType>(number != nullptr
                                   ? nb::cast<int>(nb::handle(number))
                                   : nb::cast<int>(helper("type_number")(from_text(name), value)));
}

nb::handle from_type(DataType type) {
  // The module that defines it keeps it alive.
  if (type == DataType::kBFloat16) return helper("bfloat16_type")();
  static const nb::handle types = helper("TYPES").release();
  return PyTuple_GET_ITEM(types.ptr(), static_cast<int>(type));
}

Shape to_shape(std::string_view name, nb::handle value) { return Shape(to_integers(name, value)); }

nb::object from_shape(const Shape& shape) {
  nb::object dimensions = nb::steal(PyTuple_New(shape.rank()));
  if (!dimensions.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    PyTuple_SET_ITEM(dimensions.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  }
  return dimensions;
}

Activation to_activation(nb::handle value) {
  constexpr std::string_view kName = "activation";
  if (value.is_none()) return Activation::none();
  if (nb::isinstance<nb::str>(value)) {
    constexpr std::array kNamed{Activation::relu(),    Activation::relu6(),
                                Activation::gelu(),    Activation::hard_swish(),
                                Activation::silu(),    Activation::gelu_tanh(),
                                Activation::sigmoid(), Activation::tanh()};
    return kNamed[to_index(
        kName, value,
        {"relu", "relu6", "gelu", "hard_swish", "silu", "gelu_tanh", "sigmoid", "tanh"})];
  }
  constexpr std::string_view kExpected = "a name, or the pair of bounds (low, high)";
  const nb::tuple bounds = to_tuple(kName, value, kExpected);
  if (bounds.size() != 2) refuse_type(kName, value, kExpected);
  return Activation::clip(to_real(kName, bounds[0]), to_real(kName, bounds[1]));
}

Granularity to_granularity(std::string_view name, nb::handle value) {
  return static_cast<Granularity>(to_index(name, value, {"tensor", "row", "block", "unquantized"}));
}

Size2D to_size(std::string_view name, nb::handle value) {
  if (is_integer(value)) return {to_integer(name, value), to_integer(name, value)};
  const std::vector<std::int64_t> sizes = to_integers(name, value);
  if (sizes.size() != 2) refuse(name, "has {} values, expected height and width", sizes.size());
  return {sizes[0], sizes[1]};
}

Padding to_padding(nb::handle value) {
  constexpr std::string_view kName = "padding";
  if (nb::isinstance<nb::str>(value)) {
    return {.keep_size = to_index(kName, value, {"valid", "same"}) == 1};
  }
  if (is_integer(value)) {
    const std::int64_t size = to_integer(kName, value);
    return {size, size, size, size};
  }
  const std::vector<std::int64_t> sizes = to_integers(kName, value);
  if (sizes.size() != 4) {
    refuse(kName, "has {} values, expected top, bottom, left and right", sizes.size());
  }
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    const InCall call;
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object type = helper("ERRORS")[static_cast<int>(error.code())];
      PyErr_SetObject(type.ptr(), type(from_text(error.what()), from_text(error.argument())).ptr());
    }
  });
}

}  // namespace qfuse::python
