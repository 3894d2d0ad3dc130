#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "primitives/product/kernel.h"

// What our own kernels share: each cuts its problem into items, and tasks take those from a queue.
// A Blocking has the counts `items` and `tasks`, and the ScratchLayout `scratch` of one task.

namespace qfuse::detail {

template <typename Blocking>
using TaskRunner = void (*)(const Problem&, const Blocking&, const KernelCall&, std::byte* scratch,
                            ItemQueue& items, int index);

/// A TaskRunner for a class that is made once per task, and has a `run_item`.
template <typename Task, typename Blocking>
void run_task(const Problem& problem, const Blocking& blocking, const KernelCall& call,
              std::byte* scratch, ItemQueue& items, int index) {
  Task task(problem, blocking, call, scratch);
  if (blocking.tasks > 1)
    return items.drain(index, [&](std::int64_t item) { task.run_item(item); });
  for (std::int64_t item = 0; item < blocking.items; ++item) task.run_item(item);
}

template <typename Blocking>
class TaskKernel final : public Kernel {
 public:
  TaskKernel(const Problem& p, Blocking blocking, TaskRunner<Blocking> runner)
      : Kernel(p),
        blocking_(std::move(blocking)),
        runner_(runner),
        task_scratch_(scratch.add<std::byte>(blocking_.tasks * blocking_.scratch.bytes())) {}

  void run(const Executor& executor, const KernelCall& call) const override {
    ItemQueue items(blocking_.items, blocking_.tasks);
    executor.run(blocking_.tasks, [&](int task) {
      std::byte* own = task_scratch_.in(call.workspace) + task * blocking_.scratch.bytes();
      runner_(problem, blocking_, call, own, items, task);
    });
  }

 private:
  Blocking blocking_;
  TaskRunner<Blocking> runner_;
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
