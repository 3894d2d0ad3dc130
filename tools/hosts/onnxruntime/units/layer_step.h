#pragma once

#include <cstdint>
#include <optional>

#include "tools/hosts/onnxruntime/run/frame.h"
#include "tools/hosts/onnxruntime/units/ending.h"
#include "tools/hosts/onnxruntime/units/window.h"

namespace qfuse::ort {

/// A tensor that a product multiplies. Its scale and zero point may only be known when it runs.
struct Factor {
  /// A float32 tensor is quantized as by DynamicQuantizeLinear, if `by_range` is set. The scale
  /// that comes back is not negative, but may be no finite number.
  ConstTensorView read(Frame& frame, const Context& context, Layout layout) const;
  [[nodiscard]] bool is_output_of(const Node& node) const {
    return node.outputs == std::vector{codes.value, scale, zero_point};
  }

  Codes codes{};
  ValueId scale = kNoValue;
  ValueId zero_point = kNoValue;
  bool by_range = false;
  /// With `by_range`, each row gets a range of its own.
  bool by_rows = false;
  /// Gemm takes a vector for one row.
  int least_rank = 0;
};

/// A layer with constant weights, and the nodes that were fused into it.
struct FusedLayer {
  Layer layer;
  Factor input;
  Ending ending;
  /// Of a convolution.
  std::optional<ConvolutionWindow> window{};
};

/// Packs the layer's `weights` for an input of about `likely_shape`, and makes the unit.
Unit finish_layer(Match& match, const FusedLayer& fused, const Shape& likely_shape,
                  std::int64_t weights);

/// Notes that the unit can take a range for each row, if all of `input` is from one node.
void offer_rows(Claims& claims, const Unit& unit, const Factor& input);

/// The declared shape of a matmul's input, with a common number of rows where it is open.
Shape likely_matrix(const Declaration& input, std::int64_t depth, bool transposed = false);

/// What a NaN or an infinity in a dynamic range makes of all outputs.
void fill_with_nan(const TensorView& output);

}  // namespace qfuse::ort
