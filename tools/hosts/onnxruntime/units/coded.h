#pragma once

#include <algorithm>
#include <span>

#include "tools/hosts/onnxruntime/graph/match.h"
#include "tools/hosts/onnxruntime/run/frame.h"

// What the units without weights share.

namespace qfuse::ort {

/// Whether the node is one of ONNX Runtime's that take codes, each with a scale and a zero point.
inline bool is_operator_form(const Node& node) {
  return node.op.starts_with("com.microsoft.QLinear");
}

/// The node's input number `index`, in the operator form or the QDQ form.
inline Codes coded_input(Match& match, int index = 0) {
  const Node& node = match.anchor;
  if (!is_operator_form(node)) return match.dequantized(node.input(index), "an input");
  return match.use(
      match.codes(node.input(3 * index), node.input(3 * index + 1), node.input(3 * index + 2)));
}

/// The output of a node with so many inputs. `real` is its output in the QDQ form.
inline Codes coded_output(Match& match, ValueId real, int inputs = 1) {
  const Node& node = match.anchor;
  if (!is_operator_form(node)) return match.quantized(real);
  return match.codes(node.output(), node.input(3 * inputs), node.input(3 * inputs + 1));
}

inline bool have_one_format(const Codes& a, const Codes& b) {
  return a.type == b.type && a.quantization.scale == b.quantization.scale &&
         a.quantization.zero_point == b.quantization.zero_point;
}

inline ConstTensorView read_codes(Frame& frame, const Codes& codes, Layout layout, int rank = 0) {
  ConstTensorView tensor = frame.read(codes.value, layout, rank);
  tensor.quantization = codes.quantization;
  return tensor;
}

inline TensorView write_codes(Frame& frame, const Codes& codes, const Shape& shape, Layout layout) {
  TensorView tensor = frame.write(codes.value, codes.type, shape, layout);
  tensor.quantization = codes.quantization;
  return tensor;
}

/// The rank that tensors broadcast to, and the layout that spares the largest a transposition.
struct CommonForm {
  CommonForm(const Frame& frame, std::span<const Codes> tensors) {
    std::int64_t largest = -1;
    for (const Codes& tensor : tensors) rank = std::max(rank, frame.shape(tensor.value).rank());
    for (const Codes& tensor : tensors) {
      const Shape& shape = frame.shape(tensor.value);
      const Layout own = frame.layout(tensor.value);
      // Among equals the channels stay last, since a convolution is likely to follow.
      const std::int64_t weight = 2 * shape.elements() + (own == Layout::kChannelsLast);
      if (shape.rank() < rank || weight <= largest) continue;
      largest = weight;
      layout = own;
    }
  }

  int rank = 0;
  Layout layout = Layout::kOnnx;
};

}  // namespace qfuse::ort
