#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tools/hosts/onnxruntime/units/coded.h"

// The inputs and outputs of the units that take floats as well as quantized values.

namespace qfuse::ort {

/// A constant, or what QuantizeLinear and DequantizeLinear nodes make of one. ONNX Runtime does not
/// fold those.
struct Folded {
  [[nodiscard]] ConstTensorView view() const { return {bytes.data(), type, shape}; }

  DataType type;
  Shape shape;
  std::vector<std::byte> bytes;
};

/// Adds the nodes that it has computed to `nodes`. Nothing else reads their outputs.
std::optional<Folded> fold(const Match& match, ValueId value, std::vector<const Node*>& nodes);

/// A tensor that a unit reads. It is a value of the run, unless it has been folded.
struct Operand {
  explicit operator bool() const { return codes.value != kNoValue; }
  [[nodiscard]] const Shape& shape(const Frame& frame) const {
    return folded ? folded->shape : frame.shape(codes.value);
  }
  [[nodiscard]] ConstTensorView read(Frame& frame, Layout layout = Layout::kOnnx,
                                     int rank = 0) const;

  Codes codes{};
  std::shared_ptr<const Folded> folded{};
};

/// As coded_input(), but folds a QuantizeLinear of a constant.
Operand coded_operand(Match& match, int index);
/// Reads float32 or float16, or the 8-bit values that it is dequantized from.
Codes float_input(Match& match, ValueId value);
/// A weight or a bias, which may be left out.
Operand float_parameter(Match& match, ValueId value);
/// Covers the QuantizeLinear that alone reads `value`, if there is one that qfuse can do.
Codes float_output(Match& match, ValueId value);

/// Whether one of qfuse's units writes it, perhaps but for a DequantizeLinear in between.
bool follows_a_unit(const Match& match, ValueId value);
/// Declines unless one of the values follows a unit.
void check_follows_a_unit(const Match& match, std::initializer_list<ValueId> values);

/// Finishes a unit that is worth taking by itself only if both tensors are quantized.
Unit finish_float_unit(Match& match, const Codes& input, const std::vector<Codes>& results,
                       Layout layout, std::function<void(Frame&)> run);

/// Between any two float or 8-bit types of which one is float32.
void convert(const Context& context, const ConstTensorView& from, const TensorView& to);
ConstTensorView as_float32(Frame& frame, const Context& context, const ConstTensorView& tensor);
/// Calls `compute` with room for the output as float32, and converts that if it has another type.
void through_float32(Frame& frame, const Context& context, const TensorView& output,
                     const std::function<void(const TensorView&)>& compute);

/// An attribute's axis, which may count from the end. Throws if the shape lacks it.
int axis_in(const Shape& shape, std::int64_t axis);
/// The axes from `axis` on as one.
Shape as_rows(const Shape& shape, int axis);
/// Calls `on_rows` with both tensors transposed so that `axis` is their last.
void along_axis(Frame& frame, const Context& context, const ConstTensorView& input,
                const TensorView& output, int axis,
                const std::function<void(const ConstTensorView&, const TensorView&)>& on_rows);

}  // namespace qfuse::ort
