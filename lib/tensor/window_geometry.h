#pragma once

#include <cstdint>
#include <string_view>

#include "qfuse/tensor.h"
#include "qfuse/window.h"

namespace qfuse::detail {

/// How a window slides over an image, as the caller states it.
struct Window {
  Size2D size{};
  Size2D strides{};
  Size2D dilations{};
  Padding padding{};
};

/// A window placed along one axis of an image.
struct AxisGeometry {
  std::int64_t input = 1;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
  std::int64_t output = 1;

  [[nodiscard]] std::int64_t span() const { return (window - 1) * dilation + 1; }
  [[nodiscard]] bool is_pointwise() const { return window == 1 && stride == 1 && output == input; }
  /// Whether some output has all its taps in the padding.
  [[nodiscard]] bool has_empty_window() const;
};

struct WindowGeometry {
  AxisGeometry y{};
  AxisGeometry x{};
};

/// Refuses sizes, strides and dilations below 1, negative padding, and what is past the limits.
void check_window(const Window& window, std::string_view size_name,
                  std::string_view padding_name = "padding");

/// Places a checked window on an NHWC image, whose shape it checks.
WindowGeometry place_window(const Window& window, std::string_view size_name, const Shape& image,
                            std::string_view image_name = "input");

}  // namespace qfuse::detail
