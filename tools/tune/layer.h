#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "qfuse/convolution.h"
#include "qfuse/matmul.h"

namespace qfuse::tune {

/// A call of a convolution or matmul, as the key in a trace describes it.
struct Layer {
  enum class Kind : std::uint8_t { kConvolution, kMatMul, kOneCallMatMul };

  [[nodiscard]] double multiply_adds() const;
  /// Of the input, the weights, the residual and the output together.
  [[nodiscard]] double bytes() const;

  Kind kind = Kind::kMatMul;
  /// Equal for all sizes of one op's input.
  std::string identity;
  /// The input's pixels or rows.
  double size = 1;
  int threads = 1;

  TensorSpec input;
  Shape weights;
  TensorSpec output;
  std::optional<TensorSpec> residual;
  bool per_channel_output = false;
  ConvolutionOptions convolution;
  MatMulOptions matmul;

  /// Its bits, block size and the types of its scales and zero points.
  std::optional<BlockWeights> blocks;
  bool gated = false;
  bool weight_zero_points = false;

  bool safe_pairs = false;
  bool few_unsafe_pairs = false;
  std::int64_t chain = 1;
  bool large_sums = false;
  bool large_bias = false;
  bool reproducible = false;
  bool allows_saturation = false;
};

/// Whether it is the key of a convolution or matmul.
bool is_product(std::string_view key);

/// Returns nothing for a key that is garbled, has an empty tensor, or is another op's.
std::optional<Layer> parse_layer(std::string_view key);

}  // namespace qfuse::tune
