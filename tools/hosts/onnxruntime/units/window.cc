#include "tools/hosts/onnxruntime/units/window.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "qfuse/limits.h"
#include "tools/hosts/onnxruntime/run/frame.h"

namespace qfuse::ort {
namespace {

using Mode = WindowAxis::Mode;

Integers checked_list(const Node& node, std::string_view attribute, std::size_t length,
                      std::int64_t least) {
  Integers values = node.integers(attribute, Integers(length, least));
  if (values.size() != length || std::ranges::min(values) < least ||
      std::ranges::max(values) > limits::kMaxWindow) {
    throw Declined("its " + std::string(attribute) + " are not " + std::to_string(length) +
                   " values from " + std::to_string(least) + " to " +
                   std::to_string(limits::kMaxWindow));
  }
  return values;
}

Mode mode_of(const Node& node, const Integers& pads) {
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return Mode::kExplicit;
  if (std::ranges::max(pads) > 0) throw Declined("it has both pads and auto_pad");
  if (mode == "VALID") return Mode::kExplicit;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER") throw Declined("its auto_pad is unknown");
  return mode == "SAME_UPPER" ? Mode::kSameUpper : Mode::kSameLower;
}

// The odd pixel goes to the end only with SAME_UPPER.
Margins shared_out(std::int64_t total, Mode mode) {
  const std::int64_t before = (mode == Mode::kSameUpper ? total : total + 1) / 2;
  return {before, total - before};
}

// 0 for a negative distance.
std::int64_t steps_to_cover(std::int64_t distance, std::int64_t stride) {
  return (std::max<std::int64_t>(distance, 0) + stride - 1) / stride;
}

}  // namespace

Margins WindowAxis::padding(std::int64_t input) const {
  if (mode == Mode::kExplicit) return pads;
  return shared_out((steps_to_cover(input, stride) - 1) * stride + span() - input, mode);
}

Margins WindowAxis::cut(std::int64_t input) const {
  if (mode == Mode::kExplicit && output == 0) return pads;
  const std::int64_t total =
      (input - 1) * stride + span() + extra - (output > 0 ? output : input * stride);
  return total >= 0 ? shared_out(total, mode) : Margins{0, output > 0 ? total : 0};
}

Layout image_layout_of(const Node& node) {
  const bool is_last =
      node.op == "com.microsoft.NhwcMaxPool" || node.integer("channels_last", 0) != 0;
  return is_last ? Layout::kOnnx : Layout::kChannelsLast;
}

OnnxWindow::OnnxWindow(const Node& node, const Integers& window)
    : rank(static_cast<int>(window.size()) + 2), layout(image_layout_of(node)) {
  const std::size_t count = window.size();
  if (count != 1 && count != 2)
    throw Declined("it has " + std::to_string(count) + " spatial axes, and qfuse takes 1 or 2");
  if (node.integers("kernel_shape", window) != window)
    throw Declined("its kernel_shape is not that of its weights");
  if (std::ranges::min(window) < 1 || std::ranges::max(window) > limits::kMaxWindow)
    throw Declined("its window is empty or too large");
  const Integers steps = checked_list(node, "strides", count, 1);
  const Integers gaps = checked_list(node, "dilations", count, 1);
  const Integers pads = checked_list(node, "pads", 2 * count, 0);
  const Integers extras = checked_list(node, "output_padding", count, 0);
  const Integers outputs = checked_list(node, "output_shape", count, 0);
  for (std::size_t i = 0; i < count; ++i) {
    axes[i + 2 - count] = {mode_of(node, pads),        window[i], steps[i],  gaps[i],
                           {pads[i], pads[count + i]}, extras[i], outputs[i]};
  }
  // The padding can then be negative, and what ONNX Runtime does differs by op and by release.
  for (const WindowAxis& axis : axes) {
    if (axis.mode != Mode::kExplicit && axis.stride > axis.span() + 1 && node.op != "ConvTranspose")
      throw Declined("it has SAME padding, and a stride above its window");
  }
}

Shape OnnxWindow::likely_image(const Declaration& input, std::int64_t channels) const {
  Shape image{1, rank == 3 ? 1 : Declaration::kUnknown, Declaration::kUnknown, channels};
  if (input.has_rank && input.shape.rank() == rank)
    image = as_image(in_layout(input.shape, layout));
  const std::int64_t side = rank == 3 ? 255 : 55;
  return {std::max<std::int64_t>(image[0], 1), image[1] < 1 ? side + axes[0].span() : image[1],
          image[2] < 1 ? side + axes[1].span() : image[2], channels};
}

Shape OnnxWindow::image_of(const Shape& input) const {
  if (input.rank() == rank) return as_image(input);
  throw std::invalid_argument("input has shape " + to_string(in_onnx_order(input, layout)) +
                              ", expected rank " + std::to_string(rank) + " for this window");
}

ConvolutionWindow::ConvolutionWindow(const Node& node, const Integers& window,
                                     const Declaration& input)
    : OnnxWindow(node, window),
      is_transposed(node.op == "ConvTranspose"),
      keeps_size_(!is_transposed && axes[1].mode == Mode::kSameUpper) {
  const Shape likely = likely_image(input, 1);
  for (const int axis : {0, 1}) {
    if (is_transposed) {
      planned_[axis] = axes[axis].cut(likely[1 + axis]);
    } else {
      const auto [before, after] = axes[axis].padding(likely[1 + axis]);
      planned_[axis] = {std::max<std::int64_t>(before, 0), std::max<std::int64_t>(after, 0)};
    }
  }
}

Padding ConvolutionWindow::padding() const {
  if (keeps_size_) return Padding::same();
  const auto& [y, x] = planned_;
  return {y.before, std::max<std::int64_t>(y.after, 0), x.before,
          std::max<std::int64_t>(x.after, 0)};
}

Size2D ConvolutionWindow::output_padding() const {
  return {axes[0].extra - std::min<std::int64_t>(planned_[0].after, 0),
          axes[1].extra - std::min<std::int64_t>(planned_[1].after, 0)};
}

ConvolutionWindow::Fit ConvolutionWindow::fit(int axis, std::int64_t input) const {
  const WindowAxis& along = axes[axis];
  const std::int64_t stride = along.stride;
  if (keeps_size_) return {0, input, 0, steps_to_cover(input, stride)};
  const Margins needed = is_transposed ? along.cut(input) : along.padding(input);
  const Margins planned = planned_[axis];
  const std::int64_t excess = planned.before - needed.before;
  const std::int64_t steps = steps_to_cover(excess, stride);
  Fit fit{};
  if (is_transposed) {
    const std::int64_t of_one_pixel = along.span() + along.extra;
    fit = {.shift = steps,
           .input = 0,
           .first = steps * stride - excess,
           .output = (input - 1) * stride + of_one_pixel - needed.before - needed.after};
    fit.input =
        1 + steps_to_cover(fit.first + fit.output + planned.before + planned.after - of_one_pixel,
                           stride);
  } else {
    const std::int64_t travel = needed.before + input + needed.after - along.span();
    fit = {.shift = steps * stride - excess,
           .input = 0,
           .first = steps,
           .output = travel < 0 ? 0 : travel / stride + 1};
    fit.input =
        (fit.first + fit.output - 1) * stride + along.span() - planned.before - planned.after;
  }
  if (fit.output < 1) {
    throw std::invalid_argument("input has " + std::to_string(input) +
                                " pixels along an axis, expected enough for one pixel of output");
  }
  fit.input = std::max({fit.input, fit.shift + input, std::int64_t{1}});
  return fit;
}

}  // namespace qfuse::ort
