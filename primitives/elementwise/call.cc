#include "primitives/elementwise/call.h"

#include <charconv>
#include <limits>
#include <string>

#include "lib/cpu/cpu.h"
#include "lib/support/fail.h"

namespace qfuse::detail {

void check_elementwise_output(const TensorArgument& output, DataTypes allowed,
                              const TensorArgument& input) {
  check_shape_is(output.name, output.shape, input.shape);
  check_dense(output, allowed);
  check_disjoint_or_same(output, input);
}

void check_spares_quantization(const TensorArgument& output, const TensorArgument& tensor) {
  if (is_real(tensor.type)) return;
  check_spares(output, "scales", tensor.quantization.scales);
  check_spares(output, "zero_points", tensor.quantization.zero_points);
}

void check_span(std::string_view name, const void* data, std::size_t size, std::int64_t count) {
  if (size != static_cast<std::size_t>(count)) {
    fail(name, "has {} values, expected {}", size, count);
  }
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % sizeof(float) != 0) {
    fail(name, "is at {}, expected an aligned address that is not null", data);
  }
}

int resolve_axis(std::string_view name, std::int64_t axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    fail(name, "is {}, expected an axis of the shape {}", axis, to_string(shape));
  }
  return static_cast<int>(axis < 0 ? axis + shape.rank() : axis);
}

// A list may have thousands of items, and fmt takes longer than their checks.
ItemName::ItemName(std::string_view list, std::size_t index) {
  constexpr std::size_t kMostDigits = std::numeric_limits<std::size_t>::digits10 + 1;
  char* const colon = text_.data() + list.copy(text_.data(), text_.size() - kMostDigits - 1);
  *colon = ':';
  size_ = std::to_chars(colon + 1, colon + 1 + kMostDigits, index).ptr - text_.data();
}

void ElementwiseCall::run(std::string_view kernel, const TensorArgument& tensor,
                          FunctionRef<void()> work) const {
  // Ops and kernels have static names, so their addresses stand for them.
  const std::array<std::int64_t, 5> key{
      reinterpret_cast<std::intptr_t>(op.data()), reinterpret_cast<std::intptr_t>(kernel.data()),
      tensor.shape.elements(), static_cast<int>(tensor.type), axis.value_or(-1)};
  state.tracer.run(work, EventOrigin(key), [&] {
    return EventSubject{
        .key = fmt::format("{} N={} type={}{}", op, tensor.shape.elements(), to_string(tensor.type),
                           axis ? fmt::format(" axis={}", *axis) : std::string()),
        .implementation = fmt::format("{} via highway:{}", kernel, highway_target_name())};
  });
}

}  // namespace qfuse::detail
