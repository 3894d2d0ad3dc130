#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "qfuse/context.h"
#include "qfuse/tensor.h"

// ONNX Runtime's C API in qfuse's terms. Failures throw.

namespace qfuse::ort {

inline constexpr std::uint32_t kApiVersion = 24;

/// Throws, and releases the status, if it is an error.
void check(const OrtApi& api, OrtStatus* status);

/// A node of the graph, while its kernel is being made.
class Node {
 public:
  Node(const OrtApi& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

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
  /// Allocates the node's only output.
  [[nodiscard]] void* output(const Shape& shape) const;

  /// Runs tasks on the pool of the call that this thread is in.
  static void parallel_for(int count, void (*task)(void*, int), void* data);

 private:
  const OrtApi& api_;
  OrtKernelContext* context_;
};

}  // namespace qfuse::ort
