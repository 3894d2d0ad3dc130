#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/tune/race.h"

namespace qfuse::tune {

/// A race, and the kernel that is chosen from it.
struct Result {
  Race race;
  /// Equal for results whose kernels must read one layout of the weights. Empty if there is none.
  std::string shares_weights_as;
  /// How often the shape ran.
  double calls = 1;
  std::string_view chosen{};
};

/// Whether any kernel gains clearly over the default.
bool has_challenger(const Race& race);

/// Gives each kernel the worse of its two outcomes against the default. A neighbour on the core can
/// favour one kernel for seconds, which is longer than a race.
void keep_worse_outcomes(Race& race, const Race& again);

/// Fills in `chosen`. The default stays unless another kernel's gain is clear, and results that
/// share their weights all get the layout that is fastest for them together.
void choose_kernels(std::span<Result> results);

}  // namespace qfuse::tune
