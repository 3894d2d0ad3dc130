#pragma once

#include "qfuse/convolution.h"
#include "qfuse/matmul.h"
#include "qfuse/plan.h"
#include "qfuse/transposed_convolution.h"

// What the C API's handles of products hold.

// NOLINTBEGIN(readability-identifier-naming)
struct qfuse_plan {
  qfuse::Plan value;
};
struct qfuse_convolution {
  qfuse::Convolution value;
};
struct qfuse_transposed_convolution {
  qfuse::TransposedConvolution value;
};
struct qfuse_matmul {
  qfuse::MatMul value;
};
// NOLINTEND(readability-identifier-naming)
