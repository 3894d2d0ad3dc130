#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "qfuse/activation.h"
#include "qfuse/c_api.h"
#include "qfuse/context.h"
#include "qfuse/error.h"
#include "qfuse/quantize.h"
#include "qfuse/tensor.h"
#include "qfuse/window.h"

// What crosses between C and C++. Only what C++ cannot express is checked here: null pointers,
// struct sizes, ranks and enum values. The ops check the rest.

// NOLINTNEXTLINE(readability-identifier-naming)
struct qfuse_context {
  qfuse::Context value;
};

namespace qfuse::c_api {

/// An error found at the boundary, whose message does not yet name a function.
class Refusal : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void throw_refusal(ErrorCode code, std::string_view argument, std::string_view text);

template <typename... Values>
[[noreturn]] void refuse(std::string_view argument, fmt::format_string<const Values&...> format,
                         const Values&... values) {
  throw_refusal(ErrorCode::kInvalidArgument, argument, fmt::format(format, values...));
}

/// Describes the exception being handled, and allocates nothing.
qfuse_status report_current_exception(const char* function, qfuse_error* error) noexcept;

/// The body of every C function that can fail runs in here.
template <typename Body>
qfuse_status run(const char* function, qfuse_error* error, const Body& body) noexcept {
  try {
    body();
    return QFUSE_OK;
  } catch (...) {
    return report_current_exception(function, error);
  }
}

/// Copies as much of `text` as fits, and ends it with a NUL.
void copy_text(std::span<char> to, std::string_view text) noexcept;

/// Refuses a null or misaligned pointer. `what` is empty, or says which field of `name` it is.
void check_address(std::string_view name, const void* pointer, std::size_t alignment,
                   std::string_view what = {});

template <typename T>
T& required(std::string_view name, T* pointer) {
  if (pointer == nullptr || reinterpret_cast<std::uintptr_t>(pointer) % alignof(T) != 0) {
    check_address(name, static_cast<const void*>(pointer), alignof(T));
  }
  return *pointer;
}

/// Where a new handle goes. It holds NULL until the handle is made.
template <typename Handle>
Handle*& cleared(std::string_view name, Handle** result) {
  return required(name, result) = nullptr;
}

inline const Context& context_of(const qfuse_context* context) {
  return required("context", context).value;
}

/// The `struct_size` at the start of `from`, if it is one that a struct could have.
std::size_t checked_struct_size(std::string_view name, const void* from);
/// Refuses a newer struct that sets a field past the `known` bytes.
void check_unknown_fields(std::string_view name, const void* from, std::size_t known,
                          std::size_t size);

/// A caller's struct of any release, as this release's. The fields that it lacks are zero.
template <typename Struct>
Struct read_struct(std::string_view name, const Struct* from) {
  const std::size_t size = checked_struct_size(name, from);
  if (size > sizeof(Struct)) check_unknown_fields(name, from, sizeof(Struct), size);
  Struct result{};
  std::memcpy(&result, from, std::min(size, sizeof(Struct)));
  if constexpr (requires { result.reserved; }) {
    constexpr std::size_t kOffset = offsetof(Struct, reserved);
    check_unknown_fields(name, &result, kOffset, kOffset + sizeof(result.reserved));
  }
  return result;
}

template <typename Struct>
Struct read_options(std::string_view name, const Struct* from) {
  return from != nullptr ? read_struct(name, from) : Struct{};
}

/// Fills a caller's struct of any release. The fields that this release lacks become zero.
template <typename Struct>
void write_struct(std::string_view name, Struct value, Struct* to) {
  const std::size_t size = checked_struct_size(name, to);
  value.struct_size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof(Struct)));
}

/// For C constants that count from 0 in the order of `Enum`.
template <typename Enum>
Enum to_enum(std::string_view name, std::int32_t value, Enum last) {
  if (value < 0 || value > static_cast<std::int32_t>(last)) {
    refuse(name, "is {}, expected 0 to {}", value, static_cast<int>(last));
  }
  return static_cast<Enum>(value);
}

/// NULL is the empty text.
inline const char* to_text(const char* text) { return text != nullptr ? text : ""; }

DataType to_type(std::string_view name, qfuse_data_type type);
Shape to_shape(std::string_view name, const qfuse_tensor* tensor);
TensorSpec to_spec(std::string_view name, const qfuse_tensor* tensor);
ConstTensorView to_input(std::string_view name, const qfuse_tensor* tensor);
std::optional<ConstTensorView> to_optional(std::string_view name, const qfuse_tensor* tensor);
TensorView to_output(std::string_view name, const qfuse_tensor* tensor);
Activation to_activation(const qfuse_activation& activation);
/// Nothing for the default.
std::optional<Granularity> to_granularity(std::string_view name, qfuse_granularity granularity);
Size2D to_size(const qfuse_size_2d& size);
Padding to_padding(const qfuse_padding& padding);
DynamicOptions to_dynamic(std::string_view name, const qfuse_dynamic_options* options);

qfuse_quantization to_c(const Quantization& from);
void write_shape(const Shape& value, qfuse_shape* to);

}  // namespace qfuse::c_api
