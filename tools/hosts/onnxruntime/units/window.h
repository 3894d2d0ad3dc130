#pragma once

#include <array>
#include <cstdint>

#include "qfuse/window.h"
#include "tools/hosts/onnxruntime/run/unit.h"

namespace qfuse::ort {

/// Pixels before and after an image along one axis. ONNX Runtime's may be negative.
struct Margins {
  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// A window along one axis. What it says of an input's size is what ONNX Runtime does.
struct WindowAxis {
  enum class Mode : std::uint8_t { kExplicit, kSameUpper, kSameLower };

  [[nodiscard]] std::int64_t span() const { return (window - 1) * dilation + 1; }
  /// For a window that slides over the input.
  [[nodiscard]] Margins padding(std::int64_t input) const;
  /// What a transposed convolution cuts off its output.
  [[nodiscard]] Margins cut(std::int64_t input) const;

  Mode mode = Mode::kExplicit;
  std::int64_t window = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Margins pads{};
  /// A transposed convolution's `output_padding`, and its `output_shape` or 0.
  std::int64_t extra = 0;
  std::int64_t output = 0;
};

/// The attributes of a convolution or a pooling. One spatial axis becomes an image's width.
struct OnnxWindow {
  /// `window` has the size along each spatial axis.
  OnnxWindow(const Node& node, const Integers& window);

  [[nodiscard]] Size2D size() const { return {axes[0].window, axes[1].window}; }
  [[nodiscard]] Size2D strides() const { return {axes[0].stride, axes[1].stride}; }
  [[nodiscard]] Size2D dilations() const { return {axes[0].dilation, axes[1].dilation}; }
  /// As qfuse's `[N, H, W, C]`: the declared shape, with a common size where that is open.
  [[nodiscard]] Shape likely_image(const Declaration& input, std::int64_t channels) const;
  /// The same for the shape of a tensor in `layout`. Throws if that has another rank.
  [[nodiscard]] Shape image_of(const Shape& input) const;

  /// Of the tensors.
  int rank;
  /// The one in which their channels are last.
  Layout layout;
  /// Height and width.
  std::array<WindowAxis, 2> axes;
};

/// kOnnx for a node that ONNX Runtime saved with its channels last, and else kChannelsLast.
Layout image_layout_of(const Node& node);

/// A convolution op has one padding for all sizes, while ONNX's may depend on the size
/// or surround an empty image. The op can still do any of those on a copy of the input with a
/// border, if its output is then cropped.
class ConvolutionWindow : public OnnxWindow {
 public:
  /// How the op runs on one size, along one axis.
  struct Fit {
    /// The copy has `input` pixels, with the original from `shift` on.
    std::int64_t shift;
    std::int64_t input;
    /// The result has `output` pixels, from the op's `first` on.
    std::int64_t first;
    std::int64_t output;
  };

  /// The op's padding is the one that the declared shape needs.
  ConvolutionWindow(const Node& node, const Integers& window, const Declaration& input);

  [[nodiscard]] Padding padding() const;
  [[nodiscard]] Size2D output_padding() const;
  [[nodiscard]] Fit fit(int axis, std::int64_t input) const;

  bool is_transposed;

 private:
  bool keeps_size_;
  /// A negative `after` is further output padding.
  std::array<Margins, 2> planned_;
};

}  // namespace qfuse::ort
