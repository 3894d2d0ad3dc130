#pragma once

#include <cstdint>

#include "lib/executor.h"
#include "primitives/product/onednn_problem.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// What becomes of each input byte on its way to oneDNN.
struct ByteMap {
  std::uint8_t flip = 0;
  int shift = 0;
  std::uint8_t mask = 0xFF;

  std::uint8_t operator()(std::uint8_t byte) const {
    return static_cast<std::uint8_t>(static_cast<std::uint8_t>(byte ^ flip) >> shift) & mask;
  }
};

/// Writes the tensor that `plan.input` describes. A written border has the code `border`.
void stage_input(const Executor& executor, int tasks, const Problem& problem,
                 const DnnlProblem& plan, const std::uint8_t* input, ByteMap map,
                 std::uint8_t border, std::uint8_t* staged);

}  // namespace qfuse::detail
