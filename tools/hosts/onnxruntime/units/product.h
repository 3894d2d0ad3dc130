#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tools/hosts/onnxruntime/units/layer_step.h"

namespace qfuse::ort {

/// Constant weights. They borrow from the graph, unless they had 4 bits.
struct Weights {
  [[nodiscard]] ConstTensorView view(const Shape& as_shape, int channel_axis) const;

  DataType type = DataType::kInt8;
  Shape shape{};
  const void* data = nullptr;
  std::vector<std::int8_t> widened{};
  std::vector<float> scales{};
  std::vector<std::int32_t> zero_points{};
  /// Of the scales and zero points, where the model names it.
  std::optional<int> axis{};
};

/// A convolution or matmul in any of ONNX's forms. The steps are read in the order of the methods.
class Product {
 public:
  explicit Product(Match& match);

  /// The rank of the second operand if it is a constant, else -1.
  [[nodiscard]] int rank_of_weights() const;
  const Weights& read_weights();
  /// `alpha` scales the sums, and `beta` a real bias, as in Gemm.
  void read_ending(const Channels& channels, float alpha = 1, float beta = 1);
  /// In its place, for a product within a node.
  void read_own_bias(const Channels& channels);
  /// Takes in the DynamicQuantizeLinear that serves this product alone.
  void absorb_quantization();

  [[nodiscard]] std::optional<ConstTensorView> bias() const;
  [[nodiscard]] bool has_float_input() const { return input.codes.type == DataType::kFloat32; }
  [[nodiscard]] bool is_symmetric() const;
  /// The layer of an earlier node with the same constants and `attributes`, or else a new one.
  Layer share(const Integers& attributes, const std::function<Layer()>& make) const;

  /// In place of the methods above, for a second operand that comes with each run.
  Unit finish_with_two_factors();

  Factor input;
  Ending ending;

 private:
  /// Where an op has each input, or -1.
  struct Signature {
    int scale = -1, zero_point = -1;
    int weights = 1, weight_scale = -1, weight_zero_point = -1;
    int bias = -1, output_scale = -1, output_zero_point = -1;
    bool is_qdq = false;
  };

  static Signature signature_of(const Node& node);
  [[nodiscard]] ValueId operand(int index) const { return match_.anchor.input(index); }
  [[nodiscard]] bool gives_sums() const {
    return !signature_.is_qdq && signature_.weight_scale < 0;
  }
  [[nodiscard]] bool quantizes_only_weights() const;
  Factor read_factor(int codes, int scale, int zero_point, const char* role);
  [[nodiscard]] bool is_bias(ValueId value, const Channels& channels) const;
  std::vector<float> read_bias(const Channels& channels);

  Match& match_;
  Signature signature_;
  Weights weights_;
  std::vector<std::int32_t> code_bias_;
};

}  // namespace qfuse::ort
