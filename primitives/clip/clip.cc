#include "qfuse/clip.h"

#include <algorithm>
#include <cmath>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/tensor/range_math.h"
#include "primitives/clip/clamp.h"

namespace qfuse {

using namespace detail;

void clip(const Context& context, const ConstTensorView& input, const TensorView& output,
          const ClipOptions& options) {
  guarded("clip", [&] {
    check_supported_type("input", input.type, kIntegerTypes);
    check_dense({"input", input}, kIntegerTypes);
    check_elementwise_output({"output", output}, {input.type}, {"input", input});
    std::optional<int> axis;
    for (const auto& [name, bounds] : {std::pair("mins", options.mins), {"maxes", options.maxes}}) {
      if (bounds.empty()) continue;
      axis = resolve_axis("axis", options.axis, input.shape);
      check_span(name, bounds.data(), bounds.size(), input.shape[*axis]);
      check_spares({"output", output}, name, bounds);
    }
    clamp_codes(
        {state_of(context), "clip", axis}, input, output,
        [&](std::int64_t first, std::int64_t count, std::int32_t* lows, std::int32_t* highs) {
          const auto write = [&](std::span<const std::int32_t> vector, std::int32_t scalar,
                                 std::int32_t* bounds) {
            vector.empty() ? std::fill_n(bounds, count, scalar)
                           : std::copy_n(vector.data() + first, count, bounds);
          };
          write(options.mins, options.min, lows);
          write(options.maxes, options.max, highs);
        });
  });
}

void relu_x(const Context& context, const ConstTensorView& input, const TensorView& output,
            float max_value) {
  guarded("relu_x", [&] {
    check_supported_type("input", input.type, kIntegerTypes);
    check_dense({"input", input}, kIntegerTypes);
    const std::optional<int> axis = check_quantization({"input", input}, ScaleUse::kFactor);
    if (std::isnan(max_value)) fail("max_value", "is {}, expected a number", max_value);
    check_elementwise_output({"output", output}, {input.type}, {"input", input});
    check_spares_quantization({"output", output}, {"input", input});
    clamp_codes(
        {state_of(context), "relu_x", axis}, input, output,
        [&](std::int64_t first, std::int64_t count, std::int32_t* lows, std::int32_t* highs) {
          for (std::int64_t i = 0; i < count; ++i) {
            lows[i] = zero_point_at(input.quantization, first + i);
            highs[i] =
                code_of(max_value, scale_at(input.quantization, first + i), lows[i], input.type);
          }
        });
  });
}

}  // namespace qfuse
