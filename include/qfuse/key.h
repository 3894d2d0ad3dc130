#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "qfuse/convolution.h"
#include "qfuse/export.h"
#include "qfuse/matmul.h"

// For tools that read the keys of traces and cache entries, which are `op name=value ...`.

namespace qfuse {

/// What a key's words tell, from the most lasting to the least.
enum class KeyPart : std::uint8_t {
  kWeights,  ///< What an op is made with.
  kLayer,    ///< The types and the fused steps of its calls.
  kCall,     ///< The size of a call, and how its tensors lie in memory.
  kContext,  ///< The threads, the route and the kernel.
};

/// The key without the words of any part after `last`. Words that it does not know stay.
[[nodiscard]] QFUSE_API std::string key_up_to(std::string_view key, KeyPart last);

/// A call of a convolution or matmul, without its data.
struct ProductCall {
  enum class Kind : std::uint8_t { kConvolution, kMatMul, kOneCallMatMul };

  Kind kind = Kind::kMatMul;
  TensorSpec input{};
  Shape weights{};
  TensorSpec output{};
  PlanOptions plan{};
  /// The one of these two that belongs to the kind, without a bias.
  ConvolutionOptions convolution{};
  MatMulOptions matmul{};
  /// Their sizes, and the types of their scales and zero points.
  std::optional<BlockWeights> blocks{};
  bool gated = false;

  // What the values of the weights and the bias were like.
  bool weight_zero_points = false;
  /// No two neighbouring products could overflow 16 bits.
  bool safe_pairs = false;
  /// Some could, but at most one pair in 50.
  bool few_unsafe_pairs = false;
  /// A sum could pass 2^24.
  bool large_sums = false;
  /// A bias or a zero point could cancel most of a sum.
  bool large_bias = false;

  // The context's options.
  int threads = 1;
  bool reproducible = false;
  bool allow_saturation = false;
};

/// Nothing for a key that is garbled, or is another op's.
[[nodiscard]] QFUSE_API std::optional<ProductCall> call_of_key(std::string_view key);

}  // namespace qfuse
