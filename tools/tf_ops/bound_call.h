#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tools/tf_ops/call.h"

namespace qfuse::tf_ops {

using AttributeValue =
    std::variant<std::int64_t, std::vector<std::int64_t>, float, bool, std::string, DataType>;
/// Each has the kind that the op's Signature gives it.
using Attributes = std::vector<std::pair<std::string_view, AttributeValue>>;

/// A call whose arguments a host has at hand. The host adds how outputs are allocated.
class BoundCall : public Call {
 public:
  BoundCall(const Context& context, const Attributes& attributes);

  /// A list's items are bound one after the other under its name, which must outlive the call.
  void bind(std::string_view name, ConstTensorView tensor);

  [[nodiscard]] bool has_input(std::string_view name) const final;
  ConstTensorView input(std::string_view name, std::string_view type_attribute = {}) final;
  ConstTensorView int32_input(std::string_view name) final;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback) final;
  std::vector<std::int64_t> integers(std::string_view name,
                                     std::optional<std::vector<std::int64_t>> fallback) final;
  float real(std::string_view name, std::optional<float> fallback) final;
  bool flag(std::string_view name) final;
  DataType output_type(std::string_view name, std::string_view output,
                       std::optional<DataType> fallback) final;

 private:
  struct Run {
    std::string_view name;
    std::size_t first;
    std::size_t count;
  };

  std::optional<std::size_t> index_among(std::string_view name,
                                         std::initializer_list<std::string_view> names,
                                         bool required) final;
  [[nodiscard]] const ConstTensorView* find_input(std::string_view name) const;
  template <typename T>
  [[nodiscard]] const T* find_attribute(std::string_view name, bool required) const;
  template <typename T>
  T attribute(std::string_view name, std::optional<T> fallback) const;

  const Attributes& attributes_;
  std::vector<Run> runs_;
  std::vector<ConstTensorView> tensors_;
};

}  // namespace qfuse::tf_ops
