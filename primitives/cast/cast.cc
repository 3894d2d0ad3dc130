#include "qfuse/cast.h"

#include "lib/support/guarded.h"
#include "primitives/elementwise/float_rows.h"

namespace qfuse {

using namespace detail;

void cast(const Context& context, const ConstTensorView& input, const TensorView& output) {
  guarded("cast", [&] {
    const TensorArgument from("input", input);
    check_float_input(from, kFloatTypes);
    check_float_output({"output", output}, from, kFloatTypes);
    const ElementwiseCall call{state_of(context), "cast"};
    call.run("floats", from, [&] {
      const std::int64_t count = input.shape.elements();
      if (count == 0) return;
      const FloatRows source(input);
      const FloatRows target(output);
      const std::int64_t length = length_of_rows(input.shape);
      BlockWalk(call.state, {count / length, length, 64 << 10, 1})
          .run([&](const RowBlock& block, BlockWalk::Buffers buffers) {
            target.write(block, source.read(block, buffers[0]));
          });
    });
  });
}

}  // namespace qfuse
