#include "qfuse/lookup.h"

#include "lib/support/guarded.h"
#include "primitives/elementwise/call.h"
#include "primitives/lookup/table_kernel.h"

namespace qfuse {

using namespace detail;

void lookup(const Context& context, const ConstTensorView& input, const ConstTensorView& table,
            const TensorView& output) {
  // About 20 microseconds of work. Less does not pay for waking a thread.
  constexpr std::int64_t kElementsPerTask = std::int64_t{128} << 10;
  guarded("lookup", [&] {
    const TensorArgument from("input", input);
    const TensorArgument to("output", output);
    const std::int64_t count = check_dense(from, kByteTypes);
    check_supported_type("table", table.type, kByteTypes);
    check_shape_is("table", table.shape, {256});
    check_dense({"table", table}, kByteTypes);
    check_elementwise_output(to, {table.type}, from);

    ByteTable by_byte;
    for (std::size_t byte = 0; byte < by_byte.size(); ++byte) {
      by_byte[byte] = static_cast<const std::uint8_t*>(table.data)[byte ^ sign_flip(input.type)];
    }
    const ElementwiseCall call{state_of(context), "lookup"};
    call.run("lookup", from, [&] {
      call.state.executor.for_ranges(
          count, kElementsPerTask, [&](std::int64_t begin, std::int64_t end) {
            if (begin == end) return;
            look_up_bytes(by_byte, static_cast<const std::uint8_t*>(input.data) + begin,
                          static_cast<std::uint8_t*>(output.data) + begin, end - begin);
          });
    });
  });
}

}  // namespace qfuse
