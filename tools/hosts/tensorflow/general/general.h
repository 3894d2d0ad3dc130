#pragma once

#include <string_view>

#include "tools/tf_ops/call.h"

// A kernel cannot hand a call back to TensorFlow. So plain loops finish the calls that the library
// refuses and TensorFlow's own kernel does not: odd shapes and attributes, and ranges of any value.

namespace qfuse::tensorflow::general {

/// Asks for outputs of the shapes that the library does. Throws an Error if the call has no result.
void run(std::string_view op, tf_ops::Call& call);

/// Whether run() has the op. TensorFlow has no kernel for the one that it lacks.
bool has(std::string_view op);

}  // namespace qfuse::tensorflow::general
