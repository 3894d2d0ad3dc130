#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "qfuse/activation.h"
#include "qfuse/block_weights.h"
#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/plan.h"
#include "qfuse/tensor.h"

namespace qfuse {

struct MatMulOptions {
  /// One value per column: float32 in real units, or int32 in accumulator units.
  std::optional<ConstTensorView> bias{};
  Activation activation{};
  /// The input is `[..., K, M]` instead of `[..., M, K]`.
  bool transpose_input = false;
  /// The weights are `[N, K]` instead of `[K, N]`.
  bool transpose_weights = false;
  /// A promise that the input's and the output's zero points are 0 in every call. It saves
  /// oneDNN's kernels some work.
  bool symmetric = false;
  /// How real input is quantized, if at all. The default is per block for BlockWeights, and else
  /// per row. 8-bit input may be quantized that finely too. Weights per channel must be told so
  /// here for input per block, or for a plan.
  std::optional<Granularity> input_granularity{};
  /// For the gate of MatMul::gated(), in float32.
  std::optional<ConstTensorView> gate_bias{};
  /// The op's name in traces and weight files.
  std::string_view name{};
  /// A hint that the number of rows changes from call to call. Where one of qfuse's kernels is
  /// about as fast as oneDNN's, it is then preferred, since it generates no code for a new number.
  bool varying_rows = false;
};

namespace detail {
class MatMulState;
}

/// `[..., M, K]` times constant weights `[K, N]`, giving `[..., M, N]`.
///
/// Types, quantization and arithmetic are those of Convolution, with columns as output channels.
/// Any matrix may have a row stride. A vector `[K]` gives a vector `[N]`.
///
/// 8-bit input may also have a scale and a zero point for each row or block, as quantize_dynamic()
/// gives them. The op quantizes float32, bfloat16 and float16 input in the same way.
///
/// The op copies what it is given. Threads may share it, and copies share the packed weights.
class QFUSE_API MatMul {
 public:
  MatMul(const Context& context, const ConstTensorView& weights, const MatMulOptions& options = {});
  /// `transpose_weights` does not apply to these.
  MatMul(const Context& context, const BlockWeights& weights, const MatMulOptions& options = {});

  /// Two products of one input, as in SwiGLU and GeGLU. Both matrices have one shape and format.
  ///
  ///     real = activation(input * gate + gate_bias) * (input * weights + bias) + residual
  [[nodiscard]] static MatMul gated(const Context& context, const ConstTensorView& gate,
                                    const ConstTensorView& weights,
                                    const MatMulOptions& options = {});
  [[nodiscard]] static MatMul gated(const Context& context, const BlockWeights& gate,
                                    const BlockWeights& weights, const MatMulOptions& options = {});

  MatMul(const MatMul&) = default;
  MatMul& operator=(const MatMul&) = default;
  ~MatMul() = default;

  [[nodiscard]] Shape output_shape(const Shape& input) const;

  /// Takes the kernel for these shapes from the cache, or builds it, and runs it.
  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const;

  /// Does everything but run, so that the first call is as fast as the rest.
  [[nodiscard]] Plan plan(const TensorSpec& input, const TensorSpec& output,
                          const PlanOptions& options = {}) const;

  /// The memory that the op's weights take now, in all their layouts.
  [[nodiscard]] std::size_t weight_bytes() const;

 private:
  friend class WeightFile;
  explicit MatMul(std::shared_ptr<const detail::MatMulState> state) : state_(std::move(state)) {}
  std::shared_ptr<const detail::MatMulState> state_;
};

/// The one-call form, for a second operand that is not constant, as in attention.
///
/// Here `weights` may have leading dimensions, which broadcast against the input's as in NumPy.
/// Either operand may be quantized per matrix of the batch. Nothing of the weights is kept. With
/// 8-bit input, K may be 0 or so large that a sum needs more than 32 bits.
QFUSE_API void matmul(const Context& context, const ConstTensorView& input,
                      const ConstTensorView& weights, const TensorView& output,
                      const MatMulOptions& options = {}, const RunOptions& run_options = {});

/// The shape that matmul() gives.
[[nodiscard]] QFUSE_API Shape matmul_output_shape(const Shape& input, const Shape& weights,
                                                  const MatMulOptions& options = {});

/// The name in kernels() of the kernel that matmul() takes for these tensors, or nothing if K is 0
/// or above 65,793. This also warms the cache.
[[nodiscard]] QFUSE_API std::string_view matmul_kernel(const Context& context,
                                                       const TensorSpec& input,
                                                       const TensorSpec& weights,
                                                       const TensorSpec& output,
                                                       const MatMulOptions& options = {},
                                                       const PlanOptions& plan_options = {});

/// The workspace that matmul() needs for these tensors. This also warms the cache. Where scales per
/// row or matrix, or zero points per column, need more than that, the context lends it.
[[nodiscard]] QFUSE_API std::size_t matmul_workspace_bytes(const Context& context,
                                                           const TensorSpec& input,
                                                           const TensorSpec& weights,
                                                           const TensorSpec& output,
                                                           const MatMulOptions& options = {},
                                                           const PlanOptions& plan_options = {});

}  // namespace qfuse
