#include "qfuse/tf/relu.h"

#include <cmath>
#include <optional>

#include "lib/support/guarded.h"
#include "primitives/adapters/tf/inputs.h"
#include "primitives/clip/clamp.h"

namespace qfuse::tf {

using namespace detail;

namespace {

Range relu(const Context& context, std::string_view op, const ConstTensorView& features,
           std::optional<float> max_value, const Floats& min_features, const Floats& max_features,
           const TensorView& activations) {
  const DataType type = features.type;
  check_dense({"features", features}, kIntegerTypes);
  const Range range = ordered_range("min_features", min_features, "max_features", max_features);
  check_type("out_type", activations.type, {type});
  check_elementwise_output({"activations", activations}, {type}, {"features", features});
  clamp_codes({state_of(context), op}, features, activations, snapped_code(0, range, type),
              max_value ? snapped_code(*max_value, range, type) : highest_code(type));
  return range;
}

}  // namespace

Range quantized_relu_x(const Context& context, const ConstTensorView& features,
                       const Floats& max_value, const Floats& min_features,
                       const Floats& max_features, const TensorView& activations) {
  return guarded("QuantizedReluX", [&] {
    const std::span<const float> cap = float_values("max_value", max_value);
    check_shape_is("max_value", max_value.tensor().shape, Shape());
    if (std::isnan(cap[0])) fail("max_value", "is {}, expected a number", cap[0]);
    return relu(context, "QuantizedReluX", features, cap[0], min_features, max_features,
                activations);
  });
}

Range quantized_relu6(const Context& context, const ConstTensorView& features,
                      const Floats& min_features, const Floats& max_features,
                      const TensorView& activations) {
  return guarded("QuantizedRelu6", [&] {
    return relu(context, "QuantizedRelu6", features, 6.F, min_features, max_features, activations);
  });
}

Range quantized_relu(const Context& context, const ConstTensorView& features,
                     const Floats& min_features, const Floats& max_features,
                     const TensorView& activations) {
  return guarded("QuantizedRelu", [&] {
    return relu(context, "QuantizedRelu", features, std::nullopt, min_features, max_features,
                activations);
  });
}

}  // namespace qfuse::tf
