#pragma once

#include <cstddef>
#include <span>

#include "primitives/matmul/matmul_shapes.h"
#include "primitives/product/call.h"

namespace qfuse::detail {

/// Runs a one-call matmul whose quantization differs within its batch. Each matrix is a call of its
/// own to one kernel, with its part of the scales and zero points.
class MatrixByMatrix {
 public:
  MatrixByMatrix(ContextState& context, const Problem& whole);

  [[nodiscard]] const Kernel& kernel() const { return schedule_.main_kernel(); }
  [[nodiscard]] std::size_t workspace_bytes() const {
    return tasks_ * scratch_.bytes() + kCacheLine;
  }

  /// Everything must have passed its checks. `terms` has the bias and the largest scale.
  void run(const Operands& operands, const ConstTensorView& weights, const ChannelTerms& terms,
           std::span<std::byte> workspace, std::string_view name) const;

 private:
  void run_matrix(const Executor& executor, const Operands& operands,
                  const ConstTensorView& weights, ChannelTerms terms, std::byte* scratch) const;

  ContextState& context_;
  const Problem& whole_;
  /// Either each task takes matrices of its own, or there is one task with all threads.
  int tasks_;
  Schedule schedule_;
  /// Of one task.
  ScratchLayout scratch_;
  ScratchPart<std::int32_t> zero_points_;
  ScratchPart<std::int32_t> column_sums_;
};

}  // namespace qfuse::detail
