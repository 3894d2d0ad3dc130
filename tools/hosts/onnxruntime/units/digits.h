#pragma once

#include <cstdint>
#include <vector>

#include "qfuse/block_weights.h"
#include "tools/hosts/onnxruntime/layer.h"
#include "tools/hosts/onnxruntime/run/frame.h"

namespace qfuse::ort {

/// Floats times weights in blocks, where a model does not permit 8-bit input. Each value gets 8-bit
/// digits: its code, the code of what that leaves, and so on. The digits go through the layer as
/// rows of their own, and their results are added.
///
/// A row gets two digits, and two more for as long as what is left of it is above kTolerance of the
/// whole. Both norms weigh each value by the norm of the weights that it multiplies, so an outlier
/// that meets small weights cannot hide its neighbours.
class DigitProduct {
 public:
  /// Two digits of a block leave at most about 5e-5 of its norm.
  static constexpr double kTolerance = 6e-5;

  /// `layer` has the `weights`, and no bias.
  DigitProduct(const Context& context, Layer layer, const BlockWeights& weights,
               std::vector<float> bias);

  [[nodiscard]] Shape output_shape(const Shape& input) const { return layer_.output_shape(input); }
  void run(Frame& frame, const ConstTensorView& input, const TensorView& output) const;

 private:
  struct Band;

  /// Adds the product of the next two digits to `sums`, and leaves the rest in the band.
  void add_two_digits(const Band& band, const float* values, float* sums, bool is_first) const;
  [[nodiscard]] double squared_norm(const float* row) const;

  Context context_;
  Layer layer_;
  std::vector<float> bias_;
  /// For each index of the depth, with the largest as 1.
  std::vector<float> weight_norms_;
};

}  // namespace qfuse::ort
