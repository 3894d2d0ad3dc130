#include "lib/tensor/window_geometry.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "lib/tensor/checks.h"
#include "qfuse/limits.h"

namespace qfuse::detail {
namespace {

void check_extents(std::string_view name, std::initializer_list<std::int64_t> values,
                   std::int64_t least) {
  for (const std::int64_t value : values) {
    if (value < least) fail(name, "has the size {}, expected at least {}", value, least);
    if (value > limits::kMaxWindow) {
      unsupported(name, "has the size {}, the limit is {}", value, limits::kMaxWindow);
    }
  }
}

AxisGeometry place(AxisGeometry axis, bool keep_size, std::string_view size_name) {
  if (keep_size) {
    const std::int64_t last_start = (divide_up(axis.input, axis.stride) - 1) * axis.stride;
    const std::int64_t total = std::max<std::int64_t>(0, last_start + axis.span() - axis.input);
    axis.before = total / 2;
    axis.after = total - axis.before;
  }
  const std::int64_t padded = axis.before + axis.input + axis.after;
  if (axis.span() > padded) {
    fail(size_name, "spans {} pixels, expected at most {} (the padded input)", axis.span(), padded);
  }
  const std::int64_t travel = padded - axis.span();
  axis.output = (axis.stride == 1 ? travel : travel / axis.stride) + 1;
  return axis;
}

}  // namespace

bool AxisGeometry::has_empty_window() const {
  if (output > 0 && (output - 1) * stride - before >= input) return true;
  // A window that starts before the image may also step over it.
  for (std::int64_t start = -before, left = output; start < 0 && left > 0;
       start += stride, --left) {
    const std::int64_t first_tap = divide_up(-start, dilation);
    if (first_tap >= window || start + first_tap * dilation >= input) return true;
  }
  return false;
}

void check_window(const Window& window, std::string_view size_name, std::string_view padding_name) {
  check_extents(size_name, {window.size.height, window.size.width}, 1);
  check_extents("strides", {window.strides.height, window.strides.width}, 1);
  check_extents("dilations", {window.dilations.height, window.dilations.width}, 1);
  const Padding& padding = window.padding;
  check_extents(padding_name, {padding.top, padding.bottom, padding.left, padding.right}, 0);
  const std::int64_t largest = std::max({padding.top, padding.bottom, padding.left, padding.right});
  if (padding.keep_size && largest != 0) {
    fail(padding_name, "has the size {} and keep_size, expected one or the other", largest);
  }
}

WindowGeometry place_window(const Window& window, std::string_view size_name, const Shape& image,
                            std::string_view image_name) {
  check_image_rank(image_name, image);
  check_shape(image_name, image);
  if (image[1] == 0 || image[2] == 0 || image[3] == 0) {
    fail(image_name, "has shape {}, expected only the batch to be empty", to_string(image));
  }
  const Padding& padding = window.padding;
  return {.y = place({image[1], window.size.height, window.strides.height, window.dilations.height,
                      padding.top, padding.bottom},
                     padding.keep_size, size_name),
          .x = place({image[2], window.size.width, window.strides.width, window.dilations.width,
                      padding.left, padding.right},
                     padding.keep_size, size_name)};
}

}  // namespace qfuse::detail
