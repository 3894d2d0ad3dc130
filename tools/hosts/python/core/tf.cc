// TensorFlow's ops, by their position in tf_ops::signatures().

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <deque>
#include <memory_resource>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "tools/hosts/python/core/array.h"
#include "tools/hosts/python/core/module.h"
#include "tools/tf_ops/bound_call.h"
#include "tools/tf_ops/refuse.h"
#include "tools/tf_ops/signatures.h"

namespace qfuse::python {
namespace {

using nb::handle;
using tf_ops::Signature;

tf_ops::AttributeValue to_attribute(const Signature::Attribute& attribute, handle value) {
  using enum Signature::Attribute::Kind;
  if (attribute.kind == kInteger) return to_integer(attribute.name, value);
  if (attribute.kind == kIntegers) return to_integers(attribute.name, value);
  if (attribute.kind == kReal) return to_real(attribute.name, value);
  if (attribute.kind == kFlag) return to_flag(attribute.name, value);
  if (attribute.kind == kText) return to_text(attribute.name, value);
  return to_type(attribute.name, value);
}

/// `values` are in the signature's order, with None for those not given.
tf_ops::Attributes to_attributes(const Signature& signature, const nb::tuple& values) {
  tf_ops::Attributes attributes;
  attributes.reserve(signature.attributes.size());
  for (std::size_t i = 0; i < std::min(values.size(), signature.attributes.size()); ++i) {
    const Signature::Attribute& attribute = signature.attributes[i];
    if (const handle value = values[i]; !value.is_none()) {
      attributes.emplace_back(attribute.name, to_attribute(attribute, value));
    }
  }
  return attributes;
}

/// The type that numbers and lists take as this input. Nothing if it must be an array.
std::optional<DataType> type_of_parameter(std::string_view name, DataType first_input) {
  if (name == "min" || name == "max") return first_input;
  if (name.ends_with("zero_points") || name == "concat_dim") return DataType::kInt32;
  for (const std::string_view part : {"min", "max", "scales"}) {
    if (name.find(part) != std::string_view::npos) return DataType::kFloat32;
  }
  return std::nullopt;
}

class PythonCall final : public tf_ops::BoundCall {
 public:
  PythonCall(const Context& context, const Signature& signature,
             const tf_ops::Attributes& attributes, const nb::tuple& inputs, handle out)
      : BoundCall(context, attributes), out_(out) {
    for (std::size_t i = 0; i < std::min(inputs.size(), signature.inputs.size()); ++i) {
      const Signature::Input& input = signature.inputs[i];
      const handle value = inputs[i];
      if (value.is_none()) continue;
      if (!input.is_list) {
        add_input(input.name, value);
        continue;
      }
      for (const handle item : to_tuple(input.name, value, "a list")) add_input(input.name, item);
    }
  }

  TensorView output(std::string_view /*name*/, DataType type, const Shape& shape,
                    std::string_view /*cause*/) override {
    const WithGil held;
    const handle out = std::exchange(out_, Py_None);
    const Array& array = arrays_.emplace_back(Array::Output{.out = out, .usual_type = type}, shape);
    if (array.view.type != type || array.view.shape != shape) {
      tf_ops::refuse("out", "is {} {}, expected {} {}", to_string(array.view.type),
                     to_string(array.view.shape), to_string(type), to_string(shape));
    }
    outputs_.at(output_count_++).array = array.object;
    return array.view;
  }

  std::span<float> float_output(std::string_view name, const Shape& shape) override {
    if (shape.rank() > 0) return Call::float_output(name, shape);
    return {&outputs_.at(output_count_++).scalar, 1};
  }

  /// The one output, or a tuple of all.
  [[nodiscard]] nb::object result() const {
    const auto item = [&](int i) -> nb::object {
      return outputs_[i].array.is_valid() ? nb::borrow(outputs_[i].array)
                                          : nb::float_(outputs_[i].scalar);
    };
    if (output_count_ == 1) return item(0);
    return output_count_ == 2 ? nb::make_tuple(item(0), item(1))
                              : nb::make_tuple(item(0), item(1), item(2));
  }

 private:
  struct Output {
    handle array;
    float scalar = 0;
  };

  void add_input(std::string_view name, handle value) {
    const DataType first = arrays_.empty() ? DataType::kInt32 : arrays_.front().view.type;
    const std::optional<DataType> type = type_of_parameter(name, first);
    bind(
        name,
        (type ? arrays_.emplace_back(name, value, *type) : arrays_.emplace_back(name, value)).view);
  }

