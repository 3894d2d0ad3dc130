#pragma once

#include <functional>
#include <memory>

#include "qfuse/context.h"
#include "qfuse/export.h"

namespace qfuse {

namespace detail {
class ThreadGroupState;
}

/// For a host whose threads all enter an op together, as those of OpenMP and ggml do:
///
///     const qfuse::ThreadGroup group(context, n);
///     #pragma omp parallel num_threads(n)
///     group.run(omp_get_thread_num(), [&] { layer.run(input, output); });
///
/// One set of threads uses a group at a time. Copies share one state, and keep the context alive.
class QFUSE_API ThreadGroup {
 public:
  ThreadGroup(const Context& context, int threads);
  ThreadGroup(const ThreadGroup&) = default;
  ThreadGroup& operator=(const ThreadGroup&) = default;
  ~ThreadGroup() = default;

  /// Each index below `threads` must make the same calls in the same order. The first thread to
  /// arrive runs its `work`, and the context's ops in there run on all that have arrived, whatever
  /// threads the context has. No thread returns before `work` has ended, and none waits for one
  /// that has yet to arrive. What `work` throws is thrown on the thread that ran it.
  void run(int index, const std::function<void()>& work) const;

 private:
  std::shared_ptr<detail::ThreadGroupState> state_;
};

}  // namespace qfuse
