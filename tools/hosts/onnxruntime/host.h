#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>

#include "qfuse/context.h"
#include "qfuse/error.h"
#include "qfuse/tensor.h"

// ONNX Runtime's C API in qfuse's terms. Failures throw.

namespace qfuse::ort {

inline constexpr std::uint32_t kApiVersion = 24;
inline constexpr const char* kProviderName = "QfuseExecutionProvider";

/// Throws, and releases the status, if it is an error.
void check(const OrtApi& api, OrtStatus* status);

template <typename Body>
OrtStatus* to_status(const OrtApi& api, const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    const bool callers_fault = error.code() == ErrorCode::kInvalidArgument;
    return api.CreateStatus(callers_fault ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(ORT_FAIL, error.what());
  }
}

/// Owns an object of the C API.
template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// Calls `make(&object)`, and owns what that gives.
template <typename Object, typename Make>
Owned<Object> own(const OrtApi& api, void (*release)(Object*), const Make& make) {
  Object* object = nullptr;
  check(api, make(&object));
  return {object, release};
}

Owned<OrtSessionOptions> clone(const OrtApi& api, const OrtSessionOptions* options);
Owned<OrtMemoryInfo> cpu_memory(const OrtApi& api);

/// Empty for a type that qfuse's nodes neither read nor write.
std::optional<DataType> data_type_of(ONNXTensorElementDataType type);

/// Sizes and positions have this type, which the library lacks and never gets.
inline constexpr DataType kInt64{0x40};
/// As data_type_of(), and also the types that only attention reads. A bool is a uint8.
std::optional<DataType> carried_type_of(ONNXTensorElementDataType type);
constexpr std::size_t element_bytes(DataType type) {
  return type == kInt64 ? sizeof(std::int64_t) : size_of(type);
}

/// One run of a node. While it lives, qfuse's calls from this thread use the node's thread pool.
class Call {
 public:
  Call(const OrtApi& api, OrtKernelContext* node, const Context& of_context);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] ConstTensorView input(std::size_t index) const;
  /// Allocates one of the node's outputs, and refuses it unless it has this type and shape.
  [[nodiscard]] void* output(std::size_t index, DataType type, const Shape& shape) const;
  /// The session's own, so that our tensors reuse the memory of ONNX Runtime's.
  [[nodiscard]] Owned<OrtAllocator> allocator(const OrtMemoryInfo* memory) const;

  /// The call that this thread is in, or null.
  static const Call* current();

  /// Runs tasks on the pool of the call that this thread is in.
  static void parallel_for(int count, void (*task)(void*, int), void* data);

  const Context& context;
  /// How many threads the pool has, where that is known.
  int threads = 1;

 private:
  const OrtApi& api_;
  OrtKernelContext* node_;
};

}  // namespace qfuse::ort
