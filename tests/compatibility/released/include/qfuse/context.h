#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "qfuse/export.h"
#include "qfuse/trace.h"

namespace qfuse {

enum class Threading : std::uint8_t {
  kOwnArena,       ///< A TBB arena that the context owns. It shares TBB's one pool of workers.
  kCallerArena,    ///< Whichever TBB arena the calling thread is in at each call.
  kCallingThread,  ///< No thread is started or used but the caller's.
  kHostCallback,   ///< ContextOptions::parallel_for.
};

/// Must call `task(data, i)` once for each i below `count`, on any threads and in any order, and
/// return or throw only when none is running. Tasks never throw, nest or wait for each other.
/// It is invoked on the thread that called the op, so thread-local state of the host reaches it.
using ParallelFor = std::function<void(int count, void (*task)(void* data, int index), void* data)>;

/// Which kernels convolution, matmul and pooling may use. All routes are exact.
enum class Route : std::uint8_t {
  kAuto,          ///< The fastest for the CPU, the shape and the weights.
  kOneDnn,        ///< Only oneDNN's primitives, but for pooling that it cannot do exactly.
  kOneDnnMatMul,  ///< As kOneDnn, with matmul on oneDNN's matmul even where that is slow.
  kHighway,       ///< Only qfuse's own vector kernels.
};

struct ContextOptions {
  /// How many threads one call may use. 0 means all that the arena or the machine has.
  int threads = 0;
  /// Most entries in the cache. 0 turns it off.
  std::size_t cache_capacity = 1024;
  /// Most bytes in the cache, as CacheStats::bytes counts them.
  std::size_t cache_bytes = std::size_t{256} << 20;
  Threading threading = Threading::kOwnArena;
  /// Required by kHostCallback, and refused otherwise.
  ParallelFor parallel_for{};
  Route route = Route::kAuto;
  /// Fail with kUnsupported rather than run one of oneDNN's reference kernels.
  bool strict = false;
  /// INEXACT. Without VNNI, lets sums of two products saturate at 16 bits, as plain oneDNN does.
  bool allow_saturation = false;
  /// A file to append a trace to. If empty, the environment variable QFUSE_TRACE names it.
  std::string trace_file{};
  Observer observer{};
};

/// Counts since the context was made, and the cache's present state.
struct CacheStats {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  double build_seconds = 0;
  std::size_t entries = 0;
  /// An estimate, since oneDNN does not tell the size of its code. Weights are not counted.
  std::size_t bytes = 0;
  std::size_t capacity = 0;
  std::size_t byte_capacity = 0;
  /// Times that an op's weights were first packed, and packed again in a further layout.
  std::uint64_t packs = 0;
  std::uint64_t repacks = 0;
  /// Events that the trace file did not take, or on which the observer threw.
  std::uint64_t lost_events = 0;
};

struct CacheEntryInfo {
  std::string key{};
  std::string implementation{};
  std::size_t bytes = 0;
  std::uint64_t hits = 0;
  double build_seconds = 0;
};

namespace detail {
class ContextState;
struct Access;
}  // namespace detail

/// The threads, the primitive cache and the scratch memory that ops share.
///
/// Any number of threads may use one context at once. Copies share one state, which lives until
/// the last copy, op and plan are gone, so they may be destroyed in any order.
class QFUSE_API Context {
 public:
  explicit Context(const ContextOptions& options = {});
  // Copy only, so that no handle is ever left empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  /// How many threads a call from this thread may use.
  [[nodiscard]] int threads() const;

  [[nodiscard]] CacheStats cache_stats() const;
  /// The most recently used entry comes first.
  [[nodiscard]] std::vector<CacheEntryInfo> cache_entries() const;
  /// Drops every entry, and idle scratch memory. Calls in progress and plans are unaffected.
  void clear_cache() const;
  /// Sets both bounds, and evicts what no longer fits.
  void resize_cache(std::size_t capacity, std::size_t bytes) const;
  /// Sets the bound on entries alone.
  void resize_cache(std::size_t capacity) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace qfuse
