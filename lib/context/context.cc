#include "qfuse/context.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "lib/context/context_state.h"
#include "lib/store/warmup.h"
#include "lib/store/weight_archive.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/threads/fork.h"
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
  const detail::ForkDelay delay;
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
      pool(options),
      tracer(options, executor.concurrency()),
      cache(options.cache_capacity, options.cache_bytes, tracer),
      scratch(options.scratch_bytes) {
  open_weight_file(options.weight_file);
  warmup_report = warm_up(*this, options.warmup_file);
}

void detail::ContextState::open_weight_file(const std::string& path) {
  weight_file_report = "no weight file was named";
  if (path.empty()) return;
  try {
    weight_file = WeightArchive::map("weight_file", path);
  } catch (const Error& error) {
    weight_file_report = fmt::format("{} is not used: {}", path, error.what());
    return;
  }
  if (weight_file->mismatch().empty()) {
    weight_file_report =
        fmt::format("{} is in use: it has {} ops", path, weight_file->ops().size());
  } else {
    weight_file_report = fmt::format("{} is not used: {}", path, weight_file->mismatch());
    weight_file.reset();
  }
}

detail::Cpu detail::ContextState::cpu() const {
  if (const KnownCpu seen = cpu_.load(std::memory_order_relaxed); seen.known) return seen.cpu;
  const ForkDelay delay;
  const Cpu cpu = this_cpu(route != Route::kHighway);
  cpu_.store({cpu, true}, std::memory_order_relaxed);
  return cpu;
}

Context::Context(const ContextOptions& options)
    : state_(detail::guarded("context",
                             [&] { return std::make_shared<detail::ContextState>(options); })) {}

int Context::threads() const { return state_->executor.concurrency(); }

void Context::hold_threads(const std::function<void()>& work) const {
  detail::guarded("hold_threads", [&] {
    if (!work) detail::fail("work", "is empty, expected a function");
  });
  state_->executor.hold(work);
}

void Context::parallel_for(int count, const std::function<void(int)>& task) const {
  // The host's own exception passes unchanged, so it is thrown outside.
  const std::exception_ptr failure = detail::guarded("parallel_for", [&] {
    if (count < 0) detail::fail("count", "is {}, expected 0 or more", count);
    if (!task) detail::fail("task", "is empty, expected a function");
    const detail::Executor& executor = state_->executor;
    return executor.try_for_each(executor.concurrency(), count,
                                 [&](int, std::int64_t index) { task(static_cast<int>(index)); });
  });
  if (failure) std::rethrow_exception(failure);
}

CacheStats Context::cache_stats() const {
  CacheStats stats = state_->cache.stats();
  stats.packs = state_->packs;
  stats.repacks = state_->repacks;
  stats.loads = state_->loads;
  stats.lost_events = state_->tracer.lost_events();
  stats.scratch_bytes = state_->scratch.kept_bytes();
  stats.tuning = state_->tuning.state();
  return stats;
}

const std::string& Context::tuning_report() const noexcept { return state_->tuning.report(); }

const std::string& Context::warmup_report() const noexcept { return state_->warmup_report; }

const std::string& Context::weight_file_report() const noexcept {
  return state_->weight_file_report;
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

std::vector<EventTotal> Context::totals() const {
  return detail::guarded("totals", [&] { return state_->tracer.totals(); });
}

void Context::write_totals(const std::string& path) const {
  detail::guarded("write_totals", [&] { state_->tracer.write_totals(path); });
}

void Context::save_weights(const std::string& path, std::string_view model) const {
  detail::guarded("save_weights", [&] {
    const auto alive = state_->ops.alive();
    std::vector<detail::OpToSave> ops;
    for (const auto& op : alive) op->save(ops);
    detail::WeightArchive::write(path, model, ops);
  });
}

}  // namespace qfuse
