#pragma once

#include "qfuse/context.h"

namespace qfuse::python {

/// Has a context run on the OpenMP runtime that the process has loaded, as PyTorch does. Two pools
/// whose idle threads spin would take the cores from each other.
void use_openmp(ContextOptions& options);

}  // namespace qfuse::python
