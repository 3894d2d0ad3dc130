#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/context.h"
#include "tools/cases/json.h"
#include "tools/cases/tensor.h"

namespace qfuse::cases {

struct Output {
  std::string name;
  Tensor tensor;
};

/// One case as its op sees it: inputs and attributes by TensorFlow's names, and room for outputs.
/// Whatever is missing or malformed throws an Error that blames it. Views live as long as the call.
class Call {
 public:
  Call(const Context& context, const Json& fields);

  [[nodiscard]] const Context& context() const { return context_; }

  [[nodiscard]] bool has_input(std::string_view name) const;
  /// A quantized or float input. If the case has the attribute `type_attribute`, they must agree.
  ConstTensorView input(std::string_view name, std::string_view type_attribute = {});
  ConstTensorView int32_input(std::string_view name);

  // Attributes. Those without a fallback are required.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {});
  std::vector<std::int64_t> integers(std::string_view name,
                                     std::optional<std::vector<std::int64_t>> fallback = {});
  float real(std::string_view name, std::optional<float> fallback = {});
  /// False if absent.
  bool flag(std::string_view name);
  /// `names` are in the order of the enum's values.
  template <typename Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> names,
              std::optional<Enum> fallback = {}) {
    const Json* value = attribute(name, !fallback);
    if (value == nullptr && fallback) return *fallback;
    return static_cast<Enum>(index_of(name, *value, names));
  }

  /// The type that the attribute `name` picks for an output. If it is absent, that is `fallback`,
  /// or else the type of the expected output `output`.
  DataType output_type(std::string_view name, std::string_view output,
                       std::optional<DataType> fallback = {});
  /// For an op that has only one output type. Refuses an attribute `name` that asks for another.
  DataType fixed_output_type(std::string_view name, DataType type);

  /// Allocates the next output. One that is past the limit is blamed on `cause`, or on itself.
  TensorView output(std::string_view name, DataType type, const Shape& shape,
                    std::string_view cause = {});
  std::span<float> float_output(std::string_view name, const Shape& shape);
  void range_outputs(std::string_view min_name, std::string_view max_name, Range range);

  /// Refuses inputs and attributes that the op never asked for, and hands over the outputs.
  std::vector<Output> finish();

 private:
  const Json* attribute(std::string_view name, bool required);
  Tensor& read_input(std::string_view name);
  static std::size_t index_of(std::string_view name, const Json& value,
                              std::initializer_list<std::string_view> names);

  const Context& context_;
  const Json& attributes_;
  const Json& inputs_;
  const Json* expected_outputs_;
  std::set<const Json*> used_;
  std::deque<Tensor> tensors_;
  std::vector<Output> outputs_;
};

}  // namespace qfuse::cases
