#pragma once

#include <cstdint>
#include <span>

#include "qfuse/quantize.h"
#include "tools/hosts/python/core/array.h"

namespace qfuse::python {

/// New arrays for the scales and zero points that an op finds.
class DynamicResults {
 public:
  DynamicResults(const Shape& shape, Granularity granularity)
      : count_(scale_count(shape, granularity)),
        scales_({nb::none(), nb::none(), DataType::kFloat32}, {static_cast<std::int64_t>(count_)}),
        points_({nb::none(), nb::none(), DataType::kInt32}, scales_.view.shape) {}

  [[nodiscard]] std::span<float> scales() const {
    return {static_cast<float*>(scales_.view.data), count_};
  }
  [[nodiscard]] std::span<std::int32_t> zero_points() const {
    return {static_cast<std::int32_t*>(points_.view.data), count_};
  }
  /// The arguments of the class Quantization, for what the op has returned.
  [[nodiscard]] nb::tuple fields(const Quantization& used) const {
    if (used.scales.empty()) return nb::make_tuple(used.scale, used.zero_point);
    return nb::make_tuple(scales_.object, points_.object, used.axis.value_or(-1));
  }

 private:
  std::size_t count_;
  Array scales_;
  Array points_;
};

}  // namespace qfuse::python
