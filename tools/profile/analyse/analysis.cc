#include "tools/profile/analyse/analysis.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "tools/profile/analyse/churn.h"
#include "tools/profile/analyse/hot_spots.h"
#include "tools/profile/analyse/onednn_key.h"
#include "tools/profile/text.h"

namespace qfuse::profile {
namespace {

constexpr std::int64_t kOneDnnDefaultCapacity = 1024;
constexpr std::size_t kShownKeyBytes = 500;
constexpr std::size_t kShownImplementationBytes = 100;

[[noreturn]] void throw_too_many(std::size_t limit, std::string_view what) {
  throw InputError(
      fmt::format("the file has more than {} {}, which is the limit; profile a part of it, such as "
                  "head -n 1000000 FILE | qfuse profile -",
                  limit, what));
}

double fraction(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Analysis::Analysis(Source source, const Limits& limits) : limits_(limits) {
  report_.source = source;
}

void Analysis::add(const Event& event) {
  if (event.kind == EventKind::kFull) {
    is_full_ = true;
    return;
  }
  if (event.kind == EventKind::kRepeatedPacks) {
    find_key(event.key).stats.repeated_reorders.add(event);
    return;
  }
  Cache& cache = find_cache(event.context);
  // A miss and the evictions that it causes are one step, so the peak is read between steps.
  if (event.kind != EventKind::kEvict) {
    memory_.peak_cache = std::max(memory_.peak_cache, cache.resident_bytes);
  }
  switch (event.kind) {
    case EventKind::kStart:
      restart(cache);
      set_limits(cache, event);
      break;
    case EventKind::kResize:
      set_limits(cache, event);
      break;
    case EventKind::kClear:
      cache.lookups.clear();
      cache.resident_bytes = 0;
      ++cache.generation;
      break;
    default:
      add_keyed(event, cache);
  }
}

Analysis::Cache& Analysis::find_cache(std::string_view name) {
  if (last_cache_ != nullptr && last_cache_->name == name) return *last_cache_;
  last_cache_ = caches_by_name_.find(name);
  if (last_cache_ == nullptr) {
    if (caches_.size() >= limits_.contexts) throw_too_many(limits_.contexts, "contexts");
    reserve_text(name.size());
    Cache& cache = caches_.emplace_back();
    cache.name = name;
    cache.serial = ++serials_;
    caches_by_name_.add(cache.name, &cache);
    last_cache_ = &cache;
  }
  return *last_cache_;
}

Analysis::Key& Analysis::find_key(std::string_view text) {
  if (last_key_ != nullptr && last_key_->stats.key == text) return *last_key_;
  last_key_ = keys_by_text_.find(text);
  if (last_key_ == nullptr) {
    if (keys_.size() >= limits_.keys) throw_too_many(limits_.keys, "distinct keys");
    reserve_text(text.size());
    Key& key = keys_.emplace_back();
    key.stats.key = text;
    keys_by_text_.add(key.stats.key, &key);
    last_key_ = &key;
  }
  return *last_key_;
}

Analysis::Entry& Analysis::find_entry(Cache& cache, Key& key) {
  if (key.cache_serial == cache.serial) return *key.entry;
  const auto [found, added] = cache.entries.try_emplace(&key);
  if (added) {
    if (++entries_ > limits_.keys) throw_too_many(limits_.keys, "distinct keys");
    if (cache.entries.size() == 1) ++report_.contexts;
    found->second.item = static_cast<std::uint32_t>(cache.entries.size() - 1);
  }
  key.cache_serial = cache.serial;
  key.entry = &found->second;
  return *key.entry;
}

void Analysis::reserve_text(std::size_t bytes) {
  text_bytes_ += bytes;
  if (text_bytes_ > limits_.key_bytes) throw_too_many(limits_.key_bytes, "bytes of distinct keys");
}

void Analysis::restart(Cache& cache) {
  cache.serial = ++serials_;
  entries_ -= cache.entries.size();
  cache.entries = decltype(cache.entries)();
  cache.lookups = {};
  cache.runs = {};
  cache.resident_bytes = 0;
  cache.all_bytes = 0;
}

void Analysis::set_limits(Cache& cache, const Event& event) {
  cache.capacity = event.capacity;
  if (event.byte_limit) cache.byte_limit = static_cast<double>(*event.byte_limit);
  std::optional<std::int64_t>& recorded = report_.recorded_capacity;
  if (recorded && recorded != event.capacity) capacity_varied_ = true;
  recorded = event.capacity;
}

void Analysis::add_keyed(const Event& event, Cache& cache) {
  advance(event);
  Key& key = find_key(event.key);
  if (key.stats.implementation.empty() ||
      (event.reference && key.stats.reference_runs.count == 0)) {
    key.stats.implementation = shorten(event.implementation, kShownImplementationBytes);
  }
  Entry& entry = find_entry(cache, key);
  report_.has_totals = report_.has_totals || event.is_total;
  // A trace shows each look-up. A log may show only the runs of a primitive.
  const bool is_lookup = event.kind == EventKind::kHit || event.kind == EventKind::kMiss;
  key.stats.cacheable =
      key.stats.cacheable || (source() == Source::kTrace ? is_lookup : event.cacheable);
  switch (event.kind) {
    case EventKind::kHit:
      key.stats.hits.add(event);
      report_.hits.add(event);
      lookup_distances_.add(cache.lookups.use(entry.item), creation_cost(key));
      // A log may start after the miss. In a trace, the hit of a thread that waited for a build
      // may come before that build's miss.
      if (source() == Source::kOneDnn) entry.generation = cache.generation;
      break;
    case EventKind::kMiss:
      key.stats.misses.add(event);
      report_.misses.add(event);
      lookup_distances_.add(cache.lookups.use(entry.item), creation_cost(key));
      add_miss(event, cache, entry);
      insert(event, cache, entry);
      break;
    case EventKind::kWarm:
      report_.warms.add(event);
      insert(event, cache, entry);
      break;
    case EventKind::kEvict:
      if (entry.resident && entry.generation == cache.generation) {
        cache.resident_bytes -= entry.bytes;
      }
      // A forked child evicts what its parent built.
      if (entry.generation < 0 && !event.is_total) entry.generation = cache.generation;
      entry.resident = false;
      break;
    case EventKind::kPack:
    case EventKind::kRepack:
      add_pack(event, key);
      break;
    default:
      add_run(event, cache, key, entry);
  }
}

void Analysis::add_miss(const Event& event, const Cache& cache, const Entry& entry) {
  const bool first_use = entry.generation < 0;
  std::int64_t& again = first_use || entry.generation == cache.generation ? report_.evicted_misses
                                                                          : report_.cleared_misses;
  report_.first_use_misses += first_use;
  again = std::min(again + event.count - first_use, Tally::kMostCount);
  mark(logged_misses_, first_use ? &Timeline::Interval::first_use : &Timeline::Interval::repeated);
}

void Analysis::insert(const Event& event, Cache& cache, Entry& entry) {
  const auto bytes = static_cast<double>(event.bytes);
  if (entry.resident && entry.generation == cache.generation) cache.resident_bytes -= entry.bytes;
  cache.all_bytes += bytes - entry.bytes;
  entry.bytes = bytes;
  entry.generation = cache.generation;
  entry.resident = cache.capacity != 0 && bytes <= cache.byte_limit;
  if (entry.resident) cache.resident_bytes += bytes;
  memory_.all_keys = std::max(memory_.all_keys, cache.all_bytes);
  if (cache.all_bytes > cache.byte_limit) byte_limit_binds_ = true;
}

void Analysis::add_pack(const Event& event, Key& key) {
  report_.packs.add(event);
  memory_.packed_weights += static_cast<double>(event.bytes);
  if (event.kind == EventKind::kRepack || event.repeated) key.stats.repeated_reorders.add(event);
}

void Analysis::add_run(const Event& event, Cache& cache, Key& key, Entry& entry) {
  key.stats.runs.add(event);
  report_.runs.add(event);
  if (!event.layer.empty()) {
    auto named = key.runs_by_layer.find(event.layer);
    if (named == key.runs_by_layer.end()) {
      constexpr std::size_t kNodeBytes = 256;
      reserve_text(event.layer.size() + kNodeBytes);
      named = key.runs_by_layer.emplace(event.layer, Tally()).first;
    }
    named->second.add(event);
  }
  if (event.reference) {
    key.stats.reference_runs.add(event);
    report_.reference_runs.add(event);
  }
  memory_.peak_workspace = std::max(memory_.peak_workspace, static_cast<double>(event.bytes));
  if (source() != Source::kOneDnn || !event.cacheable) return;

  if (std::exchange(entry.used, true)) {
    key.later_uses.add(event);
  } else {
    mark(first_runs_, &Timeline::Interval::first_use);
  }
  // One hit shows that the log has the look-ups, and executions need no replay.
  if (report_.hits.count == 0) run_distances_.add(cache.runs.use(entry.item), creation_cost(key));
}

void Analysis::advance(const Event& event) {
  ++events_;
  if (!event.time_ms) {
    all_timed_ = false;
    return;
  }
  if (!start_ms_) start_ms_ = event.time_ms;
  elapsed_ms_ = std::max(elapsed_ms_, *event.time_ms - *start_ms_);
}

void Analysis::mark(Timelines& timelines, std::int64_t Timeline::Interval::* series) const {
  ++(timelines.by_time.at(elapsed_ms_).*series);
  ++(timelines.by_position.at(static_cast<double>(events_ - 1)).*series);
}

// The mean so far, since a single pass cannot know the final one.
double Analysis::creation_cost(const Key& key) const {
  const Tally& known = key.stats.misses.count > 0 ? key.stats.misses : report_.misses;
  return known.count > 0 ? known.ms / static_cast<double>(known.count) : 0;
}

void Analysis::finish_curve() {
  const std::int64_t lookups = report_.hits.count + report_.misses.count;
  MissCurve replay = run_distances_.curve();
  const std::int64_t replayed = replay.at(0).misses;
  report_.estimated = report_.hits.count == 0 && replayed > lookups;

  if (!report_.estimated) {
    report_.curve = lookup_distances_.curve();
    if (lookups > 0) report_.hit_rate = fraction(report_.hits.count, lookups);
    if (source() == Source::kOneDnn && lookups > 0 && report_.runs.count > 2 * lookups) {
      report_.notes.emplace_back(
          "Most executions had no look-up, so the program keeps primitives itself. The curve is "
          "for oneDNN's cache, beneath the program's.");
    }
  } else if (lookups > 0) {
    report_.curve = std::move(replay);
    report_.hit_rate = fraction(replayed - lookups, replayed);
    report_.notes.emplace_back(
        "The log has more executions than creations and no hits, so the program has its own "
        "cache. The hit rate and the curve are estimates, from a replay of the executions.");
  } else {
    report_.curve = std::move(replay);
    report_.hit_rate =
        fraction(replayed - report_.curve.at(kOneDnnDefaultCapacity).misses, replayed);
    report_.notes.push_back(fmt::format(
        "Only executions were logged. The hit rate (at capacity {}) and the curve are estimates, "
        "from a replay of them. Record with ONEDNN_VERBOSE=2 to see creations and their time.",
        kOneDnnDefaultCapacity));
  }
  if (report_.has_totals) {
    report_.curve = ReuseHistogram().curve();
    report_.memory.reset();
    report_.notes.emplace_back(
        "The file has totals, which tell nothing of memory or of other capacities.");
  }
  if (is_full_)
    report_.notes.emplace_back("The trace reached its bound on size, so later events are missing.");
  if (byte_limit_binds_) {
    report_.notes.emplace_back(
        "All keys together exceed the cache's byte limit. The curve counts entries only, so raise "
        "cache_bytes along with the capacity.");
  }

  // Each context has its own clock, so times order the events of one context only.
  Timelines& timelines = lookups > 0 ? logged_misses_ : first_runs_;
  report_.timeline_in_ms = all_timed_ && report_.contexts == 1 && elapsed_ms_ > 0;
  report_.timeline = report_.timeline_in_ms ? timelines.by_time : timelines.by_position;
  report_.timeline.at(report_.timeline_in_ms ? elapsed_ms_ : static_cast<double>(events_ - 1));
}

void Analysis::finish_keys() {
  keys_by_text_ = {};
  std::vector<KeyStats>& stats = report_.keys;
  std::vector<Tally> later_uses;
  std::vector<NamedRuns> named;
  stats.reserve(keys_.size());
  for (; !keys_.empty(); keys_.pop_front()) {
    stats.push_back(std::move(keys_.front().stats));
    later_uses.push_back(keys_.front().later_uses);
    for (const auto& [layer, runs] : keys_.front().runs_by_layer)
      named.push_back({&stats.back(), shorten(printable_name(layer), kShownKeyBytes), runs});
  }

  const bool from_log = source() == Source::kOneDnn;
  const std::vector<bool> reorders = from_log ? find_weight_reorders(stats) : std::vector<bool>();
  for (std::size_t i = 0; i < stats.size(); ++i) {
    KeyStats& key = stats[i];
    if (from_log && reorders[i]) key.repeated_reorders += later_uses[i];
    report_.repeated_reorders += key.repeated_reorders;
    const double multiply_adds = from_log ? convolution_multiply_adds(key.key) : 0;
    key.key = shorten(printable(from_log ? readable_onednn_key(key.key) : key.key), kShownKeyBytes);
    key.work = multiply_adds > 0 ? Work{multiply_adds} : work_of(key.key);
    key.implementation = shorten(printable(key.implementation), kShownImplementationBytes);
  }
  find_hot_spots(named, report_);
  std::sort(stats.begin(), stats.end(), [](const KeyStats& a, const KeyStats& b) {
    return std::tie(b.misses.ms, b.runs.ms, a.key) < std::tie(a.misses.ms, a.runs.ms, b.key);
  });
  report_.churn = find_churn(stats);
}

Report Analysis::finish() && {
  for (const Cache& cache : caches_) {
    memory_.peak_cache = std::max(memory_.peak_cache, cache.resident_bytes);
  }
  caches_by_name_ = {};
  caches_.clear();
  if (source() == Source::kTrace) report_.memory = memory_;
  if (capacity_varied_) report_.recorded_capacity.reset();
  finish_curve();
  finish_keys();
  return std::move(report_);
}

}  // namespace qfuse::profile
