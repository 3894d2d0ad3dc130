#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

/// TensorFlow's op names, each without its leading "QuantizedMatMul".
enum class MatMulOp : std::uint8_t {
  kWithBias,
  kWithBiasAndRelu,
  kWithBiasAndRequantize,
  kWithBiasAndReluAndRequantize,
  kWithBiasAndDequantize,
};

enum class InputQuantMode : std::uint8_t { kMinFirst, kScaled };

/// The inputs that stay the same from call to call.
struct MatMulWeights {
  ConstTensorView b{};
  ConstTensorView bias{};
  Floats min_b{};
  Floats max_b{};
};

/// The inputs of one call. Only the ops that requantize need the freezed range.
struct MatMulInputs {
  ConstTensorView a{};
  Floats min_a{};
  Floats max_a{};
  Floats min_freezed_output{};
  Floats max_freezed_output{};
};

struct MatMulAttributes {
  bool transpose_a = false;
  bool transpose_b = false;
  InputQuantMode input_quant_mode = InputQuantMode::kMinFirst;
};

namespace detail {
class RangedMatMul;
}

/// The prepared form of the matmul ops: it copies the weights and packs them once.
/// Threads may share it.
class QFUSE_API PreparedMatMul {
 public:
  PreparedMatMul(const Context& context, MatMulOp op, const MatMulWeights& weights,
                 const MatMulAttributes& attributes = {});
  PreparedMatMul(const PreparedMatMul&) = default;
  PreparedMatMul& operator=(const PreparedMatMul&) = default;
  ~PreparedMatMul() = default;

  /// The type and shape of `out`.
  [[nodiscard]] TensorSpec output_spec(const Shape& a) const;

  /// Returns (`min_out`, `max_out`), or (0, 0) from the op that dequantizes and so has none.
  Range run(const MatMulInputs& inputs, const TensorView& out) const;

  /// The elements of `b` as `[K, N]`, recovered from the packed weights.
  [[nodiscard]] std::vector<std::int8_t> plain_weights() const;

 private:
  std::shared_ptr<const detail::RangedMatMul> state_;
};

/// The one-call form of the matmul ops. It packs `b` on every call.
QFUSE_API Range quantized_matmul(const Context& context, MatMulOp op, const MatMulInputs& inputs,
                                 const MatMulWeights& weights, const MatMulAttributes& attributes,
                                 const TensorView& out);

inline void quantized_matmul_with_bias_and_dequantize(const Context& context,
                                                      const MatMulInputs& inputs,
                                                      const MatMulWeights& weights,
                                                      const MatMulAttributes& attributes,
                                                      const TensorView& out) {
  quantized_matmul(context, MatMulOp::kWithBiasAndDequantize, inputs, weights, attributes, out);
}

}  // namespace qfuse::tf
