#include "tools/hosts/llama/threads.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "qfuse/thread_group.h"

namespace qfuse::llama {
namespace {

/// Threads that compute one graph together.
struct Crew {
  using Key = std::pair<const ggml_threadpool*, int>;

  Key key;
  ThreadGroup group{context(), key.second};
  /// ggml's barrier after each node keeps its readers apart from the next writer.
  std::string error{};
};

// A crew lasts while some thread remembers it. ggml may make a new pool for each graph.
Crew& crew_of(const Crew::Key& key) {
  thread_local std::shared_ptr<Crew> last;
  if (last && last->key == key) return *last;

  static std::mutex mutex;
  static auto& crews = *new std::map<Crew::Key, std::weak_ptr<Crew>>;
  const std::scoped_lock lock(mutex);
  std::erase_if(crews, [](const auto& entry) { return entry.second.expired(); });
  last = crews[key].lock();
  if (!last) crews[key] = last = std::make_shared<Crew>(Crew{key});
  return *last;
}

}  // namespace

const Context& context() {
  // Hosts free their models while the process exits.
  static const auto& kept = *new Context({.threading = Threading::kCallingThread});
  return kept;
}

std::string run_on_ggml_threads(const ggml_compute_params& thread,
                                const std::function<void()>& work) {
  Crew& crew = crew_of({thread.threadpool, thread.nth});
  crew.group.run(thread.ith, [&] {
    try {
      work();
      if (!crew.error.empty()) crew.error.clear();
    } catch (const std::exception& error) {
      crew.error = error.what();
    }
  });
  return crew.error;
}

}  // namespace qfuse::llama
