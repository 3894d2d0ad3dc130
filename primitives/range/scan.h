#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "lib/support/function_ref.h"
#include "lib/threads/executor.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// What a scan found. If it found no number, `min` is above `max`.
struct Extremes {
  /// Of `(element - zero point) * scale`.
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double least_element = std::numeric_limits<double>::infinity();
};

/// Writes the scales, none negative, and the zero points of `count` channels from `first` on.
using ChannelScales =
    FunctionRef<void(std::int64_t first, std::int64_t count, double* scales, double* zero_points)>;

/// Reads a checked tensor once, skipping NaNs. Elements are compared in their own type, so that
/// only each channel's extremes are scaled.
Extremes scan(const Executor& executor, const ConstTensorView& input, std::optional<int> axis,
              ChannelScales scales);

/// The same with scale 1 and zero point 0.
Extremes scan(const Executor& executor, const ConstTensorView& input);

}  // namespace qfuse::detail
