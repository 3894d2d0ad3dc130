#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/context.h"
#include "tools/cases/json.h"
#include "tools/cases/tensor.h"
#include "tools/tf_ops/call.h"

namespace qfuse::cases {

struct Output {
  std::string name;
  Tensor tensor;
};

/// The call that one case describes. An output's type defaults to that of the expected output.
class Call final : public tf_ops::Call {
 public:
  Call(const Context& context, const Json& fields);

  [[nodiscard]] bool has_input(std::string_view name) const override;
  ConstTensorView input(std::string_view name, std::string_view type_attribute) override;
  ConstTensorView int32_input(std::string_view name) override;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback) override;
  std::vector<std::int64_t> integers(std::string_view name,
                                     std::optional<std::vector<std::int64_t>> fallback) override;
  float real(std::string_view name, std::optional<float> fallback) override;
  bool flag(std::string_view name) override;
  DataType output_type(std::string_view name, std::string_view output,
                       std::optional<DataType> fallback) override;
  TensorView output(std::string_view name, DataType type, const Shape& shape,
                    std::string_view cause) override;

  /// Refuses inputs and attributes that the op never asked for, and hands over the outputs.
  std::vector<Output> finish();

 private:
  std::optional<std::size_t> index_among(std::string_view name,
                                         std::initializer_list<std::string_view> names,
                                         bool required) override;
  const Json* attribute(std::string_view name, bool required);
  Tensor& read_input(std::string_view name);

  const Json& attributes_;
  const Json& inputs_;
  const Json* expected_outputs_;
  std::set<const Json*> used_;
  std::deque<Tensor> tensors_;
  std::vector<Output> outputs_;
};

}  // namespace qfuse::cases
