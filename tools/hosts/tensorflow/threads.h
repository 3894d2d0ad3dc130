#pragma once

#include "qfuse/context.h"
#include "tools/hosts/tensorflow/c_api.h"

namespace qfuse::tensorflow {

/// A context with as many threads as TensorFlow's own kernel would have for this call.
const Context& context_for(KernelContext* call);

}  // namespace qfuse::tensorflow
