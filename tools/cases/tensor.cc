#include "tools/cases/tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "qfuse/limits.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::cases {

using tf_ops::refuse;

namespace {

constexpr std::array kDtypeNames = {"quint8", "qint8", "qint32", "float32", "int32"};
constexpr std::array kDataTypes = {DataType::kUInt8, DataType::kInt8, DataType::kInt32,
                                   DataType::kFloat32, DataType::kInt32};

/// Calls `function` with a zero of the element's C++ type.
template <typename Function>
auto with_element_type(Dtype dtype, Function function) {
  if (dtype == Dtype::kQUInt8) return function(std::uint8_t{});
  if (dtype == Dtype::kQInt8) return function(std::int8_t{});
  if (dtype == Dtype::kFloat32) return function(float{});
  return function(std::int32_t{});
}

const Json& member(std::string_view name, const Json& tensor, std::string_view key) {
  const Json* value = tensor.find(key);
  if (value == nullptr) {
    refuse(name, R"(has no "{}": a tensor is an object with "dtype", "shape" and "data")", key);
  }
  return *value;
}

std::span<const double> numbers(std::string_view name, const Json& tensor, std::string_view key) {
  const Json& list = member(name, tensor, key);
  if (!list.is_list_of_numbers()) {
    refuse(name, "has as its {} {}, expected a flat list of numbers", key, list.describe());
  }
  return list.numbers;
}

Shape read_shape(std::string_view name, const Json& tensor) {
  const std::span<const double> dims = numbers(name, tensor, "shape");
  if (dims.size() > limits::kMaxRank) {
    refuse(name, "has rank {}, above the limit of {}", dims.size(), limits::kMaxRank);
  }
  Shape shape(read_integers(name, dims));
  if (std::ranges::any_of(shape, [](std::int64_t dim) { return dim < 0; })) {
    refuse(name, "has shape {}, expected no negative dimension", qfuse::to_string(shape));
  }
  return shape;
}

}  // namespace

const char* to_string(Dtype dtype) { return kDtypeNames[static_cast<std::size_t>(dtype)]; }

DataType data_type(Dtype dtype) { return kDataTypes[static_cast<std::size_t>(dtype)]; }

Dtype dtype_of(DataType type) {
  return static_cast<Dtype>(std::ranges::find(kDataTypes, type) - kDataTypes.begin());
}

std::optional<std::int64_t> elements_up_to(std::int64_t limit, const Shape& shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::int64_t product = 1;
  for (const std::int64_t dim : shape) {
    if (dim > limit / product) return std::nullopt;
    product *= dim;
  }
  return product;
}

Tensor::Tensor(Dtype dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(size() * size_of(data_type(dtype))) {}

TensorView Tensor::view() { return {bytes_.data(), data_type(dtype_), shape_}; }

double Tensor::at(std::int64_t index) const {
  return with_element_type(dtype_, [&](auto element) {
    std::memcpy(&element, &bytes_[index * sizeof element], sizeof element);
    return static_cast<double>(element);
  });
}

void Tensor::set(std::int64_t index, double value) {
  with_element_type(dtype_, [&](auto element) {
    element = static_cast<decltype(element)>(value);
    std::memcpy(&bytes_[index * sizeof element], &element, sizeof element);
  });
}

std::string Tensor::text_at(std::int64_t index) const {
  return dtype_ == Dtype::kFloat32 ? json_number(static_cast<float>(at(index)))
                                   : std::to_string(static_cast<std::int32_t>(at(index)));
}

Dtype read_dtype(std::string_view name, const Json& json) {
  const auto* known = std::ranges::find(kDtypeNames, json.text);
  if (known == kDtypeNames.end()) {
    refuse(name, "has the type {}, expected one of {}", json.describe(),
           "quint8, qint8, qint32, int32 and float32");
  }
  return static_cast<Dtype>(known - kDtypeNames.begin());
}

float read_float(std::string_view name, double value) {
  const auto rounded = static_cast<float>(value);
  if (std::isinf(rounded) && !std::isinf(value)) {
    refuse(name, "has the value {}, which float32 cannot hold", value);
  }
  return rounded;
}

std::int64_t read_integer(std::string_view name, double value) {
  if (value != std::trunc(value) || std::abs(value) > 0x1p63) {
    refuse(name, "has the value {}, expected a whole number of at most 64 bits", value);
  }
  // The largest int64 was rounded up to 2^63 when it was parsed.
  return value == 0x1p63 ? std::numeric_limits<std::int64_t>::max()
                         : static_cast<std::int64_t>(value);
}

std::vector<std::int64_t> read_integers(std::string_view name, std::span<const double> values) {
  std::vector<std::int64_t> integers(values.size());
  std::ranges::transform(values, integers.begin(),
                         [&](double value) { return read_integer(name, value); });
  return integers;
}

Tensor read_tensor(std::string_view name, const Json& json) {
  const Dtype dtype = read_dtype(name, member(name, json, "dtype"));
  const Shape shape = read_shape(name, json);
  const std::span<const double> data = numbers(name, json, "data");
  const std::optional<std::int64_t> elements = elements_up_to(limits::kMaxElements, shape);
  if (!elements) {
    refuse(name, "has shape {}, above the limit of {} elements", qfuse::to_string(shape),
           limits::kMaxElements);
  }
  if (*elements != std::ssize(data)) {
    refuse(name, "has {} values in its data, expected {} for shape {}", data.size(), *elements,
           qfuse::to_string(shape));
  }

  const auto [lowest, highest] = with_element_type(dtype, [](auto element) {
    using Limits = std::numeric_limits<decltype(element)>;
    return std::pair<double, double>(Limits::lowest(), Limits::max());
  });
  Tensor tensor(dtype, shape);
  for (std::int64_t i = 0; i < *elements; ++i) {
    double value = data[i];
    if (dtype == Dtype::kFloat32) {
      value = read_float(name, value);
    } else if (value != std::trunc(value) || value < lowest || value > highest) {
      refuse(name, "has {} at index {}, expected a {}: a whole number from {} to {}", value, i,
             to_string(dtype), lowest, highest);
    }
    tensor.set(i, value);
  }
  return tensor;
}

}  // namespace qfuse::cases
