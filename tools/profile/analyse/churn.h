#pragma once

#include <vector>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

/// Groups the readable keys of a cache that differ in one dimension, the costliest group first. A
/// key joins one group at most.
std::vector<Churn> find_churn(const std::vector<KeyStats>& keys);

}  // namespace qfuse::profile
