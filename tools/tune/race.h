#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/tune/layer.h"

namespace qfuse::tune {

using Clock = std::chrono::steady_clock;

struct Candidate {
  std::string_view name;
  /// The default's median time, times the median of this one's ratio to it in each round.
  double microseconds = 0;
  int rounds = 0;
  /// The rounds in which it beat the default.
  int wins = 0;
};

/// One shape of a layer on one number of threads, timed on every kernel that is able.
struct Race {
  [[nodiscard]] const Candidate* find(std::string_view name) const;

  /// As the library words it.
  std::string key;
  std::string_view default_kernel;
  std::vector<Candidate> candidates;
  /// Kernels whose result was not the default's. They are not among the candidates.
  std::vector<std::string_view> disagreeing;
};

/// Times the kernels in turn, round after round, so that a noisy spell hits all alike. It aims to
/// end by `goal`, and returns nothing if not even one round fits before `deadline`. Throws Error if
/// the library refuses the layer.
std::optional<Race> run_race(const Layer& layer, Clock::time_point goal,
                             Clock::time_point deadline);

}  // namespace qfuse::tune
