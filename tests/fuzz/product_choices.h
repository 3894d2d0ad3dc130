#pragma once

#include "qfuse/context.h"
#include "tests/fuzz/choices.h"

namespace qfuse::test {

/// Chooses a convolution or a matmul, runs it and requires the reference's result.
void check_product(Choices& choices, const Context& context);

}  // namespace qfuse::test
