#include "qfuse/multiply.h"

#include <algorithm>

#include "lib/support/guarded.h"
#include "primitives/add/float_pairs.h"
#include "primitives/add/multiply_kernel.h"
#include "primitives/add/pairs.h"
#include "primitives/elementwise/call.h"

namespace qfuse {

using namespace detail;

void multiply(const Context& context, const ConstTensorView& a, const ConstTensorView& b,
              const TensorView& output) {
  guarded("multiply", [&] {
    check_pair(a, b, output);
    const ElementwiseCall call{state_of(context), "multiply"};
    if (output.type == DataType::kFloat32) {
      return call.run("floats", {"output", output}, [&] {
        for_each_pair(call.state.executor, a, b, output,
                      [](auto... stretch) { multiply_floats(stretch...); });
      });
    }
    const auto coding_of = [](const auto& tensor) {
      const std::uint8_t flip = sign_flip(tensor.type);
      return ByteCoding{flip, static_cast<std::uint8_t>(tensor.quantization.zero_point + flip)};
    };
    const double ratio = static_cast<double>(a.quantization.scale) * b.quantization.scale /
                         output.quantization.scale;
    const MultiplyParameters parameters{coding_of(a), coding_of(b), coding_of(output),
                                        static_cast<float>(std::min(ratio, kSaturatingRatio))};
    call.run("multiply", {"output", output}, [&] {
      for_each_pair(call.state.executor, a, b, output,
                    [&](auto... stretch) { multiply_codes(parameters, stretch...); });
    });
  });
}

}  // namespace qfuse
