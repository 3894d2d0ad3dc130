#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tools/profile/analyse/report.h"

namespace qfuse::profile {

/// The runs of one key that had one layer name.
struct NamedRuns {
  const KeyStats* key;
  std::string layer;
  Tally runs;
};

/// Fills in the report's lists of where the running time went, from its readable keys.
void find_hot_spots(std::span<const NamedRuns> named, Report& report);

}  // namespace qfuse::profile
