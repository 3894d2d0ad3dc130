#pragma once

#include <cstdint>
#include <limits>

#include "lib/support/function_ref.h"
#include "lib/tensor/range_math.h"
#include "primitives/elementwise/call.h"
#include "primitives/elementwise/channel_walk.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

enum class Rounding : std::uint8_t {
  kHalfToEven,
  kHalfAwayFromZero,
  kHalfUp,       ///< `floor(x + 0.5)`, with the sum rounded like any other.
  kExactHalfUp,  ///< As if in infinite precision. The factor has at most 32 significant bits.
};

/// Every quantize, dequantize and requantize op is this formula, with an Affine for each channel:
///
///     to codes:    clamp(round((x + shift) * factor + bias) + offset, low, high)
///     to float32:  (x + shift) * factor + offset
///
/// Steps are in float64 if either side is int32 or the rounding is exact, and otherwise in float32.
/// A float32 input is always scaled and rounded in float32, and its NaNs count as 0.
struct Conversion {
  DataType from = DataType::kFloat32;
  DataType to = DataType::kFloat32;
  Rounding rounding = Rounding::kHalfToEven;
  /// For a float32 input: divide by the factor instead.
  bool divide = false;
  /// From int32 to 8 bits: take the steps in float32, which is twice as fast.
  bool narrow = false;
  double bias = 0;
  /// The type's own limits apply as well.
  std::int32_t low = std::numeric_limits<std::int32_t>::min();
  std::int32_t high = std::numeric_limits<std::int32_t>::max();
};

/// A conversion of one tensor's elements to another's, with a single Affine.
struct TensorConversion {
  Conversion conversion{};
  Affine affine{};
};

/// The general API's conversion between two types that are not both float32.
Conversion standard_conversion(DataType from, DataType to);
/// Its Affine for one channel of two checked tensors.
Affine standard_affine(const TensorArgument& input, const TensorArgument& output,
                       std::int64_t channel);

/// Converts checked tensors. `affine` is called on several threads.
void convert(const Executor& executor, const Conversion& conversion, const ChannelLayout& layout,
             FunctionRef<Affine(std::int64_t channel)> affine, const void* input, void* output);

/// The same as a whole call, with its trace event.
void convert(const ElementwiseCall& call, const Conversion& conversion,
             FunctionRef<Affine(std::int64_t channel)> affine, const ConstTensorView& input,
             const TensorView& output);

/// Converts `count` elements on this thread.
void convert_run(const TensorConversion& conversion, const void* input, void* output,
                 std::int64_t count);

/// The kernels. A block's fields are those of Affine.
void convert_block(const Conversion& conversion, const ChannelBlock<float, 3>& block,
                   const void* input, void* output);
void convert_block(const Conversion& conversion, const ChannelBlock<double, 3>& block,
                   const void* input, void* output);

}  // namespace qfuse::detail
