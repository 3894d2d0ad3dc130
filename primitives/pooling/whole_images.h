#pragma once

#include "lib/threads/executor.h"
#include "qfuse/tensor.h"

namespace qfuse::detail {

/// The global average of checked tensors. Its sums have 64 bits, so an image may have any size. It
/// is fastest with one channel, which is how the planes of an NCHW tensor come.
void average_whole_images(const Executor& executor, const ConstTensorView& input,
                          const TensorView& output);

}  // namespace qfuse::detail
