#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace qfuse::bench {

/// An op at one shape, which is the `OP/SHAPE` of a benchmark's name.
struct Case {
  std::string name{};
  std::string op{};
  /// The numbers between the x's.
  std::vector<std::int64_t> dims{};
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t multiplier = 1;
  /// The input does not come from a ReLU, so it has a zero point.
  bool input_zero_point = false;
  /// No ReLU follows, so the output has a zero point.
  bool linear = false;
  bool residual = false;
  /// The axis of clip's bounds, or none for one pair of bounds.
  std::optional<int> axis{};
  /// ReluX on quint8 instead of qint32.
  bool bytes = false;

  [[nodiscard]] bool is_matmul() const { return op == "matmul" || op == "cache"; }
  [[nodiscard]] bool has_weights() const {
    return is_matmul() || op == "depthwise" || op == "convolution";
  }
};

/// Throws std::invalid_argument, with the right spelling, if `name` is no case.
[[nodiscard]] Case parse_case(const std::string& name);

/// One line per op, with the spelling of its shapes.
[[nodiscard]] std::string spellings();

/// The names of the cases that run by default.
[[nodiscard]] std::vector<std::string> standard_cases();

}  // namespace qfuse::bench
