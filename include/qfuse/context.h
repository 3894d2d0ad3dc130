#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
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
/// return or throw only when none is running. Tasks never throw or nest, and a pool may run them
/// one after another.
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
  /// Most bytes of scratch memory to keep between calls. A call that needs more allocates its own.
  std::size_t scratch_bytes = std::size_t{64} << 20;
  /// Gives every op's output the same bits on any kernel, thread count and instruction set.
  bool reproducible = false;
  /// A file that `qfuse tune` wrote. If empty, the environment variable QFUSE_TUNING names it.
  /// One that cannot be used changes nothing, and CacheStats::tuning says why.
  std::string tuning_file{};
  /// The one kernel that every convolution and matmul must run on, by its name in kernels().
  /// A call that it cannot do exactly fails with kUnsupported.
  std::string kernel{};
  /// For kHostCallback, if the pool's size is not known yet or varies: how many threads it has for
  /// a call from this thread, at most `threads`. The answer must not change during a call.
  std::function<int()> pool_size{};
  /// The size at which the trace file stops growing. If 0, QFUSE_TRACE_BYTES gives it, if anything.
  std::size_t trace_bytes = 0;
  /// Keeps counts and times per key in memory, for Context::totals().
  bool keep_totals = false;
  /// A file that `qfuse profile --warmup` wrote. If empty, QFUSE_WARMUP names it. The constructor
  /// builds its keys on the context's threads. One that cannot be used changes nothing.
  std::string warmup_file{};
  /// A file that Context::save_weights() wrote. An op whose weights are in it, byte for byte, uses
  /// the file's packed copy. One that cannot be used changes nothing.
  std::string weight_file{};
};

/// What became of a context's tuning file. Later releases may add reasons.
enum class TuningState : std::uint8_t {
  kNone,  ///< No file was named.
  kInUse,
  kUnreadable,  ///< It is missing, or not a regular file that can be read.
  kDamaged,     ///< It is cut off, garbled, too large, or no tuning file.
  kStale,       ///< It is for other versions of qfuse, oneDNN or the format.
  kForeign,     ///< It is for another CPU or instruction set.
};

/// Counts since the context was made, and the cache's present state.
struct CacheStats {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  double build_seconds = 0;
  std::size_t entries = 0;
  /// Within a factor of 2, since oneDNN does not tell its sizes. Weights are not counted.
  std::size_t bytes = 0;
  std::size_t capacity = 0;
  std::size_t byte_capacity = 0;
  /// Times that an op's weights were first packed, and packed again in a further layout.
  std::uint64_t packs = 0;
  std::uint64_t repacks = 0;
  /// Events that the trace file did not take, or on which the observer threw.
  std::uint64_t lost_events = 0;
  /// The scratch memory that the context keeps for later calls, idle or lent.
  std::size_t scratch_bytes = 0;
  /// Context::tuning_report() has the same in words.
  TuningState tuning = TuningState::kNone;
  /// Entries built from the warm-up file. They are no misses.
  std::uint64_t warmed = 0;
  /// Times that packed weights were taken from a weight file. They are no packs.
  std::uint64_t loads = 0;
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

  /// Calls `work` on this thread, and keeps the context's other threads at hand until it returns.
  /// The ops that it calls then start no thread, and even short ones use several. Held threads that
  /// get no work go to sleep. Calls may nest. What `work` throws passes unchanged.
  void hold_threads(const std::function<void()>& work) const;
  /// Calls `task(i)` for each i below `count` on the context's threads, held or not, for the host's
  /// own steps between ops. A task must not call an op of this context. The first exception ends
  /// the loop, and is thrown here.
  void parallel_for(int count, const std::function<void(int)>& task) const;

  [[nodiscard]] CacheStats cache_stats() const;
  /// One sentence on the tuning file: that it is in use, or why not. Valid while the context is.
  [[nodiscard]] const std::string& tuning_report() const noexcept;
  /// The same for the warm-up file and the weight file.
  [[nodiscard]] const std::string& warmup_report() const noexcept;
  [[nodiscard]] const std::string& weight_file_report() const noexcept;
  /// The most recently used entry comes first.
  [[nodiscard]] std::vector<CacheEntryInfo> cache_entries() const;
  /// Drops every entry, and idle scratch memory. Calls in progress and plans are unaffected.
  void clear_cache() const;
  /// Sets both bounds, and evicts what no longer fits.
  void resize_cache(std::size_t capacity, std::size_t bytes) const;
  /// Sets the bound on entries alone.
  void resize_cache(std::size_t capacity) const;

  /// Needs ContextOptions::keep_totals. The total with the most time comes first.
  [[nodiscard]] std::vector<EventTotal> totals() const;
  /// Replaces the file at `path`, all at once, with the totals as `qfuse profile` reads them.
  void write_totals(const std::string& path) const;

  /// Replaces the file at `path`, all at once, with every op of this context that is alive. Ops are
  /// packed by their first run or plan, so do that first. WeightFile asks for the same `model`.
  void save_weights(const std::string& path, std::string_view model = {}) const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ContextState> state_;
};

/// Bounds oneDNN's own cache, which lies beneath every context's and keeps primitives alive that
/// they have evicted. 0 turns it off. It serves the whole process, the host's own use of oneDNN
/// included, so qfuse never changes it unasked. Returns the previous capacity.
QFUSE_API int set_onednn_cache_capacity(int primitives);

}  // namespace qfuse
