#pragma once

#include <functional>
#include <vector>

namespace qfuse::bench {

/// The times of one op's parts in seconds, each run alone on one core.
struct TimedOp {
  /// For each task, the items of its share. One without a queue of items has a single one.
  using Stage = std::vector<std::vector<double>>;

  /// What a team would take, in which an idle thread takes the last item of the longest share. Each
  /// core is as fast as this one was, so shared caches and memory bandwidth are left out.
  [[nodiscard]] double modelled_seconds(double handover) const;
  [[nodiscard]] int most_tasks() const;

  /// What the leader does alone.
  double serial = 0;
  std::vector<Stage> stages;
};

/// Runs the ops several times, within a team, and keeps the median time of each part.
std::vector<TimedOp> time_parts(const std::vector<std::function<void()>>& ops);

double seconds_of(const std::function<void()>& work);
double median(std::vector<double> values);

}  // namespace qfuse::bench
