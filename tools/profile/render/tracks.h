#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace qfuse::profile {

/// In whole nanoseconds, as it is written, so that rounding cannot make two overlap.
struct Slice {
  double start = 0;
  double end = 0;
};

/// Gives each slice of a timeline a track, such that the slices of a track nest or lie apart.
/// They may come in any order.
class Tracks {
 public:
  /// Returns the thread's own number if its track has room, and else one that no thread has.
  /// `may_enclose` lets the slice be the parent of earlier ones.
  std::int64_t place(std::int64_t process, std::int64_t thread, Slice slice, bool may_enclose);

 private:
  /// Linux numbers its threads below this.
  static constexpr std::int64_t kFirstSpare = 1 << 22;

  struct Thread {
    std::int64_t track = 0;
    /// The track's slices that have no parent, by their start.
    std::vector<Slice> outermost{};
    /// Further tracks, by the time from which they are free.
    std::multimap<double, std::int64_t> spares{};
  };

  std::map<std::pair<std::int64_t, std::int64_t>, Thread> threads_;
  std::int64_t next_spare_ = kFirstSpare;
};

}  // namespace qfuse::profile
