#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/profile/analyse/reuse.h"
#include "tools/profile/analyse/timeline.h"
#include "tools/profile/read/event.h"

namespace qfuse::profile {

/// How often something happened, and the time it took.
struct Tally {
  std::int64_t count = 0;
  double ms = 0;

  void add(double duration_ms) {
    ++count;
    ms += duration_ms;
  }
  Tally& operator+=(const Tally& other) {
    count += other.count;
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
  Tally reference_runs;
  Tally repeated_reorders;
  std::int64_t first_use_misses = 0;
  std::int64_t evicted_misses = 0;
  std::int64_t cleared_misses = 0;
  std::optional<double> hit_rate;  ///< Absent if nothing used the cache.
  std::optional<Memory> memory;

  bool estimated = false;  ///< The curve and the hit rate come from executions, not look-ups.
  std::optional<std::int64_t> recorded_capacity;  ///< Absent if unknown, or if it varied.
  MissCurve curve;
  Timeline timeline;
  bool timeline_in_ms = false;  ///< Otherwise its axis counts events.

  std::vector<KeyStats> keys;  ///< By creation time, the costliest first.
  std::vector<Churn> churn;    ///< Likewise.
  std::vector<std::string> notes;

  /// oneDNN times its hits too, and they are part of what creation costs.
  [[nodiscard]] double creation_ms() const { return misses.ms + hits.ms; }

  /// The fraction of all recorded time.
  [[nodiscard]] double share(double ms) const;

  /// Up to `limit` keys for which `tally` is not zero, those with the most time in it first.
  [[nodiscard]] std::vector<const KeyStats*> top(Tally KeyStats::* tally, std::size_t limit) const;

  /// Powers of two that span the miss curve.
  [[nodiscard]] std::vector<std::int64_t> default_capacities() const;
};

}  // namespace qfuse::profile
