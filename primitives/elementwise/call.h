#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "lib/context/context_state.h"
#include "lib/support/function_ref.h"
#include "lib/tensor/checks.h"

// What the ops without weights share: checks of their outputs, and their trace events.

namespace qfuse::detail {

inline constexpr DataTypes kByteTypes = {DataType::kUInt8, DataType::kInt8};
inline constexpr DataTypes kIntegerTypes = {DataType::kUInt8, DataType::kInt8, DataType::kInt32};
inline constexpr DataTypes kAllTypes = {DataType::kUInt8, DataType::kInt8, DataType::kInt32,
                                        DataType::kFloat32};

/// The bits to flip in a code so that it reads as a uint8, which is also what that adds to it.
constexpr std::uint8_t sign_flip(DataType type) { return type == DataType::kInt8 ? 0x80 : 0; }

/// Checks an output that has the shape of a checked input, and may replace it.
void check_elementwise_output(const TensorArgument& output, DataTypes allowed,
                              const TensorArgument& input);

/// Refuses an output that would overwrite parameters, which are read while it is written.
template <typename T>
void check_spares(const TensorArgument& output, std::string_view name, std::span<const T> values) {
  check_disjoint(output.name, Region(output), name, Region(values.data(), values.size_bytes()));
}
/// The same for the scales and zero points of `tensor`.
void check_spares_quantization(const TensorArgument& output, const TensorArgument& tensor);

/// Refuses a vector that is null, misaligned or not `count` long.
void check_span(std::string_view name, const void* data, std::size_t size, std::int64_t count);

/// Returns an axis that may count from the end as one that does not.
int resolve_axis(std::string_view name, std::int64_t axis, const Shape& shape);

/// The name of an item of a list, as "values:1", made without allocating.
class ItemName {
 public:
  ItemName(std::string_view list, std::size_t index);
  operator std::string_view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 40> text_{};
  std::size_t size_;
};

/// One call of an op, as its trace event describes it.
struct ElementwiseCall {
  ContextState& state;
  std::string_view op;
  /// The axis along which parameters vary, or tensors are joined.
  std::optional<int> axis{};

  /// Calls `work`, and records it as a run of the Highway kernel `kernel` over `tensor`.
  void run(std::string_view kernel, const TensorArgument& tensor, FunctionRef<void()> work) const;
};

}  // namespace qfuse::detail
