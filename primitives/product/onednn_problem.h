#pragma once

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "lib/context_state.h"
#include "lib/dnnl_bridge.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// How channels are rearranged so that a oneDNN kernel is exact, or is willing to take them.
struct ChannelPlan {
  /// Each input channel comes twice, with half of its weight each time. The two products that
  /// such a CPU adds in 16 bits then make up a single one, which cannot overflow.
  bool split_weights = false;
  /// How often each input channel comes: for the split, or for a depth multiplier.
  std::int64_t repeats = 1;
  /// The sizes that oneDNN sees. Those of a group may be padded with zero weights.
  std::int64_t groups = 1;
  std::int64_t group_channels = 0;
  std::int64_t group_out_channels = 0;

  friend bool operator==(const ChannelPlan&, const ChannelPlan&) = default;
};

/// A problem as it is put to oneDNN.
struct DnnlProblem {
  ChannelPlan channels{};
  bool as_matmul = false;
  /// int8 input is shifted to uint8, since without VNNI oneDNN would drop the weights' low bit.
  bool shifts_input = false;
  /// The padding is written around the input, for borders that oneDNN's fast kernels decline.
  bool writes_border = false;
  bool has_input_zero_point = false;
  /// Whether the input is rewritten into the workspace, for any of these reasons or others.
  bool stages_input = false;
  /// Whether oneDNN does the epilogue. If not, it gives int32 sums to finish().
  bool fused = false;

  /// With `fused`, which run-time arguments the post-ops take. An absent post-op has index -1.
  bool has_output_scale = false;
  bool has_output_zero_point = false;
  /// The residual is put in the output, for the sum post-op, which is faster than a binary one.
  bool sums_into_output = false;
  int residual_post_op = -1;
  int residual_scale_post_op = -1;

  dnnl::memory::desc input{};
  dnnl::memory::desc plain_weights{};
  dnnl::memory::desc bias{};
  dnnl::memory::desc residual{};
  dnnl::memory::desc residual_scale{};
  dnnl::memory::desc output{};
};

struct DnnlPlan {
  DnnlProblem problem;
  DnnlChoice choice;
};

/// Finds the cheapest way to put `problem` to oneDNN that is exact with the kernel it then picks.
/// A reference kernel is the last resort, and never one on Route::kAuto.
std::optional<DnnlPlan> plan_for_onednn(const Executor& executor, const Problem& problem);

}  // namespace qfuse::detail
