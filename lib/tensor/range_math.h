#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "lib/support/integers.h"
#include "lib/tensor/types.h"
#include "qfuse/tensor.h"

// The arithmetic of ranges and scales, as pure functions of finite values. Where a step is in
// float32, or in an odd order, that is what decides ties as TensorFlow and ONNX do.

namespace qfuse::detail {

inline constexpr double kTwoTo31 = 2147483648.0;

/// The map `(x + shift) * factor + offset` of one channel.
struct Affine {
  double shift = 0;
  double factor = 1;
  double offset = 0;
};

inline float magnitude(float lo, float hi) { return std::max(std::abs(lo), std::abs(hi)); }

/// `highest - lowest` of an integer type.
inline double steps_of(DataType type) {
  return static_cast<double>(highest_code(type)) - lowest_code(type);
}

/// `max - min` in float32, unless that overflows.
inline double width_of(Range range) {
  const float width = range.max - range.min;
  return std::isfinite(width) ? width : static_cast<double>(range.max) - range.min;
}

/// The code nearest to a whole or infinite number.
inline std::int32_t saturate(double code, DataType type) {
  return static_cast<std::int32_t>(std::clamp<double>(code, lowest_code(type), highest_code(type)));
}

/// `saturate(round(real / scale) + zero_point)`. The value may be infinite, and the scale 0.
inline std::int32_t code_of(float real, float scale, std::int32_t zero_point, DataType type) {
  // Adding and taking away this rounds to nearest even without a call into the maths library.
  // A quotient too large for that to work is saturated anyway.
  constexpr double kRounder = 0x1.8p52;
  const double steps = real == 0 ? 0 : static_cast<double>(real) / std::abs(scale);
  return saturate(steps + kRounder - kRounder + zero_point, type);
}

/// The quantization with which an 8-bit type covers a range and 0.
inline Quantization covering(Range range, DataType type, bool symmetric) {
  const Range wide{std::min(range.min, 0.F), std::max(range.max, 0.F)};
  const double step = symmetric ? magnitude(wide.min, wide.max) / 127. : width_of(wide) / 255;
  const float scale =
      step == 0 ? 1 : std::max(static_cast<float>(step), std::numeric_limits<float>::min());
  const float zero = symmetric ? 128 : std::nearbyint(-wide.min / scale);
  return {.scale = scale,
          .zero_point = saturate(zero + static_cast<float>(lowest_code(type)), type)};
}

/// The code that TensorFlow's ReLU ops give `real`, which may be infinite.
inline std::int32_t snapped_code(float real, Range range, DataType type) {
  const double width = width_of(range);
  if (width == 0) return lowest_code(type);
  const double codes = steps_of(type) + 1;
  // Not simplified: for a symmetric range the last bit of this decides the code of 0.
  const double k = codes / (width * (codes / (codes - 1)));
  return saturate(std::round(real * k) - std::round(range.min * k) + lowest_code(type), type);
}

/// The real value that RequantizationRange gives an int32 code.
inline double snapped_value(double code, Range range) {
  const double step = width_of(range) / steps_of(DataType::kInt32);
  const auto narrow_step = static_cast<float>(step);
  const float first = std::round(range.min / narrow_step) * narrow_step;
  return (std::isfinite(first) ? first : range.min) + (code + kTwoTo31) * step;
}

/// QuantizeV2's first step: the range is widened to hold 0 and to have a least width.
inline Range widened(Range range, float least_width) {
  const float lo = std::min(range.min, 0.F);
  const float width = std::max(1.F, magnitude(range.min, range.max)) * least_width;
  return {lo, std::max({range.max, lo + width, 0.F})};
}

/// SCALED's smallest code.
inline float scaled_lowest(DataType type, bool narrow_range) {
  return static_cast<float>(lowest_code(type) + (narrow_range ? 1 : 0));
}

/// SCALED QuantizeV2's codes per real unit.
inline float scaled_factor(Range range, DataType type, bool narrow_range) {
  float factor = std::numeric_limits<float>::max();
  for (const float side : {scaled_lowest(type, narrow_range) / range.min,
                           static_cast<float>(highest_code(type)) / range.max}) {
    if (side > 0) factor = std::min(factor, side);
  }
  return factor;
}

/// From real values to 8-bit codes by MIN_FIRST, rounding before the offset. The range is not
/// empty. The factor is a float32 value if one can hold it.
inline Affine min_first_quantizer(Range range, DataType type) {
  const double factor = 255 / width_of(range);
  const auto narrow = static_cast<float>(factor);
  if (!std::isfinite(narrow)) {
    return {.factor = factor, .offset = lowest_code(type) - std::round(range.min * factor)};
  }
  const double first = std::round(range.min * narrow);
  return {.factor = narrow, .offset = lowest_code(type) - first};
}

/// From codes to real values, in each of Dequantize's modes.
inline Affine min_first_dequantizer(Range range, DataType type) {
  const auto step = static_cast<float>(width_of(range) / steps_of(type));
  if (step == 0) return {.factor = 0, .offset = range.min};
  const double first = std::round(range.min / step);
  return {.shift = first - lowest_code(type), .factor = step};
}

inline Affine min_combined_dequantizer(Range range, DataType type) {
  return {.shift = -static_cast<double>(lowest_code(type)),
          .factor = (static_cast<double>(range.max) - range.min) / steps_of(type),
          .offset = range.min};
}

inline Affine scaled_dequantizer(Range range, DataType type, bool narrow_range) {
  const double above = static_cast<double>(range.max) / highest_code(type);
  if (type == DataType::kUInt8) return {.factor = above};
  const double below = static_cast<double>(range.min) / scaled_lowest(type, narrow_range);
  return {.factor = std::max(below, above)};
}

/// UniformRequantize's ratio of scales, rounded to 31 significant bits.
inline double fixed_point_ratio(float input_scale, float output_scale) {
  int exponent = 0;
  const double fraction = std::frexp(static_cast<double>(input_scale) / output_scale, &exponent);
  return std::ldexp(std::round(fraction * kTwoTo31), exponent - 31);
}

}  // namespace qfuse::detail
