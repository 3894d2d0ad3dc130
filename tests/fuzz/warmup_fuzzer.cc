// Any bytes as the keys of a warm-up file.

#include "qfuse/context.h"
#include "qfuse/key.h"
#include "tests/fuzz/memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace qfuse;
  const std::string_view keys = test::as_text(data, size);
  const test::MemoryFile file("qfuse-warmup 1\n" + std::string(keys) + "\nend\n");
  const Route route =
      keys.find("route=onednn") != std::string_view::npos ? Route::kOneDnn : Route::kAuto;
  const Context context(
      {.threads = 1, .cache_capacity = 4, .route = route, .warmup_file = file.path()});
  test::require(context.cache_stats().entries <= 4, "the cache keeps to its bound");
  for (const CacheEntryInfo& entry : context.cache_entries()) {
    test::require(entry.key.find("pool ") != std::string::npos || call_of_key(entry.key),
                  "a key that was read is written so that it can be read");
  }
  return 0;
}
