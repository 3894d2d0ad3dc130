#include "lib/cache/cache.h"

#include <fmt/format.h>
#include <oneapi/tbb/spin_mutex.h>

#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "lib/support/buffer.h"
#include "lib/threads/fork.h"

namespace qfuse::detail {
namespace {

using EntryPointer = std::shared_ptr<const CacheEntry>;

// The entry's object, its name, and the cache's own nodes.
constexpr std::size_t kEntryOverhead = 1024;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

class Cache::Store {
 public:
  Store(std::size_t capacity, std::size_t byte_capacity, const Tracer& tracer) : tracer_(tracer) {
    stats_.capacity = capacity;
    stats_.byte_capacity = byte_capacity;
  }

  EntryPointer get(const ErasedKey& erased, const Builder* build) {
    const Key key{erased, std::hash<std::string_view>()(erased.bytes)};
    std::unique_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return build ? build_and_insert(key, *build, lock) : nullptr;

    Node& node = *found->second;
    EntryPointer entry = node.entry;
    if (entry) {
      if (found->second != ready_.begin()) ready_.splice(ready_.begin(), ready_, found->second);
      ++node.hits;
    } else {
      const std::shared_future<EntryPointer> pending = node.pending;
      lock.unlock();
      entry = pending.get();
      lock.lock();
    }
    ++stats_.hits;
    lock.unlock();
    tracer_.record(EventKind::kHit, EventOrigin(key.hash), [&] { return subject(erased, *entry); });
    return entry;
  }

  bool warm(const ErasedKey& erased, Builder build) {
    const Clock::time_point start = Clock::now();
    const EntryPointer entry = [&] {
      const ForkDelay delay;
      return build();
    }();
    const Clock::duration duration = Clock::now() - start;
    const std::size_t hash = std::hash<std::string_view>()(erased.bytes);
    const std::size_t bytes = bytes_of(erased, *entry);
    Nodes built;
    built.push_back(
        {std::string(erased.bytes), erased.describe, hash, {}, entry, 0, seconds(duration)});
    {
      const std::lock_guard lock(mutex_);
      if (ready_.size() >= stats_.capacity || bytes > stats_.byte_capacity - stats_.bytes)
        return false;
      if (!index_.emplace(built.front().key(), built.begin()).second) return true;
      ready_.splice(ready_.end(), built);
      stats_.bytes += bytes;
      stats_.build_seconds += seconds(duration);
      ++stats_.warmed;
    }
    tracer_.record(EventKind::kWarm, start, duration, EventOrigin(hash),
                   [&] { return subject(erased, *entry); });
    return true;
  }

  CacheStats stats() {
    const std::lock_guard lock(mutex_);
    CacheStats stats = stats_;
    stats.entries = ready_.size();
    return stats;
  }

  std::vector<CacheEntryInfo> entries() {
    // Copied first, since wording the keys is too slow for a lock that others spin on.
    std::unique_lock lock(mutex_);
    const Nodes nodes = ready_;
    lock.unlock();
    std::vector<CacheEntryInfo> infos;
    infos.reserve(nodes.size());
    for (const Node& node : nodes) {
      EventSubject about = subject(node.key().erased, *node.entry);
      infos.push_back({std::move(about.key), std::move(about.implementation), about.bytes,
                       node.hits, node.build_seconds});
    }
    return infos;
  }

  void clear() {
    Nodes dropped;
    {
      const std::lock_guard lock(mutex_);
      while (!ready_.empty()) drop_oldest(dropped);
    }
    tracer_.record(EventKind::kClear, EventOrigin(0), [] { return EventSubject(); });
  }

  void resize(std::size_t capacity, std::size_t byte_capacity) {
    std::unique_lock lock(mutex_);
    stats_.capacity = capacity;
    stats_.byte_capacity = byte_capacity;
    const Nodes evicted = evict_excess();
    lock.unlock();
    tracer_.note_bounds(capacity, byte_capacity);
    tracer_.record(EventKind::kResize, EventOrigin(0), [&] {
      return EventSubject{.key = fmt::format("capacity={} bytes={}", capacity, byte_capacity)};
    });
    record_evictions(evicted);
  }

 private:
  // The hash is taken before the lock is.
  struct Key {
    ErasedKey erased;
    std::size_t hash;

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct HashOf {
    std::size_t operator()(const Key& key) const noexcept { return key.hash; }
  };
  struct Node {
    [[nodiscard]] Key key() const { return {{key_bytes, describe}, hash}; }

