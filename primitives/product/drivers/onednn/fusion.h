#pragma once

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <vector>

#include "primitives/product/epilogue/scaling.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// Whether oneDNN's post-ops can do the problem's epilogue, and do it as precisely as our own.
bool can_fuse(const Problem& problem);
/// Whether they can also do it without being told the zero points.
bool can_hide_zero_points(const Problem& problem);

/// An epilogue as oneDNN's attributes, and the values that each call must pass for them.
struct Fusion {
  enum class Value : std::uint8_t {
    kInputZeroPoint,
    kMultiplier,
    kOffset,
    kResidual,
    kResidualScale,
    kZeroPointTerm,
    kOutputScale,
    kOutputZeroPoint,
  };
  struct Argument {
    int id;
    Value value;
    dnnl::memory::desc descriptor;
  };

  /// `residual` has the output's shape, which for a matmul has two dimensions.
  Fusion(EpilogueKind of_kind, const Problem& problem, const dnnl::memory::desc& residual,
         bool grouped, bool has_input_zero_point);

  EpilogueKind kind;
  /// The residual is put in the output, for the sum post-op, which is faster than a binary one.
  bool sums_into_output = false;
  dnnl::memory::desc bias;
  dnnl::primitive_attr attributes;
  std::vector<Argument> arguments;
  /// The steps in words.
  std::string steps = "scales, bias";
};

}  // namespace qfuse::detail
