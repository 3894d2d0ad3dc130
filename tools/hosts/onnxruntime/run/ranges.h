#pragma once

#include <algorithm>
#include <cstdint>

#include "tools/hosts/onnxruntime/host.h"

namespace qfuse::ort {

/// Cuts `[0, count)` into ranges of at least about `least`, and calls `work(begin, end)` on them in
/// the threads of the call that this thread is in.
template <typename Work>
void in_ranges(std::int64_t count, std::int64_t least, const Work& work) {
  const Call& call = *Call::current();
  const auto tasks = static_cast<int>(
      std::clamp<std::int64_t>(count / std::max<std::int64_t>(least, 1), 1, call.threads));
  const auto task = [&](int index) { work(count * index / tasks, count * (index + 1) / tasks); };
  tasks == 1 ? task(0) : call.context.parallel_for(tasks, std::cref(task));
}

}  // namespace qfuse::ort
