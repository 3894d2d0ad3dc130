// Serves binaries that were built when ContextOptions and CacheStats were shorter. They ask for
// symbols without the tag of QFUSE_LAYOUT, and those are defined here.

#include <new>

#include "lib/support/guarded.h"
#include "qfuse/context.h"

namespace qfuse::first_layout {

struct ContextOptions {
  int threads;
  std::size_t cache_capacity;
  std::size_t cache_bytes;
  Threading threading;
  ParallelFor parallel_for;
  Route route;
  bool strict;
  bool allow_saturation;
  std::string trace_file;
  Observer observer;
};

struct CacheStats {
  std::uint64_t hits;
  std::uint64_t misses;
  std::uint64_t evictions;
  double build_seconds;
  std::size_t entries;
  std::size_t bytes;
  std::size_t capacity;
  std::size_t byte_capacity;
  std::uint64_t packs;
  std::uint64_t repacks;
  std::uint64_t lost_events;
};

// Context(const ContextOptions&), of a whole object and of a base class, and cache_stats().
QFUSE_API void construct(Context* self, const ContextOptions& from) asm(
    "_ZN5qfuse7ContextC1ERKNS_14ContextOptionsE");
QFUSE_API void construct_base(Context* self, const ContextOptions& from) asm(
    "_ZN5qfuse7ContextC2ERKNS_14ContextOptionsE");
QFUSE_API CacheStats cache_stats(const Context* self) asm("_ZNK5qfuse7Context11cache_statsEv");

void construct(Context* self, const ContextOptions& from) {
  new (self) Context(detail::guarded("context", [&] {
    return qfuse::ContextOptions{from.threads,   from.cache_capacity,   from.cache_bytes,
                                 from.threading, from.parallel_for,     from.route,
                                 from.strict,    from.allow_saturation, from.trace_file,
                                 from.observer};
  }));
}

void construct_base(Context* self, const ContextOptions& from) { construct(self, from); }

CacheStats cache_stats(const Context* self) {
  const qfuse::CacheStats s = self->cache_stats();
  return {s.hits,     s.misses,        s.evictions, s.build_seconds, s.entries,    s.bytes,
          s.capacity, s.byte_capacity, s.packs,     s.repacks,       s.lost_events};
}

}  // namespace qfuse::first_layout
