#pragma once

#include "primitives/attention/heads.h"

namespace qfuse::detail {

/// Converts one token of floats to the cache's type. `room` holds its floats, padded to 32.
void store_in_cache(const Heads& tokens, const Token& from, const Heads& cache, const Token& to,
                    float* room);

}  // namespace qfuse::detail
