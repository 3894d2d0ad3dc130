#pragma once

#include <cstdint>
#include <functional>

// Without VNNI, 8-bit products are added in 16 bits before they are widened. A lane of 16 bits
// takes half of a quad, which is four rows of a column. A "chain" is a run of quads that share
// their lanes. It cannot overflow if neither the positive nor the negative weights of a lane pass
// 128 together.

namespace qfuse::detail {

/// `amount` must come off the weight at `row` and `column`. It has that weight's sign.
using ExcessVisitor = std::function<void(std::int64_t row, std::int64_t column, int amount)>;

/// Visits what keeps the weights `[depth, columns]` from fitting chains of `chain` quads.
void for_each_excess(const std::int8_t* plain, std::int64_t depth, std::int64_t columns, int chain,
                     const ExcessVisitor& visit);

/// The chain with which the weights take the fewest instructions: 1, 2, 4 or 8.
std::uint8_t best_chain(const std::int8_t* plain, std::int64_t depth, std::int64_t columns);

}  // namespace qfuse::detail
