#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

namespace qfuse {

/// Later releases may add kinds.
enum class EventKind : std::uint8_t {
  kHit,
  kMiss,  ///< Timed: the build.
  kEvict,
  kPack,    ///< Timed: an op's weights were packed for the first time.
  kRepack,  ///< Timed: the same weights were packed in a further layout.
  kRun,     ///< Timed: one call of an op.
  kClear,
  kResize,  ///< The key is "capacity=N bytes=N".
};

/// One line of a trace. The strings are valid only during the observer's call.
struct Event {
  EventKind kind = EventKind::kRun;
  std::string_view key{};
  std::string_view implementation{};
  /// Whether the implementation is one of oneDNN's slow reference kernels.
  bool reference = false;
  /// When the event began, counted from the creation of the context.
  double time_us = 0;
  double duration_us = 0;
  /// The size of the cache entry, of the packed weights, or of a run's workspace.
  std::size_t bytes = 0;
  /// The operating system's id of the calling thread.
  std::uint64_t thread = 0;
};

/// Called on the threads that call qfuse, possibly on several at once, and with no lock held.
/// What it throws is dropped and counted in CacheStats::lost_events.
using Observer = std::function<void(const Event&)>;

}  // namespace qfuse
