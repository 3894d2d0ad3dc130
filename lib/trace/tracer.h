#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "lib/support/function_ref.h"
#include "lib/threads/fork.h"
#include "lib/trace/totals.h"
#include "lib/trace/trace_file.h"
#include "qfuse/context.h"
#include "qfuse/trace.h"

namespace qfuse::detail {

using Clock = std::chrono::steady_clock;

/// What an event is about. It is put into words only when somebody listens.
struct EventSubject {
  std::string key{};
  std::string implementation{};
  bool reference = false;
  std::size_t bytes = 0;
  std::string post_ops{};
};

/// What is known of an event without words.
struct EventOrigin {
  template <typename Key>
  explicit EventOrigin(const Key& of_key, std::uint64_t of_op = 0, std::string_view of_name = {})
      : key(std::as_bytes(std::span(&of_key, 1))), op(of_op), name(of_name) {
    static_assert(std::has_unique_object_representations_v<Key>, "a key must have no padding");
  }

  /// Events with equal bytes here have equal keys.
  std::span<const std::byte> key;
  std::uint64_t op;
  /// The op's own. Without one, the event gets the thread's layer name.
  std::string_view name;
  bool repeated = false;
};

/// Sends events to the trace file, the observer and the totals. None of them can fail an op.
class Tracer {
 public:
  Tracer(const ContextOptions& options, int threads);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  /// Records what takes no time. `describe` returns an EventSubject.
  template <typename Describe>
  void record(EventKind kind, const EventOrigin& origin, const Describe& describe) const {
    if (enabled_) emit(kind, streams_ ? Clock::now() : Clock::time_point(), {}, origin, describe);
  }

  template <typename Describe>
  void record(EventKind kind, Clock::time_point start, Clock::duration duration,
              const EventOrigin& origin, const Describe& describe) const {
    if (enabled_) emit(kind, start, {duration}, origin, describe);
  }

  /// Calls `work`, and records it as a run.
  template <typename Work, typename Describe>
  void run(const Work& work, const EventOrigin& origin, const Describe& describe) const {
    const Clock::time_point start = streams_ ? Clock::now() : Clock::time_point();
    const std::int64_t start_ticks = enabled_ && !streams_ ? ticks() : 0;
    work();
    if (!enabled_) return;
    const Elapsed elapsed =
        streams_ ? Elapsed{Clock::now() - start} : Elapsed{.ticks = ticks() - start_ticks};
    emit(EventKind::kRun, start, elapsed, origin, describe);
  }

  /// For the header of a forked child.
  void note_bounds(std::size_t capacity, std::size_t bytes) const;
  /// Notes that an op which had packed the weights `source` is gone.
  void note_dropped(std::uint64_t source) const noexcept;
  [[nodiscard]] bool was_dropped(std::uint64_t source) const;

  /// Both refuse a context that keeps no totals.
  [[nodiscard]] std::vector<EventTotal> totals() const;
  void write_totals(const std::string& path) const;

  [[nodiscard]] std::uint64_t lost_events() const { return lost_events_; }

 private:
  void emit(EventKind kind, Clock::time_point start, Elapsed elapsed, const EventOrigin& origin,
            FunctionRef<EventSubject()> describe) const noexcept;
  [[nodiscard]] std::string header(std::string_view context_id) const;
  /// Gives this process its own id for the context, and writes its header.
  void announce() const;
  void write(std::string_view line) const;

  Observer observer_;
  std::unique_ptr<Totals> totals_;
  bool wants_file_ = false;
  bool streams_ = false;
  bool enabled_ = false;
  int threads_;
  std::size_t file_bound_ = 0;
  std::shared_ptr<const TraceFile> file_;
  Clock::time_point origin_ = Clock::now();
  mutable std::atomic<std::size_t> cache_capacity_;
  mutable std::atomic<std::size_t> cache_bytes_;
  mutable std::atomic<std::uint64_t> lost_events_ = 0;
  mutable std::atomic<bool> is_full_ = false;
  /// One more than the generation of the process that `context_id_` is for.
  mutable std::atomic<unsigned> announced_ = 0;
  mutable ForkSafe<std::mutex> mutex_;  // Guards changes to the two below.
  mutable std::string context_id_;
  mutable std::unordered_set<std::uint64_t> dropped_;
};

}  // namespace qfuse::detail
