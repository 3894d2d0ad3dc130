#pragma once

#include <cstdint>

#include "lib/support/fail.h"
#include "lib/tensor/checks.h"
#include "qfuse/convolution.h"

namespace qfuse::detail {

/// Where a filter has each of its axes. The width follows the height.
struct FilterAxes {
  int height;
  int input;
  int output;
};

inline FilterAxes axes_of(FilterLayout layout) {
  switch (layout) {
    case FilterLayout::kHWIO:
      return {0, 2, 3};
    case FilterLayout::kOIHW:
      return {2, 1, 0};
    case FilterLayout::kOHWI:
      return {1, 3, 0};
  }
  fail("layout", "is {}, expected a value of FilterLayout", static_cast<int>(layout));
}

/// The elements from one index along `axis` to the next.
inline std::int64_t step_along(const Shape& filter, int axis) {
  std::int64_t elements = 1;
  for (int inner = axis + 1; inner < filter.rank(); ++inner) elements *= filter[inner];
  return elements;
}

inline void check_filter(const TensorArgument& filter) {
  check_image_rank(filter.name, filter.shape);
  check_supported_type(filter.name, filter.type, {DataType::kInt8, DataType::kUInt8});
  if (check_dense(filter, {DataType::kInt8, DataType::kUInt8}) == 0) {
    fail(filter.name, "has shape {}, expected no empty dimension", to_string(filter.shape));
  }
}

}  // namespace qfuse::detail
