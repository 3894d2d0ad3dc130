#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "qfuse/activation.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// What one call of a convolution or matmul takes besides its input and output.
struct RunOptions {
  /// Added to the real value before the activation. It has any type but int32, has the output's
  /// shape, and may be the output's own buffer.
  std::optional<ConstTensorView> residual{};
  /// Scratch memory of any alignment, at least Plan::workspace_bytes() long and used by one call
  /// at a time. If it is empty, the context lends some.
  std::span<std::byte> workspace{};
  /// Replaces the op's activation in this call. A plan refuses it.
  std::optional<Activation> activation{};
};

/// What a plan must know of the calls to come, besides the specs of input and output.
struct PlanOptions {
  std::optional<TensorSpec> residual{};
  /// Whether an 8-bit output may be quantized per channel.
  bool per_channel_output = false;
};

namespace detail {
struct PlanState;
struct Access;
}  // namespace detail

/// A convolution or matmul made ready for one shape: its kernel is built and its weights packed.
///
/// Threads may share a plan. It keeps alive all it needs, whatever becomes of its cache entry,
/// its op and its context. Scales and zero points may differ from one run to the next.
class QFUSE_API Plan {
 public:
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;
  ~Plan() = default;

  /// The route and the kernel, as "conv1x1 via jit_uni_int8_1x1:avx2".
  [[nodiscard]] const std::string& implementation() const noexcept;
  /// The kernel's name in kernels(). Empty if the output is.
  [[nodiscard]] std::string_view kernel() const noexcept;
  /// Whether the kernel is one of oneDNN's slow reference kernels.
  [[nodiscard]] bool is_reference() const noexcept;
  [[nodiscard]] std::size_t workspace_bytes() const noexcept;

  /// Runs without a cache look-up. The tensors must have the specs that were planned for.
  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const;

 private:
  friend struct detail::Access;
  explicit Plan(std::shared_ptr<const detail::PlanState> state) : state_(std::move(state)) {}
  std::shared_ptr<const detail::PlanState> state_;
};

}  // namespace qfuse
