#pragma once

#include <cstdint>
#include <span>

namespace qfuse::detail {

/// The two input pixels that an output pixel lies between, along one axis.
struct ResizeTap {
  std::int64_t first = 0;
  std::int64_t second = 0;
  /// That of the second.
  float weight = 0;
};

/// Writes a pixel for each tap. `pixels` starts with the first pixel of the first tap.
void blend_pixels(std::span<const ResizeTap> taps, std::int64_t channels, const float* pixels,
                  float* output);
void blend_lines(const float* first, const float* second, float weight, std::int64_t count,
                 float* output);

}  // namespace qfuse::detail