  handle out_;
  // A call has up to 15 arrays, and allocating each would take a microsecond in all.
  std::array<std::byte, 8192> memory_;
  std::pmr::monotonic_buffer_resource arena_{memory_.data(), memory_.size()};
  std::pmr::deque<Array> arrays_{&arena_};
  std::array<Output, 3> outputs_{};
  int output_count_ = 0;
};

nb::object run_op(std::size_t op, handle context, const nb::tuple& inputs,
                  const nb::tuple& attributes, handle out) {
  const Context owner = to_context(context);
  const Signature& signature = tf_ops::signatures().at(op);
  const tf_ops::Attributes values = to_attributes(signature, attributes);
  PythonCall call(owner, signature, values, inputs, out);
  without_gil([&] { signature.op->run(call); });
  return call.result();
}

/// An input that an op was prepared with.
struct KeptWeight {
  std::string_view name;
  TensorSpec spec;
  /// Empty for the first, which is the large one. The op can give that back.
  std::string bytes{};
};

struct PreparedOp {
  Context context;
  const Signature* signature;
  tf_ops::Attributes attributes;
  tf_ops::Prepared run{};
  std::vector<KeptWeight> weights{};
};

PreparedOp prepare(std::size_t op, handle context, const nb::tuple& weights,
                   const nb::tuple& attributes) {
  const Signature& signature = tf_ops::signatures().at(op);
  if (signature.op->prepare == nullptr) {
    tf_ops::refuse("op", "is {}, expected a convolution or a matmul", signature.op->name);
  }
  PreparedOp prepared{to_context(context), &signature, to_attributes(signature, attributes)};
  PythonCall call(prepared.context, signature, prepared.attributes, weights, Py_None);
  prepared.run = without_gil([&] { return signature.op->prepare(call); });
  for (const Signature::Input& input : signature.inputs) {
    if (!input.is_weight || !call.has_input(input.name)) continue;
    const ConstTensorView tensor = call.input(input.name);
    KeptWeight& kept = prepared.weights.emplace_back(KeptWeight{input.name, tensor.spec()});
    if (prepared.weights.size() == 1) continue;
    kept.bytes.assign(static_cast<const char*>(tensor.data),
                      tensor.shape.elements() * size_of(tensor.type));
  }
  return prepared;
}

/// The op's name, each weight's type, shape and bytes, and the attributes that were given.
nb::tuple arguments_of_prepared(const PreparedOp& op) {
  const std::vector<std::int8_t> plain = without_gil(op.run.plain_weights);
  nb::dict weights;
  for (const KeptWeight& each : op.weights) {
    const bool is_first = &each == op.weights.data();
    const nb::bytes bytes = is_first ? nb::bytes(plain.data(), plain.size())
                                     : nb::bytes(each.bytes.data(), each.bytes.size());
    weights[nb::cast(each.name)] =
        nb::make_tuple(to_string(each.spec.type), from_shape(each.spec.shape), bytes);
  }
  const auto to_python = []<typename Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, DataType>) {
      return nb::cast(to_string(value));
    } else {
      return nb::cast(value);
    }
  };
  nb::dict attributes;
  for (const auto& [name, value] : op.attributes)
    attributes[nb::cast(name)] = std::visit(to_python, value);
  return nb::make_tuple(op.signature->op->name, weights, attributes);
}

nb::object run_prepared(const PreparedOp& op, const nb::tuple& inputs, handle out) {
  PythonCall call(op.context, *op.signature, op.attributes, inputs, out);
  without_gil([&] { op.run(call); });
  return call.result();
}

/// What packaging/write_tf_module.py makes the functions of qfuse.tf from.
nb::list describe_ops() {
  nb::list ops;
  for (const Signature& signature : tf_ops::signatures()) {
    nb::list inputs;
    for (const Signature::Input& input : signature.inputs) {
      const bool is_parameter = type_of_parameter(input.name, DataType::kInt32).has_value();
      inputs.append(nb::make_tuple(input.name, input.is_list, input.is_weight, is_parameter));
    }
    nb::list attributes;
    for (const Signature::Attribute& a : signature.attributes) {
      attributes.append(nb::make_tuple(a.name, static_cast<int>(a.kind), a.is_required));
    }
    nb::list outputs;
    for (const std::string_view name : signature.outputs) outputs.append(name);
    ops.append(nb::make_tuple(signature.op->name, inputs, attributes, outputs));
  }
  return ops;
}

}  // namespace

void bind_tf(nb::module_& module) {
  nb::class_<PreparedOp> prepared(module, "PreparedTfOp");
  define(prepared, "run", run_prepared);
  define(prepared, "arguments", arguments_of_prepared);
  define(module, "prepare_tf_op", prepare);
  define(module, "run_tf_op", run_op);
  module.def("describe_tf_ops", describe_ops, kInCall);
}

}  // namespace qfuse::python
