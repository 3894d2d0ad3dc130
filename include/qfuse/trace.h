#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "qfuse/export.h"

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
  kWarm,    ///< Timed: a key of the warm-up file was built.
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
  /// The steps that a oneDNN primitive fuses into its product, as "scales, bias, relu".
  std::string_view post_ops{};
  /// Which of the context's ops with constant weights ran or packed, counted from 1. Otherwise 0.
  std::uint64_t op = 0;
  /// The op's name, or else the thread's layer_name(). Hits and evictions have none.
  std::string_view layer{};
  /// For kPack: an op that is gone by now had packed the same weights.
  bool repeated = false;
};

/// All events of one kind, key and layer.
struct EventTotal {
  EventKind kind = EventKind::kRun;
  /// Past 32,768 totals, new keys are counted together as "other".
  std::string key{};
  std::string layer{};
  std::string implementation{};
  bool reference = false;
  bool repeated = false;
  std::uint64_t count = 0;
  double seconds = 0;
};

/// Names the layer that this thread's next calls belong to, in the events of any context. It keeps
/// a copy of the first 256 bytes.
QFUSE_API void set_layer_name(std::string_view name) noexcept;
/// Valid until this thread sets another.
[[nodiscard]] QFUSE_API std::string_view layer_name() noexcept;

/// Sets the layer name while it lives.
class LayerScope {
 public:
  explicit LayerScope(std::string_view name) : outer_(layer_name()) { set_layer_name(name); }
  ~LayerScope() { set_layer_name(outer_); }
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;

 private:
  std::string outer_;
};

/// Called on the threads that call qfuse, possibly on several at once, and with no lock held.
/// What it throws is dropped and counted in CacheStats::lost_events.
using Observer = std::function<void(const Event&)>;

}  // namespace qfuse
