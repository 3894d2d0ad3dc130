#include "primitives/adapters/c_api/boundary.h"

#include <cstdio>
#include <exception>
#include <new>
#include <string>

#include "qfuse/limits.h"

namespace qfuse::c_api {
namespace {

// Far above any real struct, so that an uninitialized size is not trusted.
constexpr std::size_t kMaxStructBytes = 4096;

qfuse_status to_status(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return QFUSE_INVALID_ARGUMENT;
    case ErrorCode::kUnsupported:
      return QFUSE_UNSUPPORTED;
    case ErrorCode::kOutOfMemory:
      return QFUSE_OUT_OF_MEMORY;
    case ErrorCode::kBackend:
      break;
  }
  return QFUSE_BACKEND;
}

template <typename View, typename Void>
View to_view(std::string_view name, const qfuse_tensor& tensor, Void* data) {
  const qfuse_quantization& from = tensor.quantization;
  return {data,
          to_type(name, tensor.type),
          to_shape(name, &tensor),
          {.scale = from.scale,
           .zero_point = from.zero_point,
           .scales = {from.scales, from.scale_count},
           .zero_points = {from.zero_points, from.zero_point_count},
           .axis = from.has_axis != 0 ? std::optional<int>(from.axis) : std::nullopt},
          tensor.row_stride};
}

}  // namespace

void throw_refusal(ErrorCode code, std::string_view argument, std::string_view text) {
  throw Refusal(code, std::string(argument), fmt::format("{} {}", argument, text));
}

qfuse_status report_current_exception(const char* function, qfuse_error* error) noexcept {
  const auto report = [error](qfuse_status status, const char* argument, const char* source,
                              const char* text) {
    if (error == nullptr) return status;
    copy_text(error->argument, argument);
    std::snprintf(error->message, sizeof(error->message), "%s%s%s", source,
                  *source != '\0' ? ": " : "", text);
    return status;
  };
  try {
    throw;
  } catch (const Refusal& refusal) {
    return report(to_status(refusal.code()), refusal.argument(), function, refusal.what());
  } catch (const Error& failure) {
    return report(to_status(failure.code()), failure.argument(), "", failure.what());
  } catch (const std::bad_alloc&) {
    return report(QFUSE_OUT_OF_MEMORY, "", function, "out of memory");
  } catch (const std::exception& failure) {
    return report(QFUSE_BACKEND, "", function, failure.what());
  } catch (...) {
    return report(QFUSE_BACKEND, "", function, "a callback threw an unknown exception");
  }
}

void copy_text(std::span<char> to, std::string_view text) noexcept {
  to[text.copy(to.data(), to.size() - 1)] = '\0';
}

void check_address(std::string_view name, const void* pointer, std::size_t alignment,
                   std::string_view what) {
  if (pointer != nullptr && reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0) return;
  const std::string subject = what.empty() ? "is" : fmt::format("has {} that are", what);
  if (pointer == nullptr) refuse(name, "{} null, expected a valid pointer", subject);
  refuse(name, "{} at {}, expected an address aligned to {} bytes", subject, pointer, alignment);
}

std::size_t checked_struct_size(std::string_view name, const void* from) {
  const std::size_t size = required(name, static_cast<const std::size_t*>(from));
  if (size == 0 || size % alignof(std::size_t) != 0 || size > kMaxStructBytes) {
    refuse(name, "has the struct_size {}, expected the sizeof of its type", size);
  }
  return size;
}

void check_unknown_fields(std::string_view name, const void* from, std::size_t known,
                          std::size_t size) {
  for (std::size_t offset = known; offset < size; ++offset) {
    if (static_cast<const std::byte*>(from)[offset] == std::byte{0}) continue;
    throw_refusal(ErrorCode::kUnsupported, name,
                  fmt::format("sets byte {}, expected 0 in the fields that qfuse {} does not have",
                              offset, qfuse_version()));
  }
}

DataType to_type(std::string_view name, qfuse_data_type type) {
  switch (type) {
    case QFUSE_UINT8:
      return DataType::kUInt8;
    case QFUSE_INT8:
      return DataType::kInt8;
    case QFUSE_INT32:
      return DataType::kInt32;
    case QFUSE_FLOAT32:
      return DataType::kFloat32;
    case QFUSE_BFLOAT16:
      return DataType::kBFloat16;
    case QFUSE_FLOAT16:
      return DataType::kFloat16;
    default:
      refuse(name, "has the data type {}, expected 1 (QFUSE_UINT8) to 6 (QFUSE_FLOAT16)", type);
  }
}

