#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "lib/cache/packed_weights.h"
#include "lib/cpu/cpu.h"
#include "lib/support/integers.h"
#include "primitives/product/problem.h"

namespace qfuse::detail {

/// The weights of the matrix kernels and of Winograd's: panels as pack_quads() writes them, group
/// by group. Without VNNI, the table of chain_limits.h follows them.
std::shared_ptr<const WeightLayout> quad_layout(const Problem& problem, const Cpu& cpu);

/// A kernel may read a quad of each column past the last panel.
inline constexpr std::int64_t kQuadSlack = 64;

inline std::int64_t panel_depth(const Problem& problem) { return round_up(problem.depth(), 4); }

}  // namespace qfuse::detail
