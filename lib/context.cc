#include "qfuse/context.h"

#include "lib/context_state.h"
#include "lib/fail.h"
#include "lib/guarded.h"

namespace qfuse {
namespace {

Route checked(Route route) {
  if (route > Route::kHighway) {
    detail::fail("route", "is {}, expected a value of Route", static_cast<int>(route));
  }
  return route;
}

}  // namespace

detail::ContextState::ContextState(const ContextOptions& options)
    : route(checked(options.route)),
      strict(options.strict),
      allow_saturation(options.allow_saturation),
      executor(options),
      tracer(options, executor.concurrency()),
      cache(options.cache_capacity, options.cache_bytes, tracer) {}

Context::Context(const ContextOptions& options)
    : state_(detail::guarded("context",
                             [&] { return std::make_shared<detail::ContextState>(options); })) {}

int Context::threads() const { return state_->executor.concurrency(); }

CacheStats Context::cache_stats() const {
  CacheStats stats = state_->cache.stats();
  stats.packs = state_->packs;
  stats.repacks = state_->repacks;
  stats.lost_events = state_->tracer.lost_events();
  return stats;
}

std::vector<CacheEntryInfo> Context::cache_entries() const {
  return detail::guarded("cache_entries", [&] { return state_->cache.entries(); });
}

void Context::clear_cache() const {
  state_->cache.clear();
  state_->scratch.trim();
}

void Context::resize_cache(std::size_t capacity, std::size_t bytes) const {
  state_->cache.resize(capacity, bytes);
}

void Context::resize_cache(std::size_t capacity) const {
  resize_cache(capacity, state_->cache.stats().byte_capacity);
}

}  // namespace qfuse