Shape to_shape(std::string_view name, const qfuse_tensor* tensor) {
  const std::int32_t rank = required(name, tensor).rank;
  if (rank < 0) refuse(name, "has rank {}, expected 0 or more", rank);
  if (rank > limits::kMaxRank) {
    throw_refusal(ErrorCode::kUnsupported, name,
                  fmt::format("has rank {}, the limit is {}", rank, limits::kMaxRank));
  }
  if (rank == 0) return {};
  check_address(name, tensor->dims, alignof(std::int64_t), "dims");
  return Shape(std::span(tensor->dims, rank));
}

TensorSpec to_spec(std::string_view name, const qfuse_tensor* tensor) {
  return {to_type(name, required(name, tensor).type), to_shape(name, tensor), tensor->row_stride};
}

ConstTensorView to_input(std::string_view name, const qfuse_tensor* tensor) {
  const qfuse_tensor& from = required(name, tensor);
  return to_view<ConstTensorView>(name, from, from.data);
}

std::optional<ConstTensorView> to_optional(std::string_view name, const qfuse_tensor* tensor) {
  if (tensor == nullptr) return std::nullopt;
  return to_input(name, tensor);
}

TensorView to_output(std::string_view name, const qfuse_tensor* tensor) {
  const qfuse_tensor& from = required(name, tensor);
  return to_view<TensorView>(name, from, const_cast<void*>(from.data));
}

Activation to_activation(const qfuse_activation& activation) {
  switch (activation.kind) {
    case QFUSE_ACTIVATION_NONE:
      return Activation::none();
    case QFUSE_ACTIVATION_RELU:
      return Activation::relu();
    case QFUSE_ACTIVATION_RELU6:
      return Activation::relu6();
    case QFUSE_ACTIVATION_CLIP:
      return Activation::clip(activation.low, activation.high);
    case QFUSE_ACTIVATION_GELU:
      return Activation::gelu();
    case QFUSE_ACTIVATION_HARD_SWISH:
      return Activation::hard_swish();
    case QFUSE_ACTIVATION_SILU:
      return Activation::silu();
    case QFUSE_ACTIVATION_GELU_TANH:
      return Activation::gelu_tanh();
    case QFUSE_ACTIVATION_SIGMOID:
      return Activation::sigmoid();
    case QFUSE_ACTIVATION_TANH:
      return Activation::tanh();
    default:
      refuse("activation", "has the kind {}, expected 0 to 9", activation.kind);
  }
}

std::optional<Granularity> to_granularity(std::string_view name, qfuse_granularity granularity) {
  if (to_enum(name, granularity, QFUSE_UNQUANTIZED) == QFUSE_GRANULARITY_DEFAULT)
    return std::nullopt;
  return static_cast<Granularity>(granularity - QFUSE_PER_TENSOR);
}

Size2D to_size(const qfuse_size_2d& size) {
  return size.height == 0 && size.width == 0 ? Size2D{} : Size2D{size.height, size.width};
}

Padding to_padding(const qfuse_padding& padding) {
  return {padding.top, padding.bottom, padding.left, padding.right, padding.keep_size != 0};
}

DynamicOptions to_dynamic(std::string_view name, const qfuse_dynamic_options* options) {
  const qfuse_dynamic_options from = read_options(name, options);
  return {to_granularity("granularity", from.granularity).value_or(Granularity::kPerRow),
          from.symmetric != 0};
}

qfuse_quantization to_c(const Quantization& from) {
  return {from.scale,
          from.zero_point,
          from.scales.data(),
          from.scales.size(),
          from.zero_points.data(),
          from.zero_points.size(),
          from.axis.has_value(),
          from.axis.value_or(0)};
}

void write_shape(const Shape& value, qfuse_shape* to) {
  qfuse_shape& shape = required("shape", to);
  if (shape.capacity < value.rank()) {
    refuse("shape", "has the capacity {}, expected at least {}", shape.capacity, value.rank());
  }
  if (value.rank() > 0) check_address("shape", shape.dims, alignof(std::int64_t), "dims");
  std::copy(value.begin(), value.end(), shape.dims);
  shape.rank = value.rank();
}

}  // namespace qfuse::c_api
