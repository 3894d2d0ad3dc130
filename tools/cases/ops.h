#pragma once

#include <span>
#include <string_view>

namespace qfuse::cases {

class Call;

/// A TensorFlow op, and the function that passes a case's arguments to it.
struct Op {
  std::string_view name;
  void (*run)(Call& call);
};

std::span<const Op> all_ops();

/// Null if no op has this name.
const Op* find_op(std::string_view name);

}  // namespace qfuse::cases
