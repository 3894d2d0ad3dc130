#pragma once

#include <functional>
#include <vector>

#include "qfuse/context.h"

namespace qfuse::test {

/// Calls `test` once for each Highway target that the library has and the CPU runs.
void for_each_highway_target(const std::function<void()>& test);

/// Whether the CPU has VNNI for the Highway target in use, found out without the library's help.
bool own_kernels_have_vnni();

/// Contexts with `options` on 1, 2 and 5 threads. TBB may grant fewer than 5, so that one starts
/// real threads through the host's callback.
std::vector<Context> contexts_on_1_2_and_5_threads(ContextOptions options = {});

/// A host's parallel-for that gives each task a new thread.
void run_on_new_threads(int count, void (*task)(void*, int), void* data);

}  // namespace qfuse::test
