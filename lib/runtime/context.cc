#include "qfuse/context.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/runtime/context_state.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "qfuse/info.h"

namespace qfuse {
namespace {

Route checked(Route route) {
  if (route > Route::kHighway) {
    detail::fail("route", "is {}, expected a value of Route", static_cast<int>(route));
  }
  return route;
}

bool checked_reproducible(const ContextOptions& options) {
  if (options.reproducible && options.allow_saturation) {
    detail::fail("reproducible", "is set with allow_saturation, expected at most one of them");
  }
  return options.reproducible;
}

std::uint8_t number_of_kernel(const std::string& name) {
  if (name.empty()) return 0;
  const std::span<const std::string_view> names = kernels();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    detail::fail("kernel", "is \"{}\", expected one of {}", name,
                 fmt::to_string(fmt::join(names, ", ")));
  }
  return static_cast<std::uint8_t>(found - names.begin() + 1);
}

}  // namespace

detail::ContextState::ContextState(const ContextOptions& options)
    : route(checked(options.route)),
      strict(options.strict),
      allow_saturation(options.allow_saturation),
      reproducible(checked_reproducible(options)),
      kernel(number_of_kernel(options.kernel)),
      tuning(Tuning::read(options.tuning_file)),
      executor(options),
      tracer(options, executor.concurrency()),
      cache(options.cache_capacity, options.cache_bytes, tracer),
      scratch(options.scratch_bytes) {}

detail::Cpu detail::ContextState::cpu() const {
  if (const KnownCpu seen = cpu_.load(std::memory_order_relaxed); seen.known) return seen.cpu;
  const Cpu cpu{.runs_avx2 = std::string_view(highway_target_name()) == "AVX2",
                .dot_products = route == Route::kHighway ? DotProducts::kNone : dnnl_dot_products(),
                .runs_dots = highway_has_dot_products()};
  cpu_.store({cpu, true}, std::memory_order_relaxed);
  return cpu;
}

Context::Context(const ContextOptions& options)
    : state_(detail::guarded("context",
                             [&] { return std::make_shared<detail::ContextState>(options); })) {}

int Context::threads() const { return state_->executor.concurrency(); }

CacheStats Context::cache_stats() const {
  CacheStats stats = state_->cache.stats();
  stats.packs = state_->packs;
  stats.repacks = state_->repacks;
  stats.lost_events = state_->tracer.lost_events();
  stats.scratch_bytes = state_->scratch.kept_bytes();
  stats.tuning = state_->tuning.state();
  return stats;
}

const std::string& Context::tuning_report() const noexcept { return state_->tuning.report(); }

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
