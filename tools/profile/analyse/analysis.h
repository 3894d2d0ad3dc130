#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tools/profile/analyse/report.h"
#include "tools/profile/analyse/text_index.h"
#include "tools/profile/read/event.h"
#include "tools/profile/read/input_limits.h"

namespace qfuse::profile {

/// Turns events into a report in one pass. It keeps state for each key and none for each event.
class Analysis {
 public:
  Analysis(Source source, const Limits& limits);

  [[nodiscard]] Source source() const { return report_.source; }
  [[nodiscard]] bool empty() const { return events_ == 0; }

  /// Throws InputError when the file passes a limit.
  void add(const Event& event);
  Report finish() &&;

 private:
  struct Entry;

  struct Key {
    // The entry last used, and the serial number of its cache: it spares most events a look-up.
    Entry* entry = nullptr;
    std::int64_t cache_serial = -1;
    KeyStats stats;
    Tally later_uses;  // A log's runs after the first in each context.
    std::map<std::string, Tally, std::less<>> runs_by_layer;
  };

  /// A key within one context.
  struct Entry {
    std::uint32_t item = 0;
    std::int64_t generation = -1;  // The cache's, when the entry was last known to be in it.
    double bytes = 0;
    bool resident = false;
    bool used = false;
  };

  struct Cache {
    std::string name;
    std::int64_t serial = 0;  // New at each restart.
    std::unordered_map<const Key*, Entry> entries;
    ReuseStack lookups;
    ReuseStack runs;
    std::int64_t generation = 0;  // Counts clears.
    std::optional<std::int64_t> capacity;
    double byte_limit = kMaxNumber;
    double resident_bytes = 0;
    double all_bytes = 0;
  };

  /// Misses by time, and by position for files that have no usable times.
  struct Timelines {
    Timeline by_time{0.001};
    Timeline by_position;
  };

  Cache& find_cache(std::string_view name);
  Key& find_key(std::string_view text);
  Entry& find_entry(Cache& cache, Key& key);
  void reserve_text(std::size_t bytes);

  void restart(Cache& cache);
  void set_limits(Cache& cache, const Event& event);
  void add_keyed(const Event& event, Cache& cache);
  void add_miss(const Event& event, const Cache& cache, const Entry& entry);
  void insert(const Event& event, Cache& cache, Entry& entry);
  void add_pack(const Event& event, Key& key);
  void add_run(const Event& event, Cache& cache, Key& key, Entry& entry);
  void advance(const Event& event);
  void mark(Timelines& timelines, std::int64_t Timeline::Interval::* series) const;
  [[nodiscard]] double creation_cost(const Key& key) const;

  void finish_curve();
  void finish_keys();

  Limits limits_;
  Report report_;
  Memory memory_;

  // The indexes point into the deques, whose elements never move.
  std::deque<Key> keys_;
  TextIndex<Key> keys_by_text_;
  std::deque<Cache> caches_;
  TextIndex<Cache> caches_by_name_;
  Cache* last_cache_ = nullptr;
  Key* last_key_ = nullptr;  // A run usually follows the look-up of the same key.
  std::int64_t serials_ = 0;
  std::size_t entries_ = 0;
  std::size_t text_bytes_ = 0;

  ReuseHistogram lookup_distances_;
  ReuseHistogram run_distances_;
  Timelines logged_misses_;
  Timelines first_runs_;
  std::int64_t events_ = 0;
  std::optional<double> start_ms_;
  double elapsed_ms_ = 0;
  bool all_timed_ = true;
  bool capacity_varied_ = false;
  bool byte_limit_binds_ = false;
  bool is_full_ = false;
};

}  // namespace qfuse::profile
