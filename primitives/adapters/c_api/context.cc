// The C functions that concern the library and a context.

#include <stdexcept>

#include "primitives/adapters/c_api/boundary.h"
#include "qfuse/info.h"

using namespace qfuse;
using namespace qfuse::c_api;

namespace {

static_assert(QFUSE_THREADING_HOST_CALLBACK == static_cast<int>(Threading::kHostCallback));
static_assert(QFUSE_ROUTE_HIGHWAY == static_cast<int>(Route::kHighway));
static_assert(QFUSE_TUNING_FOREIGN == static_cast<int>(TuningState::kForeign));
static_assert(QFUSE_EVENT_WARM == static_cast<int>(EventKind::kWarm));

ParallelFor to_parallel_for(qfuse_parallel_for callback, void* user) {
  if (callback == nullptr) return {};
  return [callback, user](int count, void (*task)(void*, int), void* data) {
    if (const int result = callback(user, count, task, data); result != 0) {
      throw std::runtime_error(fmt::format("the callback returned {}, expected 0", result));
    }
  };
}

Observer to_observer(qfuse_observer callback, void* user) {
  if (callback == nullptr) return {};
  // Never null, so that the host may hand any string to printf or memcpy.
  const auto text = [](std::string_view view) { return view.empty() ? "" : view.data(); };
  return [callback, user, text](const Event& from) {
    const qfuse_event event{.struct_size = sizeof(event),
                            .kind = static_cast<qfuse_event_kind>(from.kind),
                            .reference = from.reference,
                            .key = text(from.key),
                            .key_length = from.key.size(),
                            .implementation = text(from.implementation),
                            .implementation_length = from.implementation.size(),
                            .time_us = from.time_us,
                            .duration_us = from.duration_us,
                            .bytes = from.bytes,
                            .thread = from.thread,
                            .post_ops = text(from.post_ops),
                            .post_ops_length = from.post_ops.size(),
                            .op = from.op,
                            .layer = text(from.layer),
                            .layer_length = from.layer.size(),
                            .repeated = from.repeated,
                            .reserved = 0};
    callback(user, &event);
  };
}

ContextOptions to_context_options(const qfuse_context_options& from) {
  ContextOptions options{
      .threads = from.threads,
      .threading = to_enum("threading", from.threading, Threading::kHostCallback),
      .parallel_for = to_parallel_for(from.parallel_for, from.parallel_for_user),
      .route = to_enum("route", from.route, Route::kHighway),
      .strict = from.strict != 0,
      .allow_saturation = from.allow_saturation != 0,
      .trace_file = to_text(from.trace_file),
      .observer = to_observer(from.observer, from.observer_user),
      .reproducible = from.reproducible != 0,
      .tuning_file = to_text(from.tuning_file),
      .kernel = to_text(from.kernel),
      .trace_bytes = from.trace_bytes,
      .keep_totals = from.keep_totals != 0,
      .warmup_file = to_text(from.warmup_file),
      .weight_file = to_text(from.weight_file)};
  if (from.pool_size != nullptr) {
    options.pool_size = [ask = from.pool_size, user = from.parallel_for_user] { return ask(user); };
  }
  if (from.scratch_bytes != 0) options.scratch_bytes = from.scratch_bytes;
  if (from.cache_capacity != 0) options.cache_capacity = from.cache_capacity;
  if (from.cache_bytes != 0) options.cache_bytes = from.cache_bytes;
  if (from.disable_cache != 0) options.cache_capacity = 0;
  return options;
}

}  // namespace

const char* qfuse_status_name(qfuse_status status) {
  switch (status) {
    case QFUSE_OK:
      return "ok";
    case QFUSE_INVALID_ARGUMENT:
      return "invalid argument";
    case QFUSE_UNSUPPORTED:
      return "unsupported";
    case QFUSE_OUT_OF_MEMORY:
      return "out of memory";
    case QFUSE_BACKEND:
      return "backend failure";
    default:
      return "unknown status";
  }
}

const char* qfuse_version() { return version(); }

qfuse_status qfuse_get_system_info(qfuse_system_info* info, qfuse_error* error) {
  return run(__func__, error, [&] {
    const SystemInfo from = system_info();
    qfuse_system_info result{};
    copy_text(result.onednn_version, from.onednn_version);
    copy_text(result.onednn_runtime, from.onednn_runtime);
    copy_text(result.onednn_isa, from.onednn_isa);
    copy_text(result.highway_target, from.highway_target);
    copy_text(result.tbb_version, from.tbb_version);
    result.dot_products = from.dot_products;
    write_struct("info", result, info);
  });
}

