#pragma once

#include <cstdint>
#include <string_view>

#include "lib/context/context_state.h"
#include "lib/tensor/window_geometry.h"
#include "qfuse/pooling.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

enum class PoolKind : std::uint8_t { kMax, kAverage, kAverageWithPadding };

/// A checked pooling of an 8-bit image.
struct PoolProblem {
  PoolKind kind = PoolKind::kMax;
  DataType input_type = DataType::kUInt8;
  DataType output_type = DataType::kUInt8;
  std::int64_t batch = 0;
  std::int64_t channels = 0;
  WindowGeometry geometry{};
  /// For the averages. Only the scalars are read.
  Quantization input{};
  Quantization output{};
  /// In ceil mode: how much of the geometry's padding at the end the caller did not ask for.
  Size2D overhang{0, 0};
  /// The rows and columns of each window that kAverageWithPadding does not count.
  Size2D uncounted{0, 0};

  [[nodiscard]] Shape output_shape() const {
    return {batch, geometry.y.output, geometry.x.output, channels};
  }
};

/// Checks a window against an image's shape, and fills in the problem's sizes.
PoolProblem place_pool(PoolKind kind, const Shape& input, const PoolOptions& options,
                       std::string_view window_name);

/// Picks a route and runs it.
void run_pool(ContextState& state, const PoolProblem& problem, const void* input, void* output);

/// The fastest Highway kernel, on channels `[first_channel, end_channel)` of the output pixels
/// `[first_pixel, end_pixel)`.
struct PoolTile {
  std::int64_t first_pixel = 0;
  std::int64_t end_pixel = 0;
  std::int64_t first_channel = 0;
  std::int64_t end_channel = 0;
};
void pool_tile(PoolProblem problem, const PoolTile& tile, const void* input, void* output);

}  // namespace qfuse::detail
