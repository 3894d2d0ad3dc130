#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "lib/tensor/types.h"
#include "lib/tensor/window_geometry.h"
#include "primitives/product/weights/block_format.h"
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

/// The strides of the transposed convolution that a convolution stands for. Its columns are then
/// `[rows, columns, output channels]`: a cell of that many pixels. 0 for any other product.
struct Upsampling {
  explicit operator bool() const { return rows != 0; }

  std::uint8_t rows = 0;
  std::uint8_t columns = 0;
};

/// Which sums there are.
struct ProductShape {
  std::int64_t batch = 1;
  AxisGeometry y{};
  AxisGeometry x{};
  std::int64_t channels = 0;
  std::int64_t out_channels = 0;
  std::int64_t groups = 1;
  ProductKind kind = ProductKind::kConvolution;
  /// Set only if float32 holds every sum, since oneDNN's deconvolution passes them through it.
  Upsampling upsampling{};
  /// See EpilogueParameters::gated. The output has half of `out_channels`.
  bool gated = false;
  BlockFormat blocks{};
  std::array<std::uint8_t, 5> unused_by_shape{};
};

/// How the tensors lie in memory, and what the epilogue does.
struct ProductTensors {
  /// In elements, from row to row. The input's is the one after any transposition. Kernels take the
  /// strides from the call, and here only ask whether there are gaps. So a key may have kAnyGaps.
  static constexpr std::int64_t kAnyGaps = -1;
  std::int64_t input_stride = 0;
  std::int64_t output_stride = 0;
  std::int64_t residual_stride = 0;
  /// The bits of the activation's bounds, which oneDNN compiles into its code.
  std::uint32_t clip_low = 0;
  std::uint32_t clip_high = 0;
  Activation::Kind activation_kind = Activation::Kind::kClip;
  /// The codes that the kernel reads, and the real type that they are made from, if any.
  DataType input_type = DataType::kUInt8;
  DataType real_input_type = DataType::kUInt8;
  /// The finest that a matmul's input is quantized.
  Granularity granularity = Granularity::kPerTensor;
  DataType output_type = DataType::kUInt8;
  DataType residual_type = DataType::kUInt8;
  bool has_residual = false;
  bool per_channel_output = false;
  bool transposed_input = false;
  /// Only for weights that come with the call.
  bool transposed_weights = false;
  std::array<std::uint8_t, 6> unused_by_tensors{};
};

/// What the values of the weights and the bias mean for exactness.
struct ValueFacts {
  /// See ChannelTerms::zero_points.
  bool weight_zero_points = false;
  /// No two neighbouring products can overflow 16 bits.
  bool safe_pairs = false;
  /// Some can, but so few that multiplying those apart costs little.
  bool few_unsafe_pairs = false;
  /// A bias or a zero point takes so much off a sum that float32 would lose what is left.
  bool cancels = false;
  /// Where sums must be exact: how many bits of the input a kernel that passes them through float32
  /// can take at a time without a sum reaching 2^24.
  std::uint8_t exact_input_bits = 8;
  std::array<std::uint8_t, 3> unused_by_facts{};
};

/// What the host promises, permits or demands.
struct HostPolicy {
  std::int32_t threads = 1;
  Route route = Route::kAuto;
  /// If not 0, the position in the table of kernels plus 1 of the one that must run it.
  std::uint8_t kernel = 0;
  bool allows_saturation = false;
  bool reproducible = false;
  /// See MatMulOptions for these two.
  bool symmetric = false;
  bool varying_rows = false;
  std::array<std::uint8_t, 2> unused_by_policy{};
};

/// What the op's earlier calls have settled.
struct OpHistory {
  /// If not 0, the Kernel::layout_id in which the op holds its weights already.
  std::uint32_t weights_layout = 0;
};

/// The cache key of a product: everything that its kernel depends on, and no value of a call.
/// key_schema.cc lists the fields with their words.
struct Problem : ProductShape, ProductTensors, ValueFacts, HostPolicy, OpHistory {
  [[nodiscard]] std::int64_t rows() const { return batch * y.output * x.output; }
  /// What tuning counts as the size of a call.
  [[nodiscard]] std::int64_t input_pixels() const { return batch * y.input * x.input; }
  [[nodiscard]] std::int64_t output_columns() const {
    return gated ? out_channels / 2 : out_channels;
  }
  [[nodiscard]] bool has_real_input() const { return is_real(real_input_type); }
  /// Whether the kernel gets real input as it is, in KernelCall::input.
  [[nodiscard]] bool keeps_floats() const { return granularity == Granularity::kUnquantized; }
  /// Whether the input's quantization reaches the kernel as a RowCoding.
  [[nodiscard]] bool has_row_scales() const {
    return has_real_input() || granularity != Granularity::kPerTensor || blocks;
  }
  [[nodiscard]] std::int64_t group_channels() const { return channels / groups; }
  [[nodiscard]] std::int64_t group_out_channels() const { return out_channels / groups; }
  /// The number of products in one sum.
  [[nodiscard]] std::int64_t depth() const { return y.window * x.window * group_channels(); }
  [[nodiscard]] bool is_depthwise() const {
    return kind == ProductKind::kConvolution && channels == groups;
  }
  /// How many matrices of weights it has.
  [[nodiscard]] std::int64_t matrices() const {
    return kind == ProductKind::kOneCallMatMul ? batch : 1;
  }
  /// Whether it is a matrix product whose rows do not depend on each other, as a matmul is, or a
  /// 1x1 convolution without stride, padding or groups.
  [[nodiscard]] bool is_flat() const {
    if (kind != ProductKind::kConvolution) return true;
    return groups == 1 && channels > 1 && y.is_pointwise() && x.is_pointwise();
  }
  /// Whether its products may be added in pairs in 16 bits, by fact or by permission.
  [[nodiscard]] bool may_add_pairs() const { return safe_pairs || allows_saturation; }

  /// A flat problem with `count` rows for each matrix of weights.
  [[nodiscard]] Problem with_rows(std::int64_t count) const;
  /// The same layer on an input of a common size, and on two threads.
  [[nodiscard]] Problem with_usual_size() const;
  /// The same products, with an image of a few pixels' width as one long row where that is
  /// possible.
  [[nodiscard]] Problem as_row() const;
  /// The same for any strides that leave gaps where these do.
  [[nodiscard]] Problem with_any_gaps() const;
  /// Equal for the keys that agree up to KeyPart::kLayer.
  [[nodiscard]] std::size_t hash_of_layer() const;
  /// Of the input's size, the strides and the threads.
  [[nodiscard]] std::uint32_t hash_of_size() const;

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
