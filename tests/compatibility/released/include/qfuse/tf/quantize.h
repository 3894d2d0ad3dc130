#pragma once

#include <cstdint>
#include <span>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"
#include "qfuse/tf/types.h"

namespace qfuse::tf {

enum class QuantizeMode : std::uint8_t { kMinCombined, kMinFirst, kScaled };
enum class RoundMode : std::uint8_t { kHalfAwayFromZero, kHalfToEven };

struct QuantizeAttributes {
  QuantizeMode mode = QuantizeMode::kMinCombined;
  RoundMode round_mode = RoundMode::kHalfAwayFromZero;
  bool narrow_range = false;
  /// -1 means per tensor, not the last axis.
  std::int64_t axis = -1;
  float ensure_minimum_range = 0.01F;
};

struct QuantizeOutputs {
  TensorView output{};
  /// Optional: each takes one value per value of `min_range`.
  std::span<float> output_min{};
  std::span<float> output_max{};
};

/// QuantizeV2, from float32 to quint8 or qint8. Returns (`output_min`, `output_max`); with an axis,
/// the range that holds them all.
QFUSE_API Range quantize_v2(const Context& context, const ConstTensorView& input,
                            const Floats& min_range, const Floats& max_range,
                            const QuantizeAttributes& attributes, const QuantizeOutputs& outputs);

struct DequantizeAttributes {
  QuantizeMode mode = QuantizeMode::kMinCombined;
  bool narrow_range = false;
  /// -1 means per tensor, not the last axis.
  std::int64_t axis = -1;
};

/// Dequantize, from quint8, qint8 or qint32 to float32.
QFUSE_API void dequantize(const Context& context, const ConstTensorView& input,
                          const Floats& min_range, const Floats& max_range,
                          const DequantizeAttributes& attributes, const TensorView& output);

}  // namespace qfuse::tf
