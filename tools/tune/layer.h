#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "qfuse/key.h"

namespace qfuse::tune {

/// A call of a convolution or matmul, as the key in a trace describes it.
struct Layer : ProductCall {
  [[nodiscard]] double multiply_adds() const {
    const double matrices = kind == Kind::kOneCallMatMul ? static_cast<double>(weights[0]) : 1;
    return rows_of(output.shape) * elements(weights) / matrices * (gated ? 2 : 1);
  }
  /// Of the input, the weights, the residual and the output together.
  [[nodiscard]] double bytes() const {
    const auto of = [](const TensorSpec& spec) {
      return elements(spec.shape, spec.row_stride) * static_cast<double>(size_of(spec.type));
    };
    return of(input) + elements(weights) + of(output) + (plan.residual ? of(*plan.residual) : 0);
  }
  /// What tells the sizes of one op's calls apart.
  [[nodiscard]] double size() const { return rows_of(output.shape); }

  /// Equal for all calls of one op, which share its weights.
  std::string identity;

 private:
  static double rows_of(const Shape& shape) {
    double rows = 1;
    for (int axis = 0; axis + 1 < shape.rank(); ++axis) rows *= static_cast<double>(shape[axis]);
    return rows;
  }
  static double elements(const Shape& shape, std::int64_t row_stride = 0) {
    return rows_of(shape) * static_cast<double>(std::max(shape[shape.rank() - 1], row_stride));
  }
};

/// Whether it starts as the key of a convolution or matmul does.
inline bool is_product(std::string_view key) {
  const std::string_view op = key.substr(0, key.find(' '));
  return op == "convolution" || op == "matmul" || op == "one_call_matmul";
}

/// Returns nothing for a key that is garbled, has an empty tensor, or is another op's.
inline std::optional<Layer> parse_layer(std::string_view key) {
  const std::optional<ProductCall> call = call_of_key(key);
  if (!call || call->input.shape.elements() == 0 || call->output.shape.elements() == 0) return {};
  return Layer{*call, key_up_to(key, KeyPart::kWeights)};
}

}  // namespace qfuse::tune
