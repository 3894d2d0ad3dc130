#pragma once

#include <optional>

#include "lib/onednn/bridge.h"
#include "primitives/product/drivers/onednn/statement.h"

namespace qfuse::detail {

/// A statement, and a kernel that gets it right.
struct Solution {
  Statement statement;
  DnnlChoice choice;
};

/// Finds the cheapest way to put `problem` to oneDNN that is exact with the kernel it then picks.
/// That is a slow kernel only if no way leads to a fast one. docs/maintainers/onednn.md lists the
/// traps.
std::optional<Solution> solve(const Executor& executor, int threads, const Problem& problem,
                              DnnlOp op, bool writes_border = false);

}  // namespace qfuse::detail
