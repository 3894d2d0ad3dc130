#pragma once

#include <algorithm>
#include <cstdint>

#include "primitives/pooling/pool.h"

// The three Highway kernels of pooling, which give the same bytes. They read codes as uint8, after
// an exclusive or with sign_flip().

namespace qfuse::detail {

/// A sum of this many codes fits 16 bits.
inline constexpr std::int64_t kMostPixelsOfShortSum = 257;

/// The most pixels of the image that a window holds.
inline std::int64_t pixels_in_window(const WindowGeometry& geometry) {
  const auto& [y, x] = geometry;
  return std::min(y.window, y.input) * std::min(x.window, x.input);
}

/// The part of one output's window that lies on the image, along one axis.
struct WindowInterval {
  WindowInterval(const AxisGeometry& axis, std::int64_t output)
      : first(std::max<std::int64_t>(output * axis.stride - axis.before, 0)),
        size(std::min(output * axis.stride - axis.before + axis.window, axis.input) - first) {}

  std::int64_t first;
  std::int64_t size;
};

/// What the sum of a window with `pixels` on the image is divided by.
inline std::int64_t divisor_of(const PoolProblem& problem, std::int64_t pixels) {
  const auto& [y, x] = problem.geometry;
  if (problem.kind != PoolKind::kAverageWithPadding) return pixels;
  return (y.window - problem.uncounted.height) * (x.window - problem.uncounted.width);
}

/// A vector holds channels of one pixel. Runs any problem, and is alone in taking a tile with only
/// some of the channels.
void pool_by_pixels(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                    std::uint8_t* output);

/// A vector holds a stretch of a line, across pixels. Reduces down and then across, in a buffer of
/// kLineElements, which must hold a window's width twice.
void pool_by_lines(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                   std::uint8_t* output);
inline constexpr std::int64_t kLineElements = 4096;
/// With more channels, its stride across must be 1.
inline constexpr std::int64_t kMostStridedChannels = 31;
/// The output pixels of one line whose windows fit the buffer.
inline std::int64_t most_outputs_by_lines(const PoolProblem& problem) {
  const AxisGeometry& x = problem.geometry.x;
  return (kLineElements / problem.channels - x.window) / x.stride + 1;
}
/// The most pixels in one of its sums, which take in the padding at the sides.
inline std::int64_t pixels_by_lines(const WindowGeometry& geometry) {
  return std::min(geometry.y.window, geometry.y.input) * geometry.x.window;
}

/// A vector holds a stretch of one window, and its lanes are folded at the end. For wide windows.
void pool_by_windows(const PoolProblem& problem, const PoolTile& tile, const std::uint8_t* input,
                     std::uint8_t* output);
inline constexpr std::int64_t kMostChannelsByWindows = 16;

}  // namespace qfuse::detail
