#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "lib/runtime/trace_file.h"
#include "lib/support/function_ref.h"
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

/// Sends events to the trace file and the observer. Neither can fail an op.
class Tracer {
 public:
  Tracer(const ContextOptions& options, int threads);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  /// Records what takes no time. `describe` returns an EventSubject.
  template <typename Describe>
  void record(EventKind kind, const Describe& describe) const {
    if (enabled_) emit(kind, Clock::now(), {}, describe);
  }

  template <typename Describe>
  void record(EventKind kind, Clock::time_point start, Clock::duration duration,
              const Describe& describe) const {
    if (enabled_) emit(kind, start, duration, describe);
  }

  /// Calls `work`, and records it as a run.
  template <typename Work, typename Describe>
  void run(const Work& work, const Describe& describe) const {
    const Clock::time_point start = enabled_ ? Clock::now() : Clock::time_point();
    work();
    if (enabled_) emit(EventKind::kRun, start, Clock::now() - start, describe);
  }

  [[nodiscard]] std::uint64_t lost_events() const { return lost_events_; }

 private:
  void emit(EventKind kind, Clock::time_point start, Clock::duration duration,
            FunctionRef<EventSubject()> describe) const noexcept;
  [[nodiscard]] bool write(const Event& event) const;

  Observer observer_;
  bool wants_file_ = false;
  bool enabled_ = false;
  std::shared_ptr<const TraceFile> file_;
  std::string context_id_;
  Clock::time_point origin_ = Clock::now();
  mutable std::atomic<std::uint64_t> lost_events_ = 0;
};

}  // namespace qfuse::detail