qfuse_status qfuse_context_create(const qfuse_context_options* options, qfuse_context** context,
                                  qfuse_error* error) {
  return run(__func__, error, [&] {
    qfuse_context*& result = cleared("context", context);
    result = new qfuse_context{Context(to_context_options(read_options("options", options)))};
  });
}

void qfuse_context_destroy(qfuse_context* context) { delete context; }

qfuse_status qfuse_context_threads(const qfuse_context* context, int32_t* threads,
                                   qfuse_error* error) {
  return run(__func__, error,
             [&] { required("threads", threads) = context_of(context).threads(); });
}

qfuse_status qfuse_context_cache_stats(const qfuse_context* context, qfuse_cache_stats* stats,
                                       qfuse_error* error) {
  return run(__func__, error, [&] {
    const CacheStats from = context_of(context).cache_stats();
    const qfuse_cache_stats result{
        .struct_size = sizeof(result),
        .hits = from.hits,
        .misses = from.misses,
        .evictions = from.evictions,
        .build_seconds = from.build_seconds,
        .entries = from.entries,
        .bytes = from.bytes,
        .capacity = from.capacity,
        .byte_capacity = from.byte_capacity,
        .packs = from.packs,
        .repacks = from.repacks,
        .lost_events = from.lost_events,
        .scratch_bytes = from.scratch_bytes,
        .tuning_report = context_of(context).tuning_report().c_str(),
        .tuning = static_cast<qfuse_tuning_state>(from.tuning),
        .reserved = 0,
        .warmed = from.warmed,
        .loads = from.loads,
        .warmup_report = context_of(context).warmup_report().c_str(),
        .weight_file_report = context_of(context).weight_file_report().c_str()};
    write_struct("stats", result, stats);
  });
}

qfuse_status qfuse_context_cache_entries(const qfuse_context* context, qfuse_cache_visitor visit,
                                         void* user, qfuse_error* error) {
  return run(__func__, error, [&] {
    if (visit == nullptr) refuse("visit", "is null, expected a function");
    for (const CacheEntryInfo& from : context_of(context).cache_entries()) {
      const qfuse_cache_entry entry{.struct_size = sizeof(entry),
                                    .key = from.key.c_str(),
                                    .implementation = from.implementation.c_str(),
                                    .bytes = from.bytes,
                                    .hits = from.hits,
                                    .build_seconds = from.build_seconds};
      visit(user, &entry);
    }
  });
}

qfuse_status qfuse_context_clear_cache(const qfuse_context* context, qfuse_error* error) {
  return run(__func__, error, [&] { context_of(context).clear_cache(); });
}

qfuse_status qfuse_context_resize_cache(const qfuse_context* context, size_t capacity, size_t bytes,
                                        qfuse_error* error) {
  return run(__func__, error, [&] { context_of(context).resize_cache(capacity, bytes); });
}

qfuse_status qfuse_context_totals(const qfuse_context* context, qfuse_total_visitor visit,
                                  void* user, qfuse_error* error) {
  return run(__func__, error, [&] {
    if (visit == nullptr) refuse("visit", "is null, expected a function");
    for (const EventTotal& from : context_of(context).totals()) {
      const qfuse_event_total total{.struct_size = sizeof(total),
                                    .kind = static_cast<qfuse_event_kind>(from.kind),
                                    .reference = from.reference,
                                    .repeated = from.repeated,
                                    .key = from.key.c_str(),
                                    .layer = from.layer.c_str(),
                                    .implementation = from.implementation.c_str(),
                                    .count = from.count,
                                    .seconds = from.seconds};
      visit(user, &total);
    }
  });
}

qfuse_status qfuse_context_write_totals(const qfuse_context* context, const char* path,
                                        qfuse_error* error) {
  return run(__func__, error, [&] { context_of(context).write_totals(&required("path", path)); });
}

qfuse_status qfuse_context_save_weights(const qfuse_context* context, const char* path,
                                        const char* model, qfuse_error* error) {
  return run(__func__, error,
             [&] { context_of(context).save_weights(&required("path", path), to_text(model)); });
}

void qfuse_set_layer_name(const char* name) { set_layer_name(to_text(name)); }

qfuse_status qfuse_set_onednn_cache_capacity(int32_t primitives, int32_t* previous,
                                             qfuse_error* error) {
  return run(__func__, error, [&] {
    int32_t ignored = 0;
    int32_t& result = previous != nullptr ? required("previous", previous) : ignored;
    result = set_onednn_cache_capacity(primitives);
  });
}
