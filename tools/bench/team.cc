#include "tools/bench/team.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

namespace qfuse::bench {

struct Team::Arena : tbb::task_arena {
  using tbb::task_arena::task_arena;
};

Team::Team(int threads) : size_(threads), arena_(std::make_shared<Arena>(threads)) {}

void Team::enter(const std::function<void()>& work) const { arena_->execute(work); }

void Team::for_each(int count, const std::function<void(int)>& task) const {
  if (count == 1) return task(0);
  arena_->execute([&] { tbb::parallel_for(0, count, task, tbb::static_partitioner()); });
}

}  // namespace qfuse::bench
