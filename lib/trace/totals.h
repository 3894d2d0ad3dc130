#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "lib/support/buffer.h"
#include "lib/support/function_ref.h"
#include "lib/threads/fork.h"
#include "qfuse/trace.h"

namespace qfuse::detail {

/// A clock of unknown rate. On x86 it takes less than half as long to read as steady_clock.
inline std::int64_t ticks() {
#if defined(__x86_64__)
  return static_cast<std::int64_t>(__builtin_ia32_rdtsc());
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

/// An event's time, by either clock.
struct Elapsed {
  std::chrono::nanoseconds time{};
  std::int64_t ticks = 0;
};

/// How many events there were of each kind, key and layer, and their time. Threads may share this.
class Totals {
 public:
  /// Events are told apart by the hash `identity`. `describe` is called for a new one.
  void add(EventKind kind, std::uint64_t identity, Elapsed elapsed,
           FunctionRef<EventTotal()> describe);

  /// The one with the most time comes first.
  [[nodiscard]] std::vector<EventTotal> read();

 private:
  struct Row {
    EventTotal total;
    Elapsed elapsed{};
  };

  /// A thread keeps to one, so that threads seldom meet.
  struct alignas(kCacheLine) Shard {
    ForkSafe<tbb::spin_mutex> mutex;
    unsigned generation = 0;
    std::unordered_map<std::uint64_t, Row> rows;
  };

  /// A forked child starts from nothing. The lock must be held.
  void forget_parents_rows(Shard& shard);

  std::array<Shard, 16> shards_;
  std::atomic<std::size_t> rows_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t start_ticks_ = ticks();
};

}  // namespace qfuse::detail
