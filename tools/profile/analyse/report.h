#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/profile/analyse/key_facts.h"
#include "tools/profile/analyse/reuse.h"
#include "tools/profile/analyse/timeline.h"
#include "tools/profile/read/event.h"

namespace qfuse::profile {

/// How often something happened, and the time it took.
struct Tally {
  /// Totals may hold any counts, and sums of a few of these cannot overflow.
  static constexpr std::int64_t kMostCount = std::int64_t{1} << 60;

  std::int64_t count = 0;
  double ms = 0;

  [[nodiscard]] double mean_ms() const { return ms / static_cast<double>(count); }
  void add(const Event& event) { *this += {event.count, event.duration_ms}; }
  Tally& operator+=(const Tally& other) {
    count = std::min(count + other.count, kMostCount);
    ms += other.ms;
    return *this;
  }
};

/// What happened to one key, over all contexts.
struct KeyStats {
  std::string key;  ///< In a report: `op name=value ...`, in printable ASCII.
  std::string implementation;
  Tally hits;
  Tally misses;
  Tally runs;
  Tally reference_runs;
  Tally repeated_reorders;  ///< Packing or reordering of weights, after the first.
  Work work;                ///< Of one run.
  bool cacheable = false;   ///< Whether it has an entry in a cache.

  [[nodiscard]] std::int64_t lookups() const { return hits.count + misses.count; }
};

/// The runs of one op, layer or key.
struct HotSpot {
  void add(const Work& of_one_run, const Tally& more);
  /// In billions a second. Absent if the keys do not tell the work.
  [[nodiscard]] std::optional<double> gmacs() const;
  [[nodiscard]] std::optional<double> gigabytes() const;

  /// A layer has the host's name for it, or else its keys' common words.
  std::string name;
  /// Of the key that took the most time.
  std::string key;
  std::string implementation;
  Tally runs{};
  Work work{};
  /// The time of the runs that count in each of the two parts of `work`.
  double multiplying_ms = 0;
  double streaming_ms = 0;
};

inline constexpr std::size_t kMostHotSpots = 1000;

/// A key that ran in both the run and its baseline.
struct KeyChange {
  [[nodiscard]] double ratio() const { return now.mean_ms() / before.mean_ms(); }
  /// How much longer the run's calls took than they would have in the baseline.
  [[nodiscard]] double added_ms() const {
    return now.ms - before.mean_ms() * static_cast<double>(now.count);
  }

  std::string key;
  Tally now;
  Tally before;
};

struct Comparison {
  /// The baseline's name and figures.
  std::string name;
  std::int64_t misses = 0;
  double creation_ms = 0;
  double packing_ms = 0;
  /// The run's calls of the common keys: what they took, and would have taken in the baseline.
  double now_ms = 0;
  double before_ms = 0;
  std::int64_t only_now = 0;
  std::int64_t only_before = 0;
  /// The largest change in time comes first.
  std::vector<KeyChange> keys{};
};

/// Keys that differ in one dimension only, or in an image's height and width.
struct Churn {
  std::string pattern;    ///< "matmul M=* K=768 N=768 src=u8"
  std::string subject;    ///< "matmul K=768 N=768"
  std::string dimension;  ///< "M"
  std::int64_t values = 0;
  Tally misses;
  std::int64_t multiple = 0;  ///< What to round the dimension up to; 0 if rounding does not help.
  std::int64_t values_after_rounding = 0;
};

/// In bytes. Only a trace has these.
struct Memory {
  double peak_cache = 0;      ///< The most that one context's cache held.
  double all_keys = 0;        ///< The most that one context would hold if it never evicted.
  double packed_weights = 0;  ///< Written by all packing, whether or not it was freed later.
  double peak_workspace = 0;
};

/// Everything that the profiler found. All text in it is safe to print.
struct Report {
  Source source = Source::kTrace;
  std::int64_t contexts = 0;  ///< For a oneDNN log, processes.
  std::int64_t skipped_lines = 0;

  Tally hits;
  Tally misses;
  Tally runs;
  Tally packs;
  Tally warms;
  Tally reference_runs;
  Tally repeated_reorders;
  std::int64_t first_use_misses = 0;
  std::int64_t evicted_misses = 0;
  std::int64_t cleared_misses = 0;
  std::optional<double> hit_rate;  ///< Absent if nothing used the cache.
  std::optional<Memory> memory;

  bool has_totals = false;  ///< Then the order of look-ups is lost, and with it the curve.
  bool estimated = false;   ///< The curve and the hit rate come from executions, not look-ups.
  std::optional<std::int64_t> recorded_capacity;  ///< Absent if unknown, or if it varied.
  MissCurve curve;
  Timeline timeline;
  bool timeline_in_ms = false;  ///< Otherwise its axis counts events.

  std::vector<KeyStats> keys;        ///< By creation time, the costliest first.
  std::vector<Churn> churn;          ///< Likewise.
  std::vector<HotSpot> hottest_ops;  ///< These three by running time.
  std::vector<HotSpot> hottest_layers;
  std::vector<HotSpot> hottest_keys;
  std::optional<Comparison> baseline;
  std::vector<std::string> notes;

  /// oneDNN times its hits too, and they are part of what creation costs.
  [[nodiscard]] double creation_ms() const { return misses.ms + hits.ms + warms.ms; }

  /// Without reference kernels, and without the repeated reorders that a log has among its runs.
  [[nodiscard]] double ordinary_running_ms() const {
    return runs.ms - reference_runs.ms - (source == Source::kOneDnn ? repeated_reorders.ms : 0);
  }

  /// The fraction of all recorded time.
  [[nodiscard]] double share(double ms) const;

  /// Up to `limit` keys for which `tally` is not zero, those with the most time in it first.
  [[nodiscard]] std::vector<const KeyStats*> top(Tally KeyStats::* tally, std::size_t limit) const;

  /// Powers of two that span the miss curve.
  [[nodiscard]] std::vector<std::int64_t> default_capacities() const;
};

}  // namespace qfuse::profile
