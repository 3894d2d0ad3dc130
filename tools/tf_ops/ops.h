#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace qfuse::tf_ops {

class Call;

/// An op that has copied its weights and read its attributes. Threads may share it.
struct Prepared {
  void operator()(Call& call) const { run(call); }

  std::function<void(Call& call)> run;
  /// The elements of the first of its weights. A matmul's are `[K, N]`.
  std::function<std::vector<std::int8_t>()> plain_weights;
};

/// A TensorFlow op, and the functions that pass a call's arguments to it.
struct Op {
  void run(Call& call) const {
    prepare != nullptr ? prepare(call)(call) : run_without_weights(call);
  }

  std::string_view name;
  // One of these is null.
  void (*run_without_weights)(Call& call) = nullptr;
  Prepared (*prepare)(Call& call) = nullptr;
};

std::span<const Op> all_ops();

/// Null if no op has this name.
const Op* find_op(std::string_view name);

}  // namespace qfuse::tf_ops
