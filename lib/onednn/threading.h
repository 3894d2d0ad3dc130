#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "lib/support/function_ref.h"
#include "lib/threads/executor.h"

// Everything that depends on the threading runtime that oneDNN was built with.

namespace qfuse::detail {

const char* dnnl_runtime_name();

/// How many threads oneDNN can be given, out of `wanted`, within the host's choice of threads.
int dnnl_threads_for(const Executor& executor, int wanted);

/// oneDNN divides the work when a primitive is created, by a count that is local to the thread.
/// This sets it around `create`.
void create_with_threads(const Executor& executor, int threads, FunctionRef<void()> create);

/// Calls `execute` with a stream that runs on `threads` threads, and throws if it fails.
void execute_with_threads(const Executor& executor, int threads, const dnnl::engine& engine,
                          FunctionRef<dnnl_status_t(dnnl_stream_t)> execute);

}  // namespace qfuse::detail
