#pragma once

// The threads, the cache and the trace. qfuse/c_api.h has the rules of the C API.

#include "qfuse/c/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(performance-enum-size, readability-identifier-naming)

typedef struct qfuse_context qfuse_context;

typedef int32_t qfuse_threading;
enum {
  QFUSE_THREADING_OWN_ARENA = 0,
  QFUSE_THREADING_CALLER_ARENA = 1,
  QFUSE_THREADING_CALLING_THREAD = 2,
  QFUSE_THREADING_HOST_CALLBACK = 3
};

typedef int32_t qfuse_route;
enum {
  QFUSE_ROUTE_AUTO = 0,
  QFUSE_ROUTE_ONEDNN = 1,
  QFUSE_ROUTE_ONEDNN_MATMUL = 2,
  QFUSE_ROUTE_HIGHWAY = 3
};

/// Must call `task(data, i)` once for each i below `count`, on any threads, and return 0 when none
/// is running. Any other result makes the op fail with QFUSE_BACKEND.
typedef int (*qfuse_parallel_for)(void* user, int count, void (*task)(void* data, int index),
                                  void* data);

/// Later releases may add kinds.
typedef int32_t qfuse_event_kind;
enum {
  QFUSE_EVENT_HIT = 0,
  QFUSE_EVENT_MISS = 1,
  QFUSE_EVENT_EVICT = 2,
  QFUSE_EVENT_PACK = 3,
  QFUSE_EVENT_REPACK = 4,
  QFUSE_EVENT_RUN = 5,
  QFUSE_EVENT_CLEAR = 6,
  QFUSE_EVENT_RESIZE = 7,
  QFUSE_EVENT_WARM = 8
};

/// Valid only during the observer's call. Its strings do not end in a NUL.
typedef struct qfuse_event {
  size_t struct_size;
  qfuse_event_kind kind;
  int32_t reference;
  const char* key;
  size_t key_length;
  const char* implementation;
  size_t implementation_length;
  double time_us;
  double duration_us;
  size_t bytes;
  uint64_t thread;
  const char* post_ops;
  size_t post_ops_length;
  uint64_t op;
  const char* layer;
  size_t layer_length;
  int32_t repeated;
  int32_t reserved;
} qfuse_event;

/// Called on the threads that call qfuse, possibly on several at once.
typedef void (*qfuse_observer)(void* user, const qfuse_event* event);

typedef struct qfuse_context_options {
  size_t struct_size;
  int32_t threads;
  qfuse_threading threading;
  /// Callbacks and their user data must outlive the context and every op and plan made from it.
  qfuse_parallel_for parallel_for;
  void* parallel_for_user;
  /// Here 0 is the default bound. To turn the cache off, set `disable_cache`.
  size_t cache_capacity;
  size_t cache_bytes;
  int32_t disable_cache;
  qfuse_route route;
  int32_t strict;
  int32_t allow_saturation;  ///< INEXACT.
  const char* trace_file;
  qfuse_observer observer;
  void* observer_user;
  /// Here 0 is the default bound. To keep nothing, give 1.
  size_t scratch_bytes;
  const char* tuning_file;
  const char* kernel;
  int32_t reproducible;
  int32_t reserved;
  /// Gets `parallel_for_user`.
  int (*pool_size)(void* user);
  size_t trace_bytes;
  const char* warmup_file;
  const char* weight_file;
  int64_t keep_totals;
} qfuse_context_options;

/// Later releases may add reasons.
typedef int32_t qfuse_tuning_state;
enum {
  QFUSE_TUNING_NONE = 0,
  QFUSE_TUNING_IN_USE = 1,
  QFUSE_TUNING_UNREADABLE = 2,
  QFUSE_TUNING_DAMAGED = 3,
  QFUSE_TUNING_STALE = 4,
  QFUSE_TUNING_FOREIGN = 5
};

typedef struct qfuse_cache_stats {
  size_t struct_size;
  uint64_t hits;
  uint64_t misses;
  uint64_t evictions;
  double build_seconds;
  size_t entries;
  size_t bytes;
  size_t capacity;
  size_t byte_capacity;
  uint64_t packs;
  uint64_t repacks;
  uint64_t lost_events;
  size_t scratch_bytes;
  const char* tuning_report;  ///< Valid while the context is.
  qfuse_tuning_state tuning;
  int32_t reserved;
  uint64_t warmed;
  uint64_t loads;
  const char* warmup_report;  ///< Valid while the context is, as is the next.
  const char* weight_file_report;
} qfuse_cache_stats;

