#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "qfuse/context.h"
#include "qfuse/tensor.h"

// This folder runs TensorFlow's ops by name, for case files, Python and TensorFlow itself.

namespace qfuse::tf_ops {

/// As TensorFlow names it: "quint8".
const char* type_name(DataType type);

/// One call as its op sees it: inputs and attributes by TensorFlow's names, and room for outputs.
/// Whatever is missing or malformed throws an Error that blames it. Views live as long as the call.
class Call {
 public:
  explicit Call(const Context& context) : context_(context) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  [[nodiscard]] const Context& context() const { return context_; }

  /// An item of a list is named as "values:1".
  [[nodiscard]] virtual bool has_input(std::string_view name) const = 0;
  /// A quantized or float input. If the call has the attribute `type_attribute`, they must agree.
  virtual ConstTensorView input(std::string_view name, std::string_view type_attribute = {}) = 0;
  virtual ConstTensorView int32_input(std::string_view name) = 0;

  // Attributes. Those without a fallback are required.
  virtual std::int64_t integer(std::string_view name,
                               std::optional<std::int64_t> fallback = {}) = 0;
  virtual std::vector<std::int64_t> integers(
      std::string_view name, std::optional<std::vector<std::int64_t>> fallback = {}) = 0;
  virtual float real(std::string_view name, std::optional<float> fallback = {}) = 0;
  /// False if absent.
  virtual bool flag(std::string_view name) = 0;
  /// `names` are in the order of the enum's values.
  template <typename Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> names,
              std::optional<Enum> fallback = {}) {
    const std::optional<std::size_t> index = index_among(name, names, !fallback);
    return index ? static_cast<Enum>(*index) : fallback.value_or(Enum{});
  }

  /// The type that the attribute `name` picks for an output. If it is absent, that is `fallback`,
  /// or else what the caller expects of the output `output`.
  virtual DataType output_type(std::string_view name, std::string_view output,
                               std::optional<DataType> fallback = {}) = 0;
  /// For an op that has only one output type. Refuses an attribute `name` that asks for another.
  DataType fixed_output_type(std::string_view name, DataType type);

  /// Allocates the next output. One that is past a limit is blamed on `cause`, or on itself.
  virtual TensorView output(std::string_view name, DataType type, const Shape& shape,
                            std::string_view cause = {}) = 0;
  /// The same for an end of a range.
  virtual std::span<float> float_output(std::string_view name, const Shape& shape);
  void range_outputs(std::string_view min_name, std::string_view max_name, Range range);

 private:
  /// Where the attribute's text is among `names`. Nothing if it is absent.
  virtual std::optional<std::size_t> index_among(std::string_view name,
                                                 std::initializer_list<std::string_view> names,
                                                 bool required) = 0;

  const Context& context_;
};

}  // namespace qfuse::tf_ops
