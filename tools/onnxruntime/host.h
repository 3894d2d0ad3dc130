#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "qfuse/context.h"
#include "qfuse/error.h"
#include "qfuse/tensor.h"

// ONNX Runtime's C API in qfuse's terms. Failures throw.

namespace qfuse::ort {

inline constexpr std::uint32_t kApiVersion = 24;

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

/// The body of an entry point, which gets the API if ONNX Runtime is new enough.
template <typename Body>
OrtStatus* with_api(const OrtApiBase* base, const Body& body) noexcept {
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "qfuse needs ONNX Runtime 1.24 or later");
  return to_status(*api, [&] { body(*api); });
}

/// Empty for a type that qfuse's nodes neither read nor write.
std::optional<DataType> data_type_of(ONNXTensorElementDataType type);

/// The value of a session entry that counts threads.
int parse_threads(std::string_view entry, std::string_view text);

/// A custom operator's node, while its kernel is being made.
class CustomNode {
 public:
  CustomNode(const OrtApi& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

  /// Empty if the input is left out or is computed at run time.
  [[nodiscard]] std::optional<ConstTensorView> constant(std::size_t index) const;
  [[nodiscard]] bool has_input(std::size_t index) const;

  // Every attribute is required, since the C API reports a missing one as it does a mistyped one.
  [[nodiscard]] std::int64_t integer(const char* attribute) const;
  [[nodiscard]] float real(const char* attribute) const;
  void integers(const char* attribute, std::span<std::int64_t> values) const;

  /// A context that runs on the session's thread pool. Nodes share it, and its cache and scratch
  /// memory, if their sessions have the same "qfuse.threads" and "qfuse.trace_file".
  [[nodiscard]] std::shared_ptr<const Context> context() const;

 private:
  const OrtApi& api_;
  const OrtKernelInfo* info_;
};

/// One run of a node. While it lives, qfuse's calls from this thread use the node's thread pool.
class Call {
 public:
  Call(const OrtApi& api, OrtKernelContext* context);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] ConstTensorView input(std::size_t index) const;
  /// Allocates one of the node's outputs.
  [[nodiscard]] void* output(std::size_t index, const Shape& shape) const;
  /// The session's own, so that our tensors reuse the memory of ONNX Runtime's.
  [[nodiscard]] OrtAllocator* allocator(const OrtMemoryInfo* memory) const;

  /// The call that this thread is in, or null.
  static const Call* current();

  /// Runs tasks on the pool of the call that this thread is in.
  static void parallel_for(int count, void (*task)(void*, int), void* data);

  /// How many threads the pool has, where that is known.
  int threads = 1;

 private:
  const OrtApi& api_;
  OrtKernelContext* context_;
};

}  // namespace qfuse::ort
