#pragma once

#include "tools/bench/contender.h"

namespace qfuse::bench {

/// Multiply-adds into 32-bit sums, on registers alone, which no kernel can beat. With VNNI both
/// kinds are the same instruction. AMX is not measured.
[[nodiscard]] Contender peak_contender(bool exact, int threads);

}  // namespace qfuse::bench
