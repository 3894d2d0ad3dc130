#include "qfuse/range.h"

#include <algorithm>

#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "primitives/elementwise/call.h"
#include "primitives/range/scan.h"

namespace qfuse {

using namespace detail;

Range value_range(const Context& context, const ConstTensorView& input) {
  return guarded("value_range", [&] {
    if (check_dense({"input", input}, kAllTypes) == 0) {
      fail("input", "has shape {}, expected at least one element", to_string(input.shape));
    }
    const ElementwiseCall call{state_of(context), "value_range",
                               check_quantization({"input", input}, ScaleUse::kFactor)};
    const auto scales = [&](std::int64_t first, std::int64_t count, double* factors,
                            double* zero_points) {
      const auto write = [&](auto vector, auto scalar, double* values) {
        vector.empty() ? std::fill_n(values, count, scalar)
                       : std::copy_n(vector.data() + first, count, values);
      };
      write(input.quantization.scales, input.quantization.scale, factors);
      write(input.quantization.zero_points, input.quantization.zero_point, zero_points);
    };
    Extremes found;
    call.run("scan", {"input", input}, [&] {
      found = is_real(input.type) ? scan(call.state.executor, input)
                                  : scan(call.state.executor, input, call.axis, scales);
    });
    if (found.min > found.max) fail("input", "has only NaNs, expected at least one number");
    return Range{static_cast<float>(found.min), static_cast<float>(found.max)};
  });
}

}  // namespace qfuse
