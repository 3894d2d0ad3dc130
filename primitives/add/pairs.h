#pragma once

#include <cstdint>

#include "lib/support/function_ref.h"
#include "lib/threads/executor.h"
#include "qfuse/tensor.h"

// What add and multiply share: two tensors that broadcast against each other.

namespace qfuse::detail {

Shape broadcast_shape(const Shape& a, const Shape& b);

void check_pair(const ConstTensorView& a, const ConstTensorView& b, const TensorView& output);

/// Writes `count` bytes. The output may be either input.
using PairKernel = FunctionRef<void(const std::uint8_t* a, const std::uint8_t* b,
                                    std::uint8_t* output, std::int64_t count)>;

/// Calls `kernel` on stretches of the output, with both inputs broadcast to them.
void for_each_pair(const Executor& executor, const ConstTensorView& a, const ConstTensorView& b,
                   const TensorView& output, PairKernel kernel);

}  // namespace qfuse::detail
