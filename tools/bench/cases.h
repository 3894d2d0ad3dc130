#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/window.h"

namespace qfuse::bench {

/// An op at one shape, which is the `OP/SHAPE` of a benchmark's name.
struct Case {
  std::string name{};
  std::string op{};
  /// The numbers between the x's. Of an image's size it has the height.
  std::vector<std::int64_t> dims{};
  /// Of the image of a convolution.
  std::int64_t width = 1;
  Size2D kernel{1, 1};
  Size2D stride{1, 1};
  std::int64_t multiplier = 1;
  std::int64_t groups = 1;
  /// The image is not padded.
  bool valid = false;
  /// The input does not come from a ReLU, so it has a zero point.
  bool input_zero_point = false;
  /// No ReLU follows, so the output has a zero point.
  bool linear = false;
  bool residual = false;
  /// The axis of clip's bounds, or none for one pair of bounds.
  std::optional<int> axis{};
  /// ReluX on quint8 instead of qint32.
  bool bytes = false;
  /// The weights of a one-call matmul are `[N, K]`.
  bool transposed = false;
  /// The second operand of add has one channel.
  bool broadcast = false;
  /// The number of inputs of concat, and whether they are quantized as its output is.
  std::int64_t pieces = 2;
  bool copy = false;
  /// The label of a real layer, whose input and weights replace the random ones.
  std::string captured{};

  /// On each side.
  [[nodiscard]] Size2D padding() const {
    return valid ? Size2D{0, 0} : Size2D{(kernel.height - 1) / 2, (kernel.width - 1) / 2};
  }
  [[nodiscard]] bool is_convolution() const { return op == "depthwise" || op == "convolution"; }
  [[nodiscard]] bool is_matmul() const { return op == "matmul" || op == "cache"; }
  [[nodiscard]] bool has_weights() const { return is_matmul() || is_convolution(); }
};

/// Throws std::invalid_argument, with the right spelling, if `name` is no case.
[[nodiscard]] Case parse_case(const std::string& name);

/// One line per op, with the spelling of its shapes.
[[nodiscard]] std::string spellings();

/// The names of the cases that run by default.
[[nodiscard]] std::vector<std::string> standard_cases();

}  // namespace qfuse::bench