    std::string key_bytes;
    decltype(ErasedKey::describe) describe;
    std::size_t hash;
    std::shared_future<EntryPointer> pending;
    EntryPointer entry{};  // Null during the build.
    std::uint64_t hits = 0;
    double build_seconds = 0;
  };
  using Nodes = std::list<Node>;

  static std::size_t bytes_of(const ErasedKey& key, const CacheEntry& entry) {
    return kEntryOverhead + key.bytes.size() + entry.extra_bytes;
  }

  static EventSubject subject(const ErasedKey& key, const CacheEntry& entry) {
    return {key.describe(key.bytes), entry.implementation, entry.reference, bytes_of(key, entry),
            entry.post_ops};
  }

  EntryPointer build_and_insert(const Key& key, FunctionRef<EntryPointer()> build,
                                std::unique_lock<ForkSafe<tbb::spin_mutex>>& lock) {
    // A child must not inherit a build that nobody will finish, here or in oneDNN's own cache.
    std::optional<ForkDelay> delay(std::in_place);
    // Until it is built the node is in the index but not in ready_, out of eviction's reach.
    std::promise<EntryPointer> promise;
    Nodes building;
    building.push_back({std::string(key.erased.bytes), key.erased.describe, key.hash,
                        promise.get_future().share()});
    Node& node = building.front();
    index_.emplace(node.key(), building.begin());
    lock.unlock();

    const Clock::time_point start = Clock::now();
    EntryPointer entry;
    try {
      entry = build();
    } catch (...) {
      lock.lock();
      index_.erase(key);
      lock.unlock();
      promise.set_exception(std::current_exception());
      throw;
    }
    const Clock::duration duration = Clock::now() - start;
    promise.set_value(entry);

    lock.lock();
    node.entry = entry;
    node.pending = {};
    node.build_seconds = seconds(duration);
    ++stats_.misses;
    stats_.build_seconds += node.build_seconds;
    const std::size_t bytes = bytes_of(key.erased, *entry);
    if (stats_.capacity == 0 || bytes > stats_.byte_capacity) {
      index_.erase(key);  // It can never fit, so it pushes nothing out.
    } else {
      stats_.bytes += bytes;
      ready_.splice(ready_.begin(), building);
    }
    const Nodes evicted = evict_excess();
    lock.unlock();
    delay.reset();
    tracer_.record(EventKind::kMiss, start, duration, EventOrigin(key.hash),
                   [&] { return subject(key.erased, *entry); });
    record_evictions(evicted);
    return entry;
  }

  // Nodes leave in a list, so that their kernels are freed after the lock is released.
  void drop_oldest(Nodes& dropped) {
    const Node& oldest = ready_.back();
    index_.erase(oldest.key());
    stats_.bytes -= bytes_of(oldest.key().erased, *oldest.entry);
    dropped.splice(dropped.end(), ready_, std::prev(ready_.end()));
  }

  Nodes evict_excess() {
    Nodes evicted;
    while (ready_.size() > stats_.capacity || stats_.bytes > stats_.byte_capacity) {
      drop_oldest(evicted);
      ++stats_.evictions;
    }
    return evicted;
  }

  void record_evictions(const Nodes& evicted) const {
    for (const Node& node : evicted) {
      tracer_.record(EventKind::kEvict, EventOrigin(node.hash),
                     [&] { return subject(node.key().erased, *node.entry); });
    }
  }

  const Tracer& tracer_;
  std::unordered_map<Key, Nodes::iterator, HashOf> index_;
  Nodes ready_;  // The most recently used comes first.
  // A hit holds the lock for nanoseconds, far less than it costs to sleep. It shares its cache
  // line with the hit count, and with nothing that a hit only reads.
  alignas(kCacheLine) ForkSafe<tbb::spin_mutex> mutex_;
  CacheStats stats_;
};

Cache::Cache(std::size_t capacity, std::size_t byte_capacity, const Tracer& tracer)
    : store_(std::make_unique<Store>(capacity, byte_capacity, tracer)) {}

Cache::~Cache() = default;

EntryPointer Cache::get_erased(const ErasedKey& key, const Builder* build) {
  return store_->get(key, build);
}

bool Cache::warm_erased(const ErasedKey& key, Builder build) { return store_->warm(key, build); }

CacheStats Cache::stats() const { return store_->stats(); }

std::vector<CacheEntryInfo> Cache::entries() const { return store_->entries(); }

void Cache::clear() { store_->clear(); }

void Cache::resize(std::size_t capacity, std::size_t byte_capacity) {
  store_->resize(capacity, byte_capacity);
}

}  // namespace qfuse::detail
