#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "primitives/product/row_coding.h"
#include "qfuse/activation.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Our kernels work on this many output channels at a time. Per-channel arrays and buffers of sums
/// have this much slack after their end, so that the last chunk is read like the others.
inline constexpr std::int64_t kChunk = 16;

/// `sum * multiplier + offset`. Here and below, an array has one value per output channel.
struct AffineStep {
  const float* multiplier = nullptr;
  const float* offset = nullptr;
};

/// A large constant that is added to the sum before anything is rounded: a multiple of kUnit, and
/// the rest. The sum is split likewise, and float32 adds each pair of parts exactly.
struct ExactAddend {
  static constexpr std::int32_t kUnit = 4096;
  const float* high = nullptr;
  const float* low = nullptr;
};

/// `value * factor + zero_point`, from real values to codes.
struct RescaleStep {
  const float* factor = nullptr;
  const float* zero_point = nullptr;
};

/// `clamp(sum + tie, lowest, highest) + shift`, without any float.
struct IntegerSteps {
  const std::int32_t* shift = nullptr;
  const std::int32_t* lowest = nullptr;
  const std::int32_t* highest = nullptr;
  /// 1 where the bias lies halfway between two codes, so that an odd result moves up.
  const std::int32_t* tie = nullptr;
};

/// The last steps of oneDNN's own epilogue: it divides by the scale and adds the zero point.
struct PostOpScalars {
  float output_scale = 1;
  std::int32_t output_zero_point = 0;
  /// Their product, for a primitive that adds it before the division instead.
  float zero_point_term = 0;
};

/// The numbers that turn exact sums into outputs. They depend on no tensor's address, so an op can
/// keep them from call to call. A step that does not apply has null arrays.
struct EpilogueParameters {
  enum class Mode : std::uint8_t {
    kCopy,     ///< int32 output: the sum.
    kInteger,  ///< int32 output: `integer`.
    kScale,    ///< `affine`, known to be within int32 if it is to be rounded.
    kLinear,   ///< `affine`, any 8-bit residual and a clip, all in the output's units.
    kGeneral,  ///< `addend`, `affine`, the residual, the activation and `rescale`.
  };

  Mode mode = Mode::kCopy;
  /// Round after each multiplication too, as CPUs without a fused multiply-add must.
  bool reproducible = false;
  /// Each output has two neighbouring sums: its gate, and what that multiplies.
  bool gated = false;
  ExactAddend addend{};
  AffineStep affine{};
  /// The residual's zero point is part of the offset, or with a gate of `gated_offset`.
  float residual_scale = 1;
  float gated_offset = 0;
  Activation activation{};
  RescaleStep rescale{};
  /// What a NaN becomes where there is no `rescale`: itself, or the output's zero point.
  float nan_result = 0;
  IntegerSteps integer{};
  PostOpScalars post_ops{};
};

/// A tensor as rows of output channels.
template <typename Void>
struct Rows {
  [[nodiscard]] Rows from(std::int64_t row) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    if (data == nullptr) return *this;
    return {static_cast<Byte*>(data) + row * stride * size_of(type), type, stride};
  }

  Void* data = nullptr;
  DataType type = DataType::kUInt8;
  std::int64_t stride = 0;
};

/// How one call turns exact sums into outputs.
struct Epilogue {
  /// Whether it gives 8 bits with no more than a clip and an 8-bit residual, as ByteFinisher does.
  [[nodiscard]] bool is_plain_requantization() const {
    return size_of(output.type) == 1 && !parameters.reproducible &&
           parameters.mode != EpilogueParameters::Mode::kGeneral;
  }

  /// Whether it gives float32 with no more than a float32 residual, as FloatFinisher does.
  [[nodiscard]] bool is_plain_scaling() const {
    const EpilogueParameters& p = parameters;
    return output.type == DataType::kFloat32 && !p.reproducible && !p.gated &&
           p.addend.high == nullptr && p.activation == Activation::none() &&
           (residual.data == nullptr || residual.type == DataType::kFloat32);
  }

  EpilogueParameters parameters{};
  Rows<const void> residual{};
  Rows<void> output{};
  /// If not null, each row's scale goes into the multiplier. Only for Mode::kGeneral.
  const RowCoding* row_scales = nullptr;
};

/// Sums that belong at (`row`, `column`) of the output.
struct SumBlock {
  const std::int32_t* sums = nullptr;
  std::int64_t stride = 0;
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
  /// In place of `sums`, for those that have the scales of their blocks. Only for
  /// finish_generally().
  const float* reals = nullptr;
};

/// Writes the block's part of the output.
void finish(const Epilogue& epilogue, const SumBlock& block);

/// The same for Mode::kGeneral alone.
void finish_generally(const Epilogue& epilogue, const SumBlock& block);

}  // namespace qfuse::detail
