#include "tools/cases/call.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "tools/cases/limits.h"
#include "tools/tf_ops/refuse.h"

namespace qfuse::cases {

using tf_ops::refuse;

namespace {

const Json& section(const Json& fields, std::string_view name) {
  static const Json absent{.kind = Json::Kind::kObject};
  if (fields.kind != Json::Kind::kObject) {
    refuse("case", "is {}, expected an object", fields.describe());
  }
  const Json* object = fields.find(name);
  if (object == nullptr || object->kind == Json::Kind::kNull) return absent;
  if (object->kind != Json::Kind::kObject) {
    refuse(name, "is {}, expected an object", object->describe());
  }
  return *object;
}

double number(std::string_view name, const Json& value) {
  if (value.kind != Json::Kind::kNumber) refuse(name, "is {}, expected a number", value.describe());
  return value.number;
}

DataType library_type(std::string_view name, Dtype dtype) {
  if (dtype == Dtype::kInt32) refuse(name, "is int32, which is not quantized: write qint32");
  return data_type(dtype);
}

}  // namespace

Call::Call(const Context& context, const Json& fields)
    : tf_ops::Call(context),
      attributes_(section(fields, "attrs")),
      inputs_(section(fields, "inputs")),
      expected_outputs_(fields.find("outputs")) {}

bool Call::has_input(std::string_view name) const { return inputs_.find(name) != nullptr; }

Tensor& Call::read_input(std::string_view name) {
  const Json* json = inputs_.find(name);
  if (json == nullptr) refuse(name, R"(is missing from "inputs")");
  used_.insert(json);
  return tensors_.emplace_back(read_tensor(name, *json));
}

ConstTensorView Call::input(std::string_view name, std::string_view type_attribute) {
  Tensor& tensor = read_input(name);
  if (tensor.dtype() == Dtype::kInt32) {
    refuse(name, "is int32, expected a quantized type or float32");
  }
  const Json* declared = type_attribute.empty() ? nullptr : attribute(type_attribute, false);
  if (declared != nullptr && read_dtype(type_attribute, *declared) != tensor.dtype()) {
    refuse(type_attribute, "is {}, but {} is {}", declared->text, name, to_string(tensor.dtype()));
  }
  return tensor.view();
}

ConstTensorView Call::int32_input(std::string_view name) {
  Tensor& tensor = read_input(name);
  if (tensor.dtype() != Dtype::kInt32) {
    refuse(name, "is {}, expected int32", to_string(tensor.dtype()));
  }
  return tensor.view();
}

const Json* Call::attribute(std::string_view name, bool required) {
  const Json* value = attributes_.find(name);
  if (value == nullptr && required) refuse(name, R"(is missing from "attrs", and has no default)");
  used_.insert(value);
  return value;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  const Json* value = attribute(name, !fallback);
  if (value == nullptr && fallback) return *fallback;
  return read_integer(name, number(name, *value));
}

std::vector<std::int64_t> Call::integers(std::string_view name,
                                         std::optional<std::vector<std::int64_t>> fallback) {
  const Json* value = attribute(name, !fallback);
  if (value == nullptr && fallback) return *fallback;
  if (!value->is_list_of_numbers()) {
    refuse(name, "is {}, expected a list of numbers", value->describe());
  }
  return read_integers(name, value->numbers);
}

float Call::real(std::string_view name, std::optional<float> fallback) {
  const Json* value = attribute(name, !fallback);
  if (value == nullptr && fallback) return *fallback;
  return read_float(name, number(name, *value));
}

bool Call::flag(std::string_view name) {
  const Json* value = attribute(name, false);
  if (value == nullptr) return false;
  if (value->kind != Json::Kind::kBool) {
    refuse(name, "is {}, expected true or false", value->describe());
  }
  return value->number != 0;
}

std::optional<std::size_t> Call::index_among(std::string_view name,
                                             std::initializer_list<std::string_view> names,
                                             bool required) {
  const Json* value = attribute(name, required);
  if (value == nullptr) return std::nullopt;
  const auto* chosen = std::ranges::find(names, value->text);
  if (chosen == names.end()) {
    refuse(name, "is {}, expected {}", value->describe(),
           fmt::format("{}", fmt::join(names.begin(), names.end(), " or ")));
  }
  return chosen - names.begin();
}

DataType Call::output_type(std::string_view name, std::string_view output,
                           std::optional<DataType> fallback) {
  const Json* expected = expected_outputs_ != nullptr ? expected_outputs_->find(output) : nullptr;
  const Json* implied = expected != nullptr ? expected->find("dtype") : nullptr;
  const Json* value = attribute(name, !fallback && implied == nullptr);
  if (value == nullptr && fallback) return *fallback;
  return library_type(name, read_dtype(name, value != nullptr ? *value : *implied));
}

TensorView Call::output(std::string_view name, DataType type, const Shape& shape,
                        std::string_view cause) {
  if (!elements_up_to(kMaxOutputElements, shape)) {
    refuse(cause.empty() ? name : cause,
           "needs a result of shape {}, above this tool's limit of {} elements",
           qfuse::to_string(shape), kMaxOutputElements);
  }
  outputs_.push_back({std::string(name), Tensor(dtype_of(type), shape)});
  return outputs_.back().tensor.view();
}

std::vector<Output> Call::finish() {
  for (const Json& input : inputs_.children) {
    if (!used_.contains(&input)) refuse(input.key, "is not an input of this op");
  }
  for (const Json& attribute : attributes_.children) {
    if (!used_.contains(&attribute)) refuse(attribute.key, "is not an attribute of this op");
  }
  return std::move(outputs_);
}

}  // namespace qfuse::cases
