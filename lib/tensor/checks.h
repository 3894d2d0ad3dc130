#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "lib/support/function_ref.h"
#include "lib/tensor/types.h"
#include "qfuse/tensor.h"

// Validation that all ops share. Each function throws an Error that blames `name`.

namespace qfuse::detail {

/// A tensor argument by reference, so that checks take either kind of view without a copy.
struct TensorArgument {
  template <typename Void>
  TensorArgument(std::string_view argument_name, const BasicTensorView<Void>& tensor)
      : name(argument_name),
        data(tensor.data),
        type(tensor.type),
        shape(tensor.shape),
        quantization(tensor.quantization),
        row_stride(tensor.row_stride) {}

  std::string_view name;
  const void* data;
  DataType type;
  const Shape& shape;
  const Quantization& quantization;
  std::int64_t row_stride;
};

using DataTypes = std::initializer_list<DataType>;

/// Any other type breaks a rule of the op.
void check_type(std::string_view name, DataType type, DataTypes allowed);
/// Any other type that exists would make a valid call, so it is unsupported.
void check_supported_type(std::string_view name, DataType type, DataTypes supported);
void check_rank(std::string_view name, const Shape& shape, int rank);
/// Refuses a rank other than 4. One or three spatial dimensions are valid, but unsupported.
void check_image_rank(std::string_view name, const Shape& shape);
void check_shape_is(std::string_view name, const Shape& shape, const Shape& expected);

/// Refuses negative dimensions and what is past the limits. Returns the number of elements.
std::int64_t check_shape(std::string_view name, const Shape& shape);

/// Checks a row stride against a valid shape. Returns it, with 0 replaced by the row's length.
std::int64_t check_row_stride(std::string_view name, const Shape& shape, std::int64_t row_stride);

/// Refuses a null or misaligned pointer, unless the tensor is empty.
void check_pointer(const TensorArgument& tensor);

/// Refuses gaps between rows, which are valid but unsupported. The shape must be valid.
void check_no_gaps(std::string_view name, const Shape& shape, std::int64_t row_stride);

/// Checks the type, shape and pointer of a tensor without gaps. Returns the number of elements.
std::int64_t check_dense(const TensorArgument& tensor, DataTypes allowed);

/// A stretch of memory: `count` runs of `length` bytes, `stride` bytes apart.
struct Region {
  Region(const void* start, std::size_t bytes);
  /// The tensor must have passed its checks.
  explicit Region(const TensorArgument& tensor);

  friend bool operator==(const Region&, const Region&) = default;

  std::uintptr_t begin = 0;
  std::uintptr_t length = 0;
  std::uintptr_t stride = 0;
  std::uintptr_t count = 1;
};

/// Refuses memory that is written under `name` and shares a byte with `other`.
void check_disjoint(std::string_view name, const Region& written, std::string_view other_name,
                    const Region& other);
void check_disjoint(const TensorArgument& output, const TensorArgument& input);
/// As check_disjoint, but lets the output replace the input element for element.
void check_disjoint_or_same(const TensorArgument& output, const TensorArgument& input);

/// A divisor must be above 0. A factor may be 0, as in a pruned channel. NaN marks a row that
/// quantize_dynamic found no scale for.
enum class ScaleUse : std::uint8_t { kFactor, kDivisor, kFactorOrNan };

/// Checks that scales are finite and not negative, that zero points are codes of the type, and
/// that vectors fit the axis. Returns the axis if there is a vector. Float tensors always pass.
std::optional<int> check_quantization(const TensorArgument& tensor, ScaleUse use,
                                      int default_axis = -1);
/// As check_quantization, for a batch of matrices. Each may have a part of the vectors to itself.
std::optional<int> check_batch_quantization(const TensorArgument& tensor, ScaleUse use,
                                            int default_axis = -1);
/// As check_quantization. Vectors are unsupported.
void check_per_tensor(const TensorArgument& tensor, ScaleUse use);

/// The three steps of check_quantization.
std::optional<int> axis_of_vectors(const TensorArgument& tensor, int default_axis);
void check_vector_lengths(const TensorArgument& tensor, std::int64_t length,
                          FunctionRef<std::string()> rule);
void check_scales_and_zero_points(const TensorArgument& tensor, ScaleUse use);

inline std::int64_t vector_length(const Quantization& quantization) {
  return std::max(std::ssize(quantization.scales), std::ssize(quantization.zero_points));
}

inline bool has_vectors(const Quantization& quantization) {
  return !quantization.scales.empty() || !quantization.zero_points.empty();
}

inline float scale_at(const Quantization& quantization, std::int64_t channel) {
  return quantization.scales.empty() ? quantization.scale : quantization.scales[channel];
}

inline std::int32_t zero_point_at(const Quantization& quantization, std::int64_t channel) {
  return quantization.zero_points.empty() ? quantization.zero_point
                                          : quantization.zero_points[channel];
}

}  // namespace qfuse::detail
