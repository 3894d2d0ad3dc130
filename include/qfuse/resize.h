#pragma once

#include <cstdint>

#include "qfuse/context.h"
#include "qfuse/export.h"
#include "qfuse/tensor.h"

namespace qfuse {

enum class Interpolation : std::uint8_t { kNearest, kBilinear };

/// Where output pixel x lies in the input, along an axis that goes from `in` to `out` pixels. These
/// are the values of ONNX's `coordinate_transformation_mode`.
enum class ResizeCoordinates : std::uint8_t {
  kHalfPixel,           ///< (x + 0.5) / scale - 0.5
  kPytorchHalfPixel,    ///< The same, but 0 if `out` is 1.
  kHalfPixelSymmetric,  ///< kHalfPixel plus in / 2 * (1 - out / (scale * in))
  kAlignCorners,        ///< x * (in - 1) / (out - 1), or 0 if `out` is 1.
  kAsymmetric,          ///< x / scale
  kTfHalfPixelForNn,    ///< (x + 0.5) / scale
};

/// Which pixel is the nearest. These are the values of ONNX's `nearest_mode`.
enum class NearestRounding : std::uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::kNearest;
  ResizeCoordinates coordinates = ResizeCoordinates::kHalfPixel;
  NearestRounding rounding = NearestRounding::kHalfDown;
  /// 0 stands for `out / in`.
  float height_scale = 0;
  float width_scale = 0;
};

/// Resizes an NHWC image to the height and width of the output. Coordinates are computed in
/// float32, and those beyond the image take its edge. Each tensor is float32, bfloat16 or float16,
/// or else uint8 or int8 quantized per tensor.
QFUSE_API void resize(const Context& context, const ConstTensorView& input,
                      const TensorView& output, const ResizeOptions& options = {});

}  // namespace qfuse
