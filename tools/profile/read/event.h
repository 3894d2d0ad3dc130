#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace qfuse::profile {

/// A file that cannot be profiled. The message gives the cause and, where there is one, the cure.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class Source : std::uint8_t { kTrace, kOneDnn };

enum class EventKind : std::uint8_t {
  kStart,  ///< A header: a new, empty cache.
  kHit,
  kMiss,
  kEvict,
  kPack,
  kRepack,
  kRun,
  kClear,
  kResize,
  kWarm,
  kFull,           ///< The trace reached its bound.
  kRepeatedPacks,  ///< `count` of the key's earlier packs were repeated ones.
};

/// One line of either source. The views last until the next line is parsed.
struct Event {
  EventKind kind = EventKind::kRun;
  std::string_view context;
  std::string_view key;
  std::string_view implementation;
  std::optional<double> time_ms;
  double duration_ms = 0;
  std::int64_t bytes = 0;
  std::optional<std::int64_t> capacity;    ///< For kStart and kResize.
  std::optional<std::int64_t> byte_limit;  ///< Likewise.
  bool reference = false;
  bool cacheable = true;  ///< False for a oneDNN call that has no primitive.
  /// A total stands for `count` events, and `duration_ms` is that of all.
  bool is_total = false;
  std::int64_t count = 1;
  std::string_view layer;
  std::int64_t thread = 0;
  /// For kPack: whether the weights had been packed before.
  bool repeated = false;
  std::optional<std::int64_t> process;  ///< For kStart.
  std::optional<double> start_us;       ///< Likewise: the context's time 0, on the machine's clock.
};

/// What a parser made of a line.
enum class Parsed : std::uint8_t {
  kEvent,
  kNoEvent,  ///< Well formed, but no cache event: a banner, a warning, a later addition.
  kDamaged,  ///< Of this format, but cut off or garbled.
  kForeign,  ///< Not of this format.
};

/// Numbers above this are garbage, and refusing them keeps every sum finite.
inline constexpr double kMaxNumber = 1e15;

}  // namespace qfuse::profile
