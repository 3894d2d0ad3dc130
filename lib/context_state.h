#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "lib/cache.h"
#include "lib/executor.h"
#include "lib/scratch.h"
#include "lib/tracer.h"
#include "qfuse/context.h"
#include "qfuse/plan.h"

namespace qfuse::detail {

/// What the copies of a Context, and its ops and plans, share.
class ContextState {
 public:
  explicit ContextState(const ContextOptions& options);

  const Route route;
  const bool strict;
  const bool allow_saturation;
  const Executor executor;
  const Tracer tracer;
  Cache cache;
  std::atomic<std::uint64_t> packs = 0;
  std::atomic<std::uint64_t> repacks = 0;
  ScratchPool scratch;
};

/// The library's way into the public handles.
struct Access {
  static const std::shared_ptr<ContextState>& state(const Context& context) {
    return context.state_;
  }
  static Plan make_plan(std::shared_ptr<const PlanState> state) { return Plan(std::move(state)); }
};

inline ContextState& state_of(const Context& context) { return *Access::state(context); }

}  // namespace qfuse::detail
