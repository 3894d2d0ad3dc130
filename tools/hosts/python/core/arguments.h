#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/activation.h"
#include "qfuse/tensor.h"
#include "qfuse/window.h"

// Python's values as qfuse's. nanobind's own conversions cannot say which argument is at fault, so
// the functions of the module take plain objects, and convert them here by name.

namespace qfuse::python {

namespace nb = nanobind;

/// Raises qfuse.ArgumentTypeError.
[[noreturn]] void refuse_type(std::string_view name, nb::handle value, std::string_view expected);

/// The items of a sequence that is not a string.
nb::tuple to_tuple(std::string_view name, nb::handle value, std::string_view expected);
std::int64_t to_integer(std::string_view name, nb::handle value);
/// The same within `[least, the largest int]`.
int to_int(std::string_view name, nb::handle value, int least);
int to_axis(nb::handle value);
std::size_t to_count(std::string_view name, nb::handle value);
std::vector<std::int64_t> to_integers(std::string_view name, nb::handle value);
float to_real(std::string_view name, nb::handle value);
bool to_flag(std::string_view name, nb::handle value);
std::string to_text(std::string_view name, nb::handle value);
/// Where the text is among `names`.
std::size_t to_index(std::string_view name, nb::handle value,
                     std::initializer_list<std::string_view> names);

/// Whatever numpy.dtype() takes, or TensorFlow's name or object for the type.
DataType to_type(std::string_view name, nb::handle value);
/// NumPy's dtype object.
nb::handle from_type(DataType type);

Shape to_shape(std::string_view name, nb::handle value);
nb::object from_shape(const Shape& shape);

Activation to_activation(nb::handle value);
Granularity to_granularity(std::string_view name, nb::handle value);
Size2D to_size(std::string_view name, nb::handle value);
Padding to_padding(nb::handle value);

/// A function of the package's Python code, for conversions that are rare or are NumPy's to do.
nb::object helper(const char* name);

/// Makes a qfuse::Error raise the package's exception for its code.
void translate_errors();

}  // namespace qfuse::python
