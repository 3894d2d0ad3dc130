#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tools/tf_ops/ops.h"

namespace qfuse::tf_ops {

/// An op's arguments in TensorFlow's order.
struct Signature {
  struct Input {
    std::string_view name;
    bool is_list = false;
    /// Whether Op::prepare reads it.
    bool is_weight = false;
  };
  /// Those that only repeat an input's type or a list's length are left out.
  struct Attribute {
    /// In the order of AttributeValue's alternatives.
    enum class Kind : std::uint8_t { kInteger, kIntegers, kReal, kFlag, kText, kType };

    std::string_view name;
    Kind kind = Kind::kInteger;
    bool is_required = false;
  };

  const Op* op = nullptr;
  std::vector<Input> inputs{};
  std::vector<Attribute> attributes{};
  std::vector<std::string_view> outputs{};
};

/// One for each of all_ops().
const std::vector<Signature>& signatures();

}  // namespace qfuse::tf_ops
