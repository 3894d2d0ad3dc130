#include "tools/tf_ops/call.h"

#include <array>

#include "tools/tf_ops/refuse.h"

namespace qfuse::tf_ops {

const char* type_name(DataType type) {
  constexpr std::array kNames = {"quint8", "qint8", "qint32", "float32"};
  return kNames.at(static_cast<std::size_t>(type));
}

DataType Call::fixed_output_type(std::string_view name, DataType type) {
  const DataType asked = output_type(name, {}, type);
  if (asked != type) {
    refuse(name, "is {}, but this call gives {}", type_name(asked), type_name(type));
  }
  return type;
}

std::span<float> Call::float_output(std::string_view name, const Shape& shape) {
  return {static_cast<float*>(output(name, DataType::kFloat32, shape).data),
          static_cast<std::size_t>(shape.elements())};
}

void Call::range_outputs(std::string_view min_name, std::string_view max_name, Range range) {
  float_output(min_name, {})[0] = range.min;
  float_output(max_name, {})[0] = range.max;
}

}  // namespace qfuse::tf_ops
