#include "qfuse/thread_group.h"

#include <cstdint>
#include <vector>

#include "lib/context/context_state.h"
#include "lib/support/fail.h"
#include "lib/support/guarded.h"
#include "lib/threads/team.h"
#include "qfuse/limits.h"

namespace qfuse {

class detail::ThreadGroupState {
 public:
  ThreadGroupState(const Context& context, int threads)
      : context_(Access::state(context)), team(context_->pool, threads, threads), rounds(threads) {}

  struct alignas(kCacheLine) Rounds {
    std::uint32_t entered = 0;
  };

 private:
  std::shared_ptr<ContextState> context_;

 public:
  Team team;
  /// By index.
  std::vector<Rounds> rounds;
};

ThreadGroup::ThreadGroup(const Context& context, int threads)
    : state_(detail::guarded("thread_group", [&] {
        if (threads < 1 || threads > limits::kMaxThreads)
          detail::fail("threads", "is {}, expected 1 to {}", threads, limits::kMaxThreads);
        return std::make_shared<detail::ThreadGroupState>(context, threads);
      })) {}

void ThreadGroup::run(int index, const std::function<void()>& work) const {
  detail::Team& team = state_->team;
  detail::guarded("thread_group", [&] {
    if (index < 0 || index >= team.threads())
      detail::fail("index", "is {}, expected 0 to {}", index, team.threads() - 1);
    if (!work) detail::fail("work", "is empty, expected a function");
  });
  const std::uint32_t round = ++state_->rounds[index].entered;
  team.try_to_lead(round) ? team.lead(index, round, work) : team.serve(index, round);
}

}  // namespace qfuse
