#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "lib/window_geometry.h"
#include "qfuse/activation.h"
#include "qfuse/context.h"
#include "qfuse/tensor.h"

// Convolution and matmul are both a "product": exact sums of input times weights, then one
// epilogue. This folder holds all that they share. A matmul is a 1x1 convolution over one row of
// M pixels, so a "row" of the output is a pixel and a "column" an output channel.

namespace qfuse::detail {

enum class ProductKind : std::uint8_t {
  kConvolution,
  kMatMul,
  kOneCallMatMul,  ///< The weights come with the call, one matrix per item of the batch.
};

/// The cache key of a product: everything that its kernel depends on, and no value of a call.
struct Problem {
  std::int64_t batch = 1;
  AxisGeometry y{};
  AxisGeometry x{};
  std::int64_t channels = 0;
  std::int64_t out_channels = 0;
  std::int64_t groups = 1;

  /// In elements, from row to row. The input's is the one after any transposition.
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
  std::int64_t residual_stride = 0;
  /// How many rows a transposed input has. It is turned round in the workspace first.
  std::int64_t transposed_rows = 0;

  /// The bits of the activation's bounds, which oneDNN compiles into its code.
  std::uint32_t clip_low = 0;
  std::uint32_t clip_high = 0;
  std::int32_t threads = 1;

  ProductKind kind = ProductKind::kConvolution;
  Route route = Route::kAuto;
  DataType input_type = DataType::kUInt8;
  DataType output_type = DataType::kUInt8;
  DataType residual_type = DataType::kUInt8;
  Activation::Kind activation_kind = Activation::Kind::kClip;
  bool has_residual = false;
  bool per_channel_output = false;
  bool symmetric = false;
  /// No two neighbouring products can overflow 16 bits, or the host does not mind.
  bool safe_pairs = false;
  /// oneDNN passes sums through float32. For an int32 output, this is how many bits of the input
  /// it can take at a time without a sum reaching 2^24.
  std::uint8_t exact_input_bits = 8;
  std::uint8_t unused = 0;

  [[nodiscard]] std::int64_t rows() const { return batch * y.output * x.output; }
  [[nodiscard]] std::int64_t group_channels() const { return channels / groups; }
  [[nodiscard]] std::int64_t group_out_channels() const { return out_channels / groups; }
  /// The number of products in one sum.
  [[nodiscard]] std::int64_t depth() const { return y.window * x.window * group_channels(); }
  [[nodiscard]] bool is_depthwise() const {
    return kind == ProductKind::kConvolution && channels == groups;
  }

  [[nodiscard]] Activation activation() const {
    return {activation_kind, std::bit_cast<float>(clip_low), std::bit_cast<float>(clip_high)};
  }
  void set_activation(const Activation& value) {
    activation_kind = value.kind;
    clip_low = std::bit_cast<std::uint32_t>(value.low);
    clip_high = std::bit_cast<std::uint32_t>(value.high);
  }

  /// As "matmul M=128 K=768 N=768 src=uint8 dst=float32 ...". Unequal keys read differently.
  [[nodiscard]] std::string describe() const;
};

/// Whether scaling the activation's argument by a positive factor scales its result likewise.
inline bool commutes_with_scaling(const Activation& activation) {
  return activation == Activation::none() || activation == Activation::relu();
}

}  // namespace qfuse::detail
