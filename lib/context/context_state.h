#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "lib/cache/cache.h"
#include "lib/cache/layer_notes.h"
#include "lib/cpu/cpu.h"
#include "lib/store/op_registry.h"
#include "lib/store/tuning.h"
#include "lib/threads/executor.h"
#include "lib/threads/scratch.h"
#include "lib/trace/tracer.h"
#include "qfuse/context.h"
#include "qfuse/plan.h"

namespace qfuse::detail {

class WeightArchive;

/// What the copies of a Context, and its ops and plans, share.
class ContextState {
 public:
  explicit ContextState(const ContextOptions& options);

  /// Asked at the first convolution or matmul, and of oneDNN only if the route may use it.
  [[nodiscard]] Cpu cpu() const;

  const Route route;
  const bool strict;
  const bool allow_saturation;
  const bool reproducible;
  /// The one kernel to use, as its position in kernels() plus 1. 0 leaves the choice open.
  const std::uint8_t kernel;
  const Tuning tuning;
  const Pool pool;
  const Executor executor{pool};
  const Tracer tracer;
  Cache cache;
  std::atomic<std::uint64_t> packs = 0;
  std::atomic<std::uint64_t> repacks = 0;
  std::atomic<std::uint64_t> loads = 0;
  std::atomic<std::uint64_t> ops_made = 0;
  ScratchPool scratch;
  mutable LayerNotes layers;
  OpRegistry ops;
  // These three are set by the constructor alone.
  std::shared_ptr<const WeightArchive> weight_file;
  std::string weight_file_report;
  std::string warmup_report;

 private:
  void open_weight_file(const std::string& path);

  struct alignas(8) KnownCpu {
    Cpu cpu{};
    bool known = false;
  };
  mutable std::atomic<KnownCpu> cpu_;
};

/// The library's way into the public handles.
struct Access {
  static const std::shared_ptr<ContextState>& state(const Context& context) {
    return context.state_;
  }
  static Plan make_plan(std::shared_ptr<const PlanState> state) { return Plan(std::move(state)); }
};

inline ContextState& state_of(const Context& context) { return *Access::state(context); }

/// Makes the state of an op with constant weights, and tells the context of it.
template <typename State, typename... Arguments>
std::shared_ptr<const State> make_op(const Context& context, Arguments&&... arguments) {
  auto op = std::make_shared<const State>(context, std::forward<Arguments>(arguments)...);
  state_of(context).ops.add(op);
  return op;
}

}  // namespace qfuse::detail
