#pragma once

#include <cstdint>

#include "qfuse/window.h"
#include "tools/onnxruntime/provider/graph/graph.h"

namespace qfuse::ort {

/// The attributes of a convolution or a pooling. One spatial axis becomes an image's width.
struct OnnxWindow {
  /// `window` has the size along each spatial axis.
  OnnxWindow(const Node& node, const Integers& window);

  /// Reads `pads` or `auto_pad`, for a window that slides over the input.
  [[nodiscard]] Padding padding(const Declaration& input) const;
  /// The same with `output_shape`, for a transposed convolution. May add to `output_padding`.
  [[nodiscard]] Padding cut(const Declaration& input, Size2D& output_padding) const;

  [[nodiscard]] Size2D pair(std::string_view attribute, std::int64_t absent) const;
  [[nodiscard]] Size2D span() const {
    return {(size.height - 1) * dilations.height + 1, (size.width - 1) * dilations.width + 1};
  }
  /// As qfuse's `[N, H, W, C]`: the declared shape, with a common size where that is open.
  [[nodiscard]] Shape likely_image(const Declaration& input, std::int64_t channels) const;

  const Node& node;
  /// Of the tensors.
  int rank;
  Size2D size;
  Size2D strides;
  Size2D dilations;

 private:
  [[nodiscard]] Padding explicit_padding() const;
  /// Declaration::kUnknown where it is open.
  [[nodiscard]] Size2D image_size(const Declaration& input) const;
};

}  // namespace qfuse::ort
