#pragma once

#include <cstdint>

#include "qfuse/activation.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// Our kernels work on this many output channels at a time. Per-channel arrays and buffers of sums
/// have this much slack after their end, so that the last chunk is read like the others.
inline constexpr std::int64_t kChunk = 16;

/// How one call turns exact sums into outputs. Pointers to arrays have one value per channel.
struct Epilogue {
  enum class Mode : std::uint8_t {
    kCopy,     ///< int32 output: the sum.
    kInteger,  ///< int32 output: clamp(sum + tie, lowest, highest) + shift, without any float.
    kScale,    ///< sum * multiplier + offset, known to be within int32 if it is to be rounded.
    kLinear,   ///< clamp(sum * multiplier + offset, low, high), already in the output's units.
    kGeneral,  ///< activation(sum * multiplier + offset + residual) * rescale + zero_point.
  };

  Mode mode = Mode::kCopy;
  const float* multiplier = nullptr;
  const float* offset = nullptr;
  Activation activation{};
  /// Both null where the values are in the output's units already.
  const float* rescale = nullptr;
  const float* zero_point = nullptr;

  const std::int32_t* shift = nullptr;
  const std::int32_t* lowest = nullptr;
  const std::int32_t* highest = nullptr;
  /// 1 where the bias lies halfway between two codes, so that an odd result moves up.
  const std::int32_t* tie = nullptr;

  /// Its zero point is part of `offset`.
  const void* residual = nullptr;
  DataType residual_type = DataType::kUInt8;
  std::int64_t residual_stride = 0;
  float residual_scale = 1;

  void* output = nullptr;
  DataType output_type = DataType::kUInt8;
  std::int64_t output_stride = 0;

  /// The last two steps of oneDNN's own epilogue, which divides by the one and adds the other.
  float fused_output_scale = 1;
  std::int32_t fused_zero_point = 0;
};

/// Sums that belong at (`row`, `column`) of the output.
struct SumBlock {
  const std::int32_t* sums = nullptr;
  std::int64_t stride = 0;
  std::int64_t row = 0;
  std::int64_t rows = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

/// Writes the block's part of the output.
void finish(const Epilogue& epilogue, const SumBlock& block);

}  // namespace qfuse::detail
