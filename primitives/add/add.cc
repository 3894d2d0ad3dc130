#include "qfuse/add.h"

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/tensor/range_math.h"
#include "primitives/add/add_kernel.h"
#include "primitives/add/float_pairs.h"
#include "primitives/add/pairs.h"
#include "primitives/elementwise/call.h"

namespace qfuse {

using namespace detail;

namespace {

// Keeps both terms finite in float32, so that their sum is never NaN.
constexpr double kLargestScaleRatio = 1e30;

void check_clip(const Activation& activation) {
  if (activation.kind != Activation::Kind::kClip) {
    unsupported("activation", "is not a clip, which is all that add fuses");
  }
  if (!(activation.low <= activation.high)) {
    fail("activation", "clips to {} and {}, expected numbers in order", activation.low,
         activation.high);
  }
}

Addend addend_of(const TensorArgument& input, float output_scale) {
  const double ratio = static_cast<double>(input.quantization.scale) / output_scale;
  if (ratio > kLargestScaleRatio) {
    unsupported(input.name, "has the scale {}, the limit is {} times the output's ({})",
                input.quantization.scale, kLargestScaleRatio, output_scale);
  }
  const std::uint8_t flip = sign_flip(input.type);
  return {flip, static_cast<float>(input.quantization.zero_point + flip),
          static_cast<float>(ratio)};
}

}  // namespace

Shape add_output_shape(const Shape& a, const Shape& b) {
  return guarded("add_output_shape", [&] { return broadcast_shape(a, b); });
}

void add(const Context& context, const ConstTensorView& a, const ConstTensorView& b,
         const TensorView& output, const AddOptions& options) {
  guarded("add", [&] {
    check_pair(a, b, output);
    check_clip(options.activation);
    const ElementwiseCall call{state_of(context), "add"};
    if (output.type == DataType::kFloat32) {
      return call.run("floats", {"output", output}, [&] {
        for_each_pair(call.state.executor, a, b, output,
                      [&](auto... stretch) { add_floats(options.activation, stretch...); });
      });
    }

    const float scale = output.quantization.scale;
    const std::int32_t zero_point = output.quantization.zero_point;
    const auto bound = [&](float real) {
      return static_cast<std::int16_t>(code_of(real, scale, zero_point, output.type) - zero_point);
    };
    const AddParameters parameters{.a = addend_of({"a", a}, scale),
                                   .b = addend_of({"b", b}, scale),
                                   .low = bound(options.activation.low),
                                   .high = bound(options.activation.high),
                                   .zero_point = static_cast<std::uint8_t>(zero_point)};
    call.run("add", {"output", output}, [&] {
      for_each_pair(call.state.executor, a, b, output,
                    [&](auto... stretch) { add_codes(parameters, stretch...); });
    });
  });
}

}  // namespace qfuse
