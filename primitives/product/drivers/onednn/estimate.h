#pragma once

#include <array>
#include <cstdint>

#include "primitives/product/division.h"
#include "primitives/product/estimate.h"

namespace qfuse::detail {

/// KernelRow::piece_rows. Each piece reads all the weights again, so up to kMostPaddedRows a rest
/// is one piece, with a few rows too many. More rows than that are cut exactly.
inline constexpr std::array<std::int64_t, 22> kDnnlPieceRows = {
    1,  2,  4,   8,   12,  16,  24,   32,   40,   48,   56,
    64, 96, 128, 192, 256, 512, 1024, 2048, 4096, 8192, 16384};

/// Of a window's span, stride, dilation and padding.
std::int64_t largest_extent(const Problem& problem);

/// For its fastest primitive, with what it takes to keep that exact.
Estimate estimate_onednn(const Problem& problem, const Cpu& cpu);

inline Effort onednn_effort(const Problem& problem, const Cpu& cpu) {
  return {problem, estimate_onednn(problem, cpu).shared};
}

}  // namespace qfuse::detail
