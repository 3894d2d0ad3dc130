#include "lib/tensor/checks.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <tuple>

#include "lib/support/fail.h"
#include "lib/support/integers.h"
#include "qfuse/limits.h"
#include "qfuse/quantize.h"

namespace qfuse::detail {
namespace {

std::int64_t row_length(const Shape& shape) {
  return shape.rank() == 0 ? 1 : shape[shape.rank() - 1];
}

bool overlaps(const Region& a, const Region& b) {
  if (a.length == 0 || b.length == 0) return false;
  const auto end = [](const Region& r) { return r.begin + (r.count - 1) * r.stride + r.length; };
  if (end(a) <= b.begin || end(b) <= a.begin) return false;
  if (a.count == 1 || a.stride != b.stride) return true;
  // Column slices of one matrix interleave without touching.
  const auto& [first, second] = a.begin <= b.begin ? std::tie(a, b) : std::tie(b, a);
  const std::uintptr_t offset = (second.begin - first.begin) % a.stride;
  return offset < first.length || offset + second.length > a.stride;
}

void check_scale(std::string_view name, float scale, ScaleUse use) {
  const bool divisor = use == ScaleUse::kDivisor;
  if (use == ScaleUse::kFactorOrNan && std::isnan(scale)) return;
  if (!std::isfinite(scale) || scale < 0 || (divisor && scale == 0)) {
    fail(name, "has the scale {}, expected a finite value {}", scale,
         divisor ? "above 0" : "of 0 or more");
  }
}

void check_zero_point(const TensorArgument& tensor, std::int32_t zero_point) {
  if (zero_point < lowest_code(tensor.type) || zero_point > highest_code(tensor.type)) {
    fail(tensor.name, "has the zero point {}, expected {} to {} for {}", zero_point,
         lowest_code(tensor.type), highest_code(tensor.type), to_string(tensor.type));
  }
}

template <typename T>
void check_address(const TensorArgument& tensor, std::span<const T> values, const char* what) {
  if (values.empty()) return;
  if (values.data() == nullptr ||
      reinterpret_cast<std::uintptr_t>(values.data()) % sizeof(T) != 0) {
    fail(tensor.name, "has its {} at {}, expected an aligned address that is not null", what,
         static_cast<const void*>(values.data()));
  }
}

void check_listed(ErrorCode code, std::string_view name, DataType type, DataTypes listed) {
  if (std::find(listed.begin(), listed.end(), type) != listed.end()) return;
  std::string expected;
  for (const DataType option : listed) {
    expected += expected.empty() ? "" : " or ";
    expected += to_string(option);
  }
  if (is_half(type) && std::ranges::any_of(listed, is_real)) code = ErrorCode::kUnsupported;
  throw_error(category_of(type) == TypeCategory::kUnknown ? ErrorCode::kInvalidArgument : code,
              name, fmt::format("is {}, expected {}", to_string(type), expected));
}

}  // namespace

void check_type(std::string_view name, DataType type, DataTypes allowed) {
  check_listed(ErrorCode::kInvalidArgument, name, type, allowed);
}

void check_supported_type(std::string_view name, DataType type, DataTypes supported) {
  check_listed(ErrorCode::kUnsupported, name, type, supported);
}

void check_image_rank(std::string_view name, const Shape& shape) {
  if (shape.rank() == 3 || shape.rank() == 5) {
    unsupported(name, "has shape {}, expected rank 4 (two spatial dimensions)", to_string(shape));
  }
  check_rank(name, shape, 4);
}

void check_rank(std::string_view name, const Shape& shape, int rank) {
  if (shape.rank() != rank) fail(name, "has shape {}, expected rank {}", to_string(shape), rank);
}

void check_shape_is(std::string_view name, const Shape& shape, const Shape& expected) {
  if (shape != expected) {
    fail(name, "has shape {}, expected {}", to_string(shape), to_string(expected));
  }
}

std::int64_t check_shape(std::string_view name, const Shape& shape) {
  if (shape.rank() > limits::kMaxRank) {
    unsupported(name, "has rank {}, the limit is {}", shape.rank(), limits::kMaxRank);
  }
  std::int64_t product = 1;
  for (const std::int64_t dim : shape) {
    if (dim < 0) fail(name, "has shape {}, expected no negative dimension", to_string(shape));
    product = capped_product({product, std::max<std::int64_t>(dim, 1)});
  }
  if (product > limits::kMaxElements) {
    unsupported(name, "has shape {}, the limit is {} elements", to_string(shape),
                limits::kMaxElements);
  }
  return shape.elements();
}

std::int64_t check_row_stride(std::string_view name, const Shape& shape, std::int64_t row_stride) {
  const std::int64_t length = row_length(shape);
  if (row_stride == 0 || row_stride == length) return length;
  if (row_stride < length) {
    fail(name, "has the row stride {}, expected 0 or at least {} (its row length)", row_stride,
         length);
  }
  const std::int64_t rows = shape.elements() / std::max<std::int64_t>(length, 1);
  if (capped_product({std::max<std::int64_t>(rows, 1), row_stride}) > limits::kMaxElements) {
    unsupported(name, "has {} rows with the stride {}, the limit is {} elements", rows, row_stride,
                limits::kMaxElements);
  }
  return row_stride;
}

void check_pointer(const TensorArgument& tensor) {
  if (tensor.shape.elements() == 0) return;
  if (tensor.data == nullptr) {
    fail(tensor.name, "has null data, expected {} elements", tensor.shape.elements());
  }
  if ((reinterpret_cast<std::uintptr_t>(tensor.data) & (size_of(tensor.type) - 1)) != 0) {
    fail(tensor.name, "has its data at {}, expected an address aligned to {} bytes", tensor.data,
         size_of(tensor.type));
  }
}

void check_no_gaps(std::string_view name, const Shape& shape, std::int64_t row_stride) {
  if (check_row_stride(name, shape, row_stride) != row_length(shape)) {
    unsupported(name, "has the row stride {}, expected 0 (this op takes dense tensors)",
                row_stride);
  }
}

std::int64_t check_dense(const TensorArgument& tensor, DataTypes allowed) {
  check_type(tensor.name, tensor.type, allowed);
  const std::int64_t elements = check_shape(tensor.name, tensor.shape);
  check_no_gaps(tensor.name, tensor.shape, tensor.row_stride);
  check_pointer(tensor);
  return elements;
}

Region::Region(const void* start, std::size_t bytes)
    : begin(reinterpret_cast<std::uintptr_t>(start)), length(bytes) {}

Region::Region(const TensorArgument& tensor)
    : Region(tensor.data, tensor.shape.elements() * size_of(tensor.type)) {
  const std::int64_t row = row_length(tensor.shape);
  if (tensor.row_stride <= row || tensor.shape.elements() <= row || row == 0) return;
  count = tensor.shape.elements() / row;
  length = row * size_of(tensor.type);
  stride = tensor.row_stride * size_of(tensor.type);
}

void check_disjoint(std::string_view name, const Region& written, std::string_view other_name,
                    const Region& other) {
  if (overlaps(written, other)) {
    fail(name, "at {:#x} overlaps {} at {:#x}, expected separate memory", written.begin, other_name,
         other.begin);
  }
}

void check_disjoint(const TensorArgument& output, const TensorArgument& input) {
  check_disjoint(output.name, Region(output), input.name, Region(input));
}

void check_disjoint_or_same(const TensorArgument& output, const TensorArgument& input) {
  if (size_of(output.type) == size_of(input.type) && Region(output) == Region(input)) return;
  check_disjoint(output, input);
}

std::optional<int> axis_of_vectors(const TensorArgument& tensor, int default_axis) {
  const Quantization& quantization = tensor.quantization;
  if (is_real(tensor.type) || !has_vectors(quantization)) return std::nullopt;
  const int rank = tensor.shape.rank();
  const int axis = quantization.axis.value_or(default_axis);
  if (axis == kAxisOfBlocks) {
    unsupported(tensor.name,
                "is quantized per block, expected that only of the input of a matmul with "
                "BlockWeights or Granularity::kPerBlock");
  }
  if (axis < -rank || axis >= rank) {
    fail(tensor.name, "is quantized along axis {}, but has rank {}", axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

void check_vector_lengths(const TensorArgument& tensor, std::int64_t length,
                          FunctionRef<std::string()> rule) {
  const auto check = [&](std::size_t size, const char* what) {
    if (size == 0 || size == static_cast<std::size_t>(length)) return;
    fail(tensor.name, "has {} {}, expected {} ({})", size, what, length, rule());
  };
  check(tensor.quantization.scales.size(), "scales");
  check(tensor.quantization.zero_points.size(), "zero points");
}

void check_scales_and_zero_points(const TensorArgument& tensor, ScaleUse use) {
  if (is_real(tensor.type)) return;
  const Quantization& quantization = tensor.quantization;
  if (quantization.scales.empty()) check_scale(tensor.name, quantization.scale, use);
  if (quantization.zero_points.empty()) check_zero_point(tensor, quantization.zero_point);
  check_address(tensor, quantization.scales, "scales");
  check_address(tensor, quantization.zero_points, "zero points");
  for (const float scale : quantization.scales) check_scale(tensor.name, scale, use);
  for (const std::int32_t point : quantization.zero_points) check_zero_point(tensor, point);
}

std::optional<int> check_quantization(const TensorArgument& tensor, ScaleUse use,
                                      int default_axis) {
  const std::optional<int> axis = axis_of_vectors(tensor, default_axis);
  if (axis) {
    check_vector_lengths(tensor, tensor.shape[*axis],
                         [&] { return fmt::format("one per index of axis {}", *axis); });
  }
  check_scales_and_zero_points(tensor, use);
  return axis;
}

std::optional<int> check_batch_quantization(const TensorArgument& tensor, ScaleUse use,
                                            int default_axis) {
  const std::optional<int> axis = axis_of_vectors(tensor, default_axis);
  if (axis) {
    const std::int64_t along = tensor.shape[*axis];
    std::int64_t in_all = along;
    for (int i = 0; i < std::min(*axis, tensor.shape.rank() - 2); ++i) in_all *= tensor.shape[i];
    const bool is_shared = vector_length(tensor.quantization) != in_all;
    check_vector_lengths(tensor, is_shared ? along : in_all, [&] {
      std::string rule = fmt::format("one per index of axis {}", *axis);
      if (in_all == along) return rule;
      return rule + (is_shared ? fmt::format("; or {} for the whole batch", in_all)
                               : std::string(" in the whole batch"));
    });
  }
  check_scales_and_zero_points(tensor, use);
  return axis;
}

void check_per_tensor(const TensorArgument& tensor, ScaleUse use) {
  if (const auto axis = check_quantization(tensor, use)) {
    unsupported(tensor.name, "is quantized along axis {}, expected one scale and one zero point",
                *axis);
  }
}

}  // namespace qfuse::detail
