#pragma once

#include <traits.h>

#include <functional>
#include <string>

#include "qfuse/context.h"

namespace qfuse::llama {

/// The one context of the process. It has no threads of its own.
const Context& context();

/// All of ggml's threads call this for a node, and the ops in `work` run once, on all of them.
/// Each thread gets the message of what `work` threw, or an empty one.
std::string run_on_ggml_threads(const ggml_compute_params& thread,
                                const std::function<void()>& work);

}  // namespace qfuse::llama
