#pragma once

#include <algorithm>
#include <cstdint>

#include "tools/onnxruntime/host.h"

namespace qfuse::ort {

/// Cuts `[0, count)` into ranges of at least about `least`, and calls `work(begin, end)` on them in
/// the pool of the call that this thread is in.
template <typename Work>
void in_ranges(std::int64_t count, std::int64_t least, const Work& work) {
  const auto tasks = static_cast<int>(std::clamp<std::int64_t>(
      count / std::max<std::int64_t>(least, 1), 1, Call::current()->threads));
  auto task = [&](int index) { work(count * index / tasks, count * (index + 1) / tasks); };
  if (tasks == 1) return task(0);
  Call::parallel_for(
      tasks, [](void* erased, int index) { (*static_cast<decltype(task)*>(erased))(index); },
      &task);
}

}  // namespace qfuse::ort
