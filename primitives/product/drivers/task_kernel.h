#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "primitives/product/kernel.h"

// What our own kernels share: each cuts its problem into items, and tasks take those from a queue.

namespace qfuse::detail {

/// What each kernel's blocking derives from.
struct TaskBlocking {
  explicit TaskBlocking(const Effort& of_effort) : effort(of_effort) {}

  [[nodiscard]] int tasks() const {
    return static_cast<int>(std::min<std::int64_t>(effort.tasks, items));
  }

  Effort effort;
  std::int64_t items = 0;
  /// The scratch memory of one task.
  ScratchLayout scratch;
  /// The items of an earlier stage, which fills memory that all tasks read.
  std::int64_t preparations = 0;
  ScratchLayout shared;
};

/// One task's part in one stage.
struct TaskRun {
  std::byte* scratch;
  std::byte* shared;
  /// Null if the task is alone.
  const ItemQueue* queue;
  int index;
  bool prepares;
};

template <typename Blocking>
using TaskRunner = void (*)(const Problem&, const Blocking&, const KernelCall&, const TaskRun&);

/// A TaskRunner for a class that is made once per task, and has a `run_item`. If its blocking may
/// have preparations, it also has a `prepare_item`, and gets the shared memory.
template <typename Task, typename Blocking>
void run_task(const Problem& problem, const Blocking& blocking, const KernelCall& call,
              const TaskRun& run) {
  const auto for_each_item = [&](std::int64_t items, const auto& work) {
    if (run.queue != nullptr) return run.queue->drain(run.index, work);
    for (std::int64_t item = 0; item < items; ++item) work(item);
  };
  Task task(problem, blocking, call, run.scratch);
  if constexpr (requires { task.prepare_item(0); }) {
    task.shared = run.shared;
    if (run.prepares)
      return for_each_item(blocking.preparations,
                           [&](std::int64_t item) { task.prepare_item(item); });
  }
  for_each_item(blocking.items, [&](std::int64_t item) { task.run_item(item); });
}

template <typename Blocking>
class TaskKernel final : public Kernel {
 public:
  TaskKernel(const Problem& p, Blocking blocking, TaskRunner<Blocking> runner)
      : Kernel(p, blocking.effort),
        blocking_(std::move(blocking)),
        runner_(runner),
        shared_(scratch.add<std::byte>(blocking_.shared.bytes())),
        task_scratch_(scratch.add<std::byte>(blocking_.tasks() * blocking_.scratch.bytes())) {}

  void run(const Executor& executor, const KernelCall& call) const override {
    if (blocking_.preparations > 0) run_stage(executor, call, true);
    run_stage(executor, call, false);
  }

 private:
  void run_stage(const Executor& executor, const KernelCall& call, bool prepares) const {
    const int tasks = executor.width_for(blocking_.tasks());
    if (tasks == 1) return run_one(call, nullptr, 0, prepares);
    ItemQueue::Room room;
    const ItemQueue queue(room, prepares ? blocking_.preparations : blocking_.items, tasks);
    executor.run(
        tasks, [this, call, queue, prepares](int task) { run_one(call, &queue, task, prepares); });
  }

  void run_one(const KernelCall& call, const ItemQueue* queue, int task, bool prepares) const {
    runner_(problem, blocking_, call,
            {task_scratch_.in(call.workspace) + task * blocking_.scratch.bytes(),
             shared_.in(call.workspace), queue, task, prepares});
  }

  Blocking blocking_;
  TaskRunner<Blocking> runner_;
  ScratchPart<std::byte> shared_;
  ScratchPart<std::byte> task_scratch_;
};

template <typename Blocking>
std::shared_ptr<Kernel> make_task_kernel(const Problem& problem, Blocking blocking,
                                         TaskRunner<Blocking> runner, std::string implementation,
                                         std::shared_ptr<const WeightLayout> layout) {
  auto kernel = std::make_shared<TaskKernel<Blocking>>(problem, std::move(blocking), runner);
  kernel->implementation = std::move(implementation);
  kernel->layout = std::move(layout);
  return kernel;
}

}  // namespace qfuse::detail
