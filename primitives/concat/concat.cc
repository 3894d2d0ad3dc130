#include "qfuse/concat.h"

#include "lib/support/guarded.h"
#include "primitives/concat/join.h"

namespace qfuse {

using namespace detail;

Shape concat_output_shape(std::span<const ConstTensorView> inputs, int axis) {
  return guarded("concat_output_shape", [&] {
    return joined_shape("inputs", inputs,
                        resolve_axis("axis", axis, first_shape("inputs", inputs)));
  });
}

void concat(const Context& context, std::span<const ConstTensorView> inputs, int axis,
            const TensorView& output) {
  guarded("concat", [&] {
    const int along = resolve_axis("axis", axis, first_shape("inputs", inputs));
    const TensorArgument to("output", output);
    check_shape_is("output", output.shape, joined_shape("inputs", inputs, along));
    check_dense(to, kAllTypes);
    check_per_tensor(to, ScaleUse::kDivisor);
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const ItemName name("inputs", index);
      const TensorArgument from(name, inputs[index]);
      check_dense(from, kAllTypes);
      check_per_tensor(from, ScaleUse::kFactor);
      check_disjoint(to, from);
    }
    const auto conversion = [&](std::size_t index) -> std::optional<TensorConversion> {
      const ConstTensorView& input = inputs[index];
      const bool same_codes = input.quantization.scale == output.quantization.scale &&
                              input.quantization.zero_point == output.quantization.zero_point;
      if (input.type == output.type && (same_codes || is_real(input.type))) {
        return std::nullopt;
      }
      return TensorConversion{standard_conversion(input.type, output.type),
                              standard_affine({"inputs", input}, to, 0)};
    };
    join(state_of(context), "concat", inputs, along, conversion, output);
  });
}

}  // namespace qfuse