/// Valid only during the visitor's call.
typedef struct qfuse_cache_entry {
  size_t struct_size;
  const char* key;
  const char* implementation;
  size_t bytes;
  uint64_t hits;
  double build_seconds;
} qfuse_cache_entry;

typedef void (*qfuse_cache_visitor)(void* user, const qfuse_cache_entry* entry);

/// Valid only during the visitor's call.
typedef struct qfuse_event_total {
  size_t struct_size;
  qfuse_event_kind kind;
  int16_t reference;
  int16_t repeated;
  const char* key;
  const char* layer;
  const char* implementation;
  uint64_t count;
  double seconds;
} qfuse_event_total;

typedef void (*qfuse_total_visitor)(void* user, const qfuse_event_total* total);

QFUSE_API qfuse_status qfuse_context_create(const qfuse_context_options* options,
                                            qfuse_context** context, qfuse_error* error);
QFUSE_API void qfuse_context_destroy(qfuse_context* context);
QFUSE_API qfuse_status qfuse_context_threads(const qfuse_context* context, int32_t* threads,
                                             qfuse_error* error);

/// As Context::hold_threads(), with `work(user)`.
QFUSE_API qfuse_status qfuse_context_hold_threads(const qfuse_context* context,
                                                  void (*work)(void* user), void* user,
                                                  qfuse_error* error);
/// As Context::parallel_for(), with `task(user, i)`.
QFUSE_API qfuse_status qfuse_context_parallel_for(const qfuse_context* context, int32_t count,
                                                  void (*task)(void* user, int index), void* user,
                                                  qfuse_error* error);

/// As ThreadGroup, for a host whose threads all enter an op together.
typedef struct qfuse_thread_group qfuse_thread_group;

QFUSE_API qfuse_status qfuse_thread_group_create(const qfuse_context* context, int32_t threads,
                                                 qfuse_thread_group** group, qfuse_error* error);
QFUSE_API void qfuse_thread_group_destroy(qfuse_thread_group* group);
QFUSE_API qfuse_status qfuse_thread_group_run(const qfuse_thread_group* group, int32_t index,
                                              void (*work)(void* user), void* user,
                                              qfuse_error* error);

QFUSE_API qfuse_status qfuse_context_cache_stats(const qfuse_context* context,
                                                 qfuse_cache_stats* stats, qfuse_error* error);
/// Visits a copy of the list, most recently used first, so `visit` may call qfuse.
QFUSE_API qfuse_status qfuse_context_cache_entries(const qfuse_context* context,
                                                   qfuse_cache_visitor visit, void* user,
                                                   qfuse_error* error);
QFUSE_API qfuse_status qfuse_context_clear_cache(const qfuse_context* context, qfuse_error* error);
/// Sets both bounds. Here 0 turns the cache off.
QFUSE_API qfuse_status qfuse_context_resize_cache(const qfuse_context* context, size_t capacity,
                                                  size_t bytes, qfuse_error* error);
/// Visits a copy of the totals, the one with the most time first.
QFUSE_API qfuse_status qfuse_context_totals(const qfuse_context* context, qfuse_total_visitor visit,
                                            void* user, qfuse_error* error);
QFUSE_API qfuse_status qfuse_context_write_totals(const qfuse_context* context, const char* path,
                                                  qfuse_error* error);
/// `model` may be NULL.
QFUSE_API qfuse_status qfuse_context_save_weights(const qfuse_context* context, const char* path,
                                                  const char* model, qfuse_error* error);
/// NULL ends the layer.
QFUSE_API void qfuse_set_layer_name(const char* name);
/// `previous` may be NULL.
QFUSE_API qfuse_status qfuse_set_onednn_cache_capacity(int32_t primitives, int32_t* previous,
                                                       qfuse_error* error);

// NOLINTEND(performance-enum-size, readability-identifier-naming)
#ifdef __cplusplus
}
#endif
