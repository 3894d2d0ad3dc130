#include "tools/onnxruntime/provider/units/window.h"

#include <algorithm>
#include <string>

#include "qfuse/limits.h"

namespace qfuse::ort {
namespace {

Size2D to_pair(const Integers& values, std::int64_t absent) {
  return values.size() == 1 ? Size2D{absent, values[0]} : Size2D{values[0], values[1]};
}

Integers checked_list(const Node& node, std::string_view attribute, std::size_t length,
                      std::int64_t absent) {
  Integers values = node.integers(attribute, Integers(length, absent));
  if (values.size() != length || std::ranges::min(values) < absent ||
      std::ranges::max(values) > limits::kMaxWindow) {
    throw Declined("its " + std::string(attribute) + " are not " + std::to_string(length) +
                   " values from " + std::to_string(absent) + " to " +
                   std::to_string(limits::kMaxWindow));
  }
  return values;
}

// The odd pixel goes to the end, or else to the start.
Padding shared_out(Size2D total, bool odd_at_end) {
  const std::int64_t top = (total.height + !odd_at_end) / 2;
  const std::int64_t left = (total.width + !odd_at_end) / 2;
  return {top, total.height - top, left, total.width - left};
}

}  // namespace

OnnxWindow::OnnxWindow(const Node& of_node, const Integers& window)
    : node(of_node), rank(static_cast<int>(window.size()) + 2) {
  if (rank != 3 && rank != 4)
    throw Declined("it has " + std::to_string(window.size()) +
                   " spatial axes, and qfuse takes 1 or 2");
  if (node.integers("kernel_shape", window) != window)
    throw Declined("its kernel_shape is not that of its weights");
  if (std::ranges::min(window) < 1 || std::ranges::max(window) > limits::kMaxWindow)
    throw Declined("its window is empty or too large");
  size = to_pair(window, 1);
  strides = pair("strides", 1);
  dilations = pair("dilations", 1);
}

Size2D OnnxWindow::pair(std::string_view attribute, std::int64_t absent) const {
  return to_pair(checked_list(node, attribute, rank - 2, absent), absent);
}

Padding OnnxWindow::explicit_padding() const {
  const Integers pads = checked_list(node, "pads", 2 * static_cast<std::size_t>(rank - 2), 0);
  return rank == 3 ? Padding{0, 0, pads[0], pads[1]} : Padding{pads[0], pads[2], pads[1], pads[3]};
}

Size2D OnnxWindow::image_size(const Declaration& input) const {
  const auto along = [&](int axis) {
    return input.has_rank && input.shape.rank() == rank ? input.shape[axis] : Declaration::kUnknown;
  };
  return {rank == 3 ? 1 : along(2), along(rank - 1)};
}

Padding OnnxWindow::padding(const Declaration& input) const {
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return explicit_padding();
  if (mode == "VALID") return Padding::valid();
  if (mode == "SAME_UPPER") return Padding::same();
  if (mode != "SAME_LOWER") throw Declined("its auto_pad is unknown");
  const auto total = [](std::int64_t image, std::int64_t reach, std::int64_t stride) {
    if (stride > 1 && image < 1)
      throw Declined("it has SAME_LOWER padding and a stride, and the image's size is open");
    return std::max<std::int64_t>(reach - 1 - (stride > 1 ? (image - 1) % stride : 0), 0);
  };
  const Size2D image = image_size(input);
  return shared_out({total(image.height, span().height, strides.height),
                     total(image.width, span().width, strides.width)},
                    false);
}

Padding OnnxWindow::cut(const Declaration& input, Size2D& output_padding) const {
  const std::string mode = node.text("auto_pad", "NOTSET");
  const Integers wanted = node.integers("output_shape");
  const bool is_same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  if (wanted.empty() && !is_same) return padding(input);
  // What there is beyond `input * stride` pixels.
  Size2D total{span().height + output_padding.height - strides.height,
               span().width + output_padding.width - strides.width};
  if (!wanted.empty()) {
    const Size2D image = image_size(input);
    if (std::ssize(wanted) != rank - 2 || std::min(image.height, image.width) < 1 ||
        std::max(image.height, image.width) > limits::kMaxElements) {
      throw Declined("it has an output_shape, and the input's size is open or of another rank");
    }
    const Size2D output = pair("output_shape", 1);
    total.height += image.height * strides.height - output.height;
    total.width += image.width * strides.width - output.width;
    output_padding.height -= std::min<std::int64_t>(total.height, 0);
    output_padding.width -= std::min<std::int64_t>(total.width, 0);
  }
  return shared_out(
      {std::max<std::int64_t>(total.height, 0), std::max<std::int64_t>(total.width, 0)},
      mode == "SAME_UPPER");
}

Shape OnnxWindow::likely_image(const Declaration& input, std::int64_t channels) const {
  const bool has_batch = input.has_rank && input.shape.rank() == rank && input.shape[0] > 0;
  const Size2D image = image_size(input);
  const std::int64_t side = rank == 3 ? 255 : 55;
  return {has_batch ? input.shape[0] : 1, image.height < 0 ? side + span().height : image.height,
          image.width < 0 ? side + span().width : image.width, channels};
}

}  // namespace qfuse::ort
